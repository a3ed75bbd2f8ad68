package api

import (
	"encoding/json"
	"net/netip"
	"slices"
	"time"
)

// State is the stage of its lifecycle that a member is in.
type State string

// The values of [State].
const (
	// StateInvited means that the name is reserved for a machine that has not joined yet.
	StateInvited State = "invited"
	// StatePending means that the member is waiting for approval.
	StatePending State = "pending"
	// StateActive means that the member may sync and renew its certificates.
	StateActive State = "active"
	// StateLocked means that the member's key seems to have been copied. The server issues nothing new to the member.
	StateLocked State = "locked"
	// StateRevoked means that the member's name, key and subject are refused until the member is forgotten.
	StateRevoked State = "revoked"
)

// States returns every value of [State].
func States() []State {
	return []State{StateInvited, StatePending, StateActive, StateLocked, StateRevoked}
}

// MemberFilter selects members. A member must match every field that is set.
type MemberFilter struct {
	Grant string
	State State
	// Unhealthy selects the members that have [Member.Problems].
	Unhealthy bool
	// NeedsAttention selects the members that have [Condition.Concerns]. A server of an earlier release ignores it, and
	// its members have no [Member.Condition].
	NeedsAttention bool
	// Selector is a label selector in Kubernetes' syntax, which [Member.Labels] must match.
	Selector string
}

// Member is a machine that has joined or has been invited.
type Member struct {
	Name string `json:"name"`
	// ID is never reused, not even for a later member with the same name.
	ID    string `json:"id"`
	Grant string `json:"grant"`
	// Role is the role of the member's grant. It is empty for [RoleNode].
	Role  Role  `json:"role,omitempty"`
	State State `json:"state"`
	// Reason says why the member is not active.
	Reason string `json:"reason,omitempty"`
	// Subject identifies the machine according to its evidence, for example by an instance ID. It is unique within
	// Issuer.
	Subject string `json:"subject"`
	// Issuer identifies who vouched for the subject, such as an OIDC issuer.
	Issuer string `json:"issuer,omitempty"`
	// Evidence is the kind of evidence with which the member joined.
	Evidence EvidenceKind `json:"evidence"`
	// Key identifies the member key, with which the agent authenticates.
	Key KeyID `json:"key"`
	// Fingerprint is the [KeyID.Short] of Key. The member's agent shows the same fingerprint.
	Fingerprint string `json:"fingerprint,omitempty"`
	// KeySince is when the member got its present key.
	KeySince time.Time `json:"keySince,omitzero"`
	// KeyRotation is set if an administrator has asked to rotate the member's key.
	KeyRotation *KeyRotation `json:"keyRotation,omitempty"`
	// Connected reports whether the member has a link to any server.
	Connected bool `json:"connected"`
	// Link describes the member's link to the server that answered, if there is such a link.
	Link     *Link     `json:"link,omitempty"`
	JoinedAt time.Time `json:"joinedAt,omitzero"`
	// SyncedAt is the time of the member's latest sync.
	SyncedAt time.Time `json:"syncedAt,omitzero"`
	// ReleasedAt is set for a member that is being handed back to the cluster.
	ReleasedAt time.Time `json:"releasedAt,omitzero"`
	// Claims are the verified claims of the member's evidence. They are left out when members are listed.
	// Under a grant with [TPMSpec.Quote], they are those of the latest boot that the machine has proved.
	Claims json.RawMessage `json:"claims,omitempty"`
	// Addresses are the IP addresses in the member's plan.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Agent is the name of a cluster's agent. It is set only for [RoleCluster].
	Agent string `json:"agent,omitempty"`
	// KubernetesVersion is the version that a cluster's agent last reported. It is set only for [RoleCluster].
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// KubeletVersion is the version that the member's Node reports, if the server can see the Node.
	KubeletVersion string `json:"kubeletVersion,omitempty"`
	// Version is the version of the agent's program at its latest sync.
	Version string `json:"version,omitempty"`
	// Problems are those that the member's agent last reported, and [HealthBoot]. A healthy member has none.
	Problems []HealthProblem `json:"problems,omitempty"`
	// Condition is the server's assessment of the member. A server of an earlier release leaves it out.
	Condition *Condition `json:"condition,omitempty"`
	// InvitedNode holds the node settings that the member has from its invitation.
	InvitedNode *NodeSpec `json:"invitedNode,omitempty"`
	// Labels are what a selector matches. They come from the node settings of the member's grant and invitation, and
	// from the [Metadata] of those two. A later source in that order overrides an earlier one.
	Labels StringMap `json:"labels,omitzero"`
	// Annotations are those that the member has from its invitation.
	Annotations StringMap `json:"annotations,omitzero"`
	// Certificates has the latest certificate of each profile, and every earlier certificate that has not expired. The
	// newest comes first.
	Certificates []Certificate `json:"certificates"`
	// DroppedProfiles lists the profiles in Certificates that the member's grant no longer has. The member does not
	// renew their certificates, which are listed only until they expire.
	DroppedProfiles []string `json:"droppedProfiles,omitempty"`
	// Candidates are the keys that are waiting to take this member's place.
	Candidates []Candidate `json:"candidates,omitempty"`
	// Invitation, if set, says which machine may take this name without approval.
	Invitation *Invitation `json:"invitation,omitempty"`
	// Vault is set if the server stores secrets in Vault. It is left out when members are listed.
	Vault *VaultStatus `json:"vault,omitempty"`
}

