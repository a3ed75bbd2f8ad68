package api

import (
	"net/netip"
	"time"
)

// State is where a member stands.
type State string

// StateActive is a member that may sync.
const StateActive State = "active"

// Member is an admitted machine.
type Member struct {
	Name string `json:"name"`
	// ID is never reused, not even for a later member of the same name.
	ID    string `json:"id"`
	Grant string `json:"grant"`
	State State  `json:"state"`
	// Subject is the one machine that the evidence named, within Issuer.
	Subject  string       `json:"subject"`
	Issuer   string       `json:"issuer,omitempty"`
	Evidence EvidenceKind `json:"evidence"`
	Key      KeyID        `json:"key"`
	// Connected reports whether the member holds a link to this server.
	Connected bool      `json:"connected"`
	JoinedAt  time.Time `json:"joinedAt,omitzero"`
	SyncedAt  time.Time `json:"syncedAt,omitzero"`
	// Addresses are the IP addresses in the member's plan.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Version is that of the agent at its last sync.
	Version string `json:"version,omitempty"`
	// Certificates are the latest of each profile and every earlier one that
	// has not expired, newest first.
	Certificates []Certificate `json:"certificates"`
}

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
