package api

import (
	"encoding/json"
	"net/netip"
	"time"
)

// State is where a member stands.
type State string

// The states of a member.
const (
	// StateInvited is a name that is reserved, and has no key yet.
	StateInvited State = "invited"
	// StatePending awaits approval.
	StatePending State = "pending"
	// StateActive may sync.
	StateActive State = "active"
	// StateLocked is suspected of having been copied. Nothing new is issued.
	StateLocked State = "locked"
	// StateRevoked bars the name, key and subject until the member is forgotten.
	StateRevoked State = "revoked"
)

// States returns all that a member can have.
func States() []State {
	return []State{StateInvited, StatePending, StateActive, StateLocked, StateRevoked}
}

// MemberFilter selects the members that match those of its fields that are set.
type MemberFilter struct {
	Grant string
	State State
}

// Member is an admitted machine.
type Member struct {
	Name string `json:"name"`
	// ID is never reused, not even for a later member of the same name.
	ID    string `json:"id"`
	Grant string `json:"grant"`
	// Role is its grant's, unless that is [RoleNode].
	Role  Role  `json:"role,omitempty"`
	State State `json:"state"`
	// Reason says why the member is not active.
	Reason string `json:"reason,omitempty"`
	// Subject is the one machine that the evidence named, within Issuer.
	Subject  string       `json:"subject"`
	Issuer   string       `json:"issuer,omitempty"`
	Evidence EvidenceKind `json:"evidence"`
	Key      KeyID        `json:"key"`
	// Fingerprint is the start of Key, as the member's agent shows it.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Connected reports whether the member holds a link to a server. Link describes that to this one.
	Connected bool      `json:"connected"`
	Link      *Link     `json:"link,omitempty"`
	JoinedAt  time.Time `json:"joinedAt,omitzero"`
	SyncedAt  time.Time `json:"syncedAt,omitzero"`
	// ReleasedAt is set for a member that is being handed back to the cluster.
	ReleasedAt time.Time `json:"releasedAt,omitzero"`
	// Claims are those of the evidence. A list leaves them out.
	Claims json.RawMessage `json:"claims,omitempty"`
	// Addresses are the IP addresses in the member's plan.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Agent and KubernetesVersion are set for role cluster: its agent's name, and what that last reported.
	Agent             string `json:"agent,omitempty"`
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// Version is that of the agent at its last sync.
	Version string `json:"version,omitempty"`
	// Certificates are the latest of each profile and every earlier one that
	// has not expired, newest first.
	Certificates []Certificate `json:"certificates"`
	// Candidates are the keys that wait to take this member's place.
	Candidates []Candidate `json:"candidates,omitempty"`
	// Invitation says who may take this name without approval.
	Invitation *Invitation `json:"invitation,omitempty"`
	// Vault is set if the server has one. A list leaves it out.
	Vault *VaultStatus `json:"vault,omitempty"`
}

// Candidate is a machine that is to become a member, or take one's place.
type Candidate struct {
	Key         KeyID  `json:"key"`
	Fingerprint string `json:"fingerprint"`
	// Copy is set for a key that a holder of a locked member's key offered.
	// Any other came with evidence.
	Copy     bool         `json:"copy,omitempty"`
	Name     string       `json:"name"`
	Grant    string       `json:"grant"`
	Evidence EvidenceKind `json:"evidence"`
	Issuer   string       `json:"issuer,omitempty"`
	Subject  string       `json:"subject"`
	// Attested are the addresses that the evidence vouched for.
	Attested []netip.Addr    `json:"attested,omitempty"`
	Claims   json.RawMessage `json:"claims,omitempty"`
	// Adopted is the certificate with which a node proved its name.
	Adopted *Certificate `json:"adopted,omitempty"`
	// NodeUID is the UID that the Node had when the machine showed that certificate, or "none".
	NodeUID string `json:"nodeUID,omitempty"`
	// Agent is a cluster agent's name, and Namespace the UID of one that its invitation gives it.
	Agent     string `json:"agent,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// ControlPlane is set for a machine whose own name is an API server's too.
	ControlPlane bool      `json:"controlPlane,omitempty"`
	Since        time.Time `json:"since"`
}

// Invitation gives a name to the holder of one ticket, or to one subject.
type Invitation struct {
	Grant   string `json:"grant"`
	Ticket  string `json:"ticket,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Replace allows that a member or a Node holds the name.
	Replace bool `json:"replace,omitempty"`
	// Declared is set for one that an apply made, and so may prune.
	Declared bool `json:"declared,omitempty"`
}

// ProfileAdopted stands for the profile of a certificate that a node had before it joined.
const ProfileAdopted = "(adopted)"

// Certificate is the record of one issued certificate.
type Certificate struct {
	Profile string `json:"profile"`
	// Fingerprint is the hex SHA-256 of the DER.
	Fingerprint string `json:"fingerprint"`
	Keyset      string `json:"keyset"`
	// Keypair is the ID of the keypair that signed it.
	Keypair  string    `json:"keypair"`
	IssuedAt time.Time `json:"issuedAt"`
	NotAfter time.Time `json:"notAfter"`
}

// OverdueAt is at 70% of the certificate's life, well past the time by which an agent renews it.
func (c Certificate) OverdueAt() time.Time {
	return c.IssuedAt.Add(c.NotAfter.Sub(c.IssuedAt) / 10 * 7)
}