// CurrentCertificates returns the certificates that the member must keep renewed: the newest certificate of each
// profile that its grant has.
func (m *Member) CurrentCertificates() []Certificate {
	var current []Certificate
	for _, cert := range m.Certificates {
		hasNewer := slices.ContainsFunc(current, func(c Certificate) bool { return c.Profile == cert.Profile })
		if !hasNewer && cert.Profile != ProfileAdopted && !slices.Contains(m.DroppedProfiles, cert.Profile) {
			current = append(current, cert)
		}
	}
	return current
}

// Candidate is a key that is waiting to become a member, or to take a member's place. The fields that have no comment
// mean the same as in [Member].
type Candidate struct {
	Key         KeyID  `json:"key"`
	Fingerprint string `json:"fingerprint"`
	// Copy is set if the key came in an [OfferRequest], from a machine that holds the key of a locked member. Every
	// other candidate came with evidence.
	Copy     bool         `json:"copy,omitempty"`
	Name     string       `json:"name"`
	Grant    string       `json:"grant"`
	Evidence EvidenceKind `json:"evidence"`
	Issuer   string       `json:"issuer,omitempty"`
	Subject  string       `json:"subject"`
	// Attested has the IP addresses that the evidence vouched for.
	Attested []netip.Addr    `json:"attested,omitempty"`
	Claims   json.RawMessage `json:"claims,omitempty"`
	// Adopted is the kubelet certificate with which an existing node proved its name.
	Adopted *Certificate `json:"adopted,omitempty"`
	// NodeUID is the UID that the Node had when the machine showed the adopted certificate. It is "none" if there was
	// no Node.
	NodeUID string `json:"nodeUID,omitempty"`
	// Agent is the name of a cluster's agent.
	Agent string `json:"agent,omitempty"`
	// Namespace is the UID of an existing namespace on the hub that a cluster gets through its invitation.
	Namespace string `json:"namespace,omitempty"`
	// ControlPlane is set if the machine's name is also the name of an API server.
	ControlPlane bool `json:"controlPlane,omitempty"`
	// Since is when the key started to wait.
	Since time.Time `json:"since"`
}

// Invitation reserves a name, either for the holder of one ticket or for one subject.
type Invitation struct {
	Grant string `json:"grant"`
	// Ticket is the ID of the invitation's ticket, under a token grant.
	Ticket string `json:"ticket,omitempty"`
	// Subject identifies the invited machine, under any other grant.
	Subject string `json:"subject,omitempty"`
	// Replace allows the invitation even if a member or a Node already has the name.
	Replace bool `json:"replace,omitempty"`
	// Declared is set if an apply created the invitation. Only such invitations are pruned by a later apply.
	Declared bool `json:"declared,omitempty"`
	// CreatedBy is the name of the administrator who made the invitation. It is empty if an earlier release made it.
	CreatedBy string `json:"createdBy,omitempty"`
	// Node is the invitation's [InvitationSpec.Node].
	Node *NodeSpec `json:"node,omitempty"`
	// Labels and Annotations are those in the [Metadata] of the invitation's document.
	Labels      StringMap `json:"labels,omitzero"`
	Annotations StringMap `json:"annotations,omitzero"`
}

// Invitee identifies the machine that an [Invitation] is for. The fields mean the same as there.
type Invitee struct {
	Grant   string `json:"grant"`
	Ticket  string `json:"ticket,omitempty"`
	Subject string `json:"subject,omitempty"`
}

// Invitee returns the machine that the invitation is for.
func (i Invitation) Invitee() Invitee {
	return Invitee{Grant: i.Grant, Ticket: i.Ticket, Subject: i.Subject}
}

// ProfileAdopted is the [Certificate.Profile] of a certificate that a node already had before it joined.
const ProfileAdopted = "(adopted)"

// Certificate is the server's record of one issued certificate.
type Certificate struct {
	Profile string `json:"profile"`
	// Fingerprint is the SHA-256 of the certificate's DER, in hex.
	Fingerprint string `json:"fingerprint"`
	Keyset      string `json:"keyset"`
	// Keypair is the ID of the keypair that signed the certificate.
	Keypair  string    `json:"keypair"`
	IssuedAt time.Time `json:"issuedAt"`
	NotAfter time.Time `json:"notAfter"`
}

// OverdueAt returns the time at which 70% of the certificate's lifetime has passed. A healthy agent renews the
// certificate well before then.
func (c Certificate) OverdueAt() time.Time {
	return c.IssuedAt.Add(c.NotAfter.Sub(c.IssuedAt) / 10 * 7)
}
