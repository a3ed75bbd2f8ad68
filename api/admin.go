package api

import "time"

// The routes that an administrator calls. A collection's route, followed by
// "/NAME", is that of one item.
const (
	PathStatus  = "/v1/admin/status"
	PathApply   = "/v1/admin/apply"
	PathGrants  = "/v1/admin/grants"
	PathMembers = "/v1/admin/members"
	PathTickets = "/v1/admin/tickets"
	PathKeysets = "/v1/admin/keysets"
)

// List is one page of a collection, in order of name.
type List[T any] struct {
	Items []T `json:"items"`
	// Next, sent back as the query parameter "after", fetches the next page.
	// It is empty on the last.
	Next string `json:"next,omitempty"`
}

// Status describes a running server.
type Status struct {
	Version   string   `json:"version"`
	Pin       Pin      `json:"pin"`
	Addresses []string `json:"addresses"`
	// Signer says who signs for keyset "kubernetes".
	Signer    Signer    `json:"signer"`
	APIServer string    `json:"apiServer,omitempty"`
	Time      time.Time `json:"time"`
	Warnings  []string  `json:"warnings,omitempty"`
}

// ApplyRequest creates and changes documents. All are checked before any is stored.
type ApplyRequest struct {
	Grants []Grant `json:"grants"`
	// DryRun reports the changes and makes none.
	DryRun bool `json:"dryRun,omitempty"`
	// Prune deletes the grants that the request does not name.
	Prune bool `json:"prune,omitempty"`
}

// ApplyResponse says what an apply did, or would do.
type ApplyResponse struct {
	Changed  bool      `json:"changed"`
	Items    []Change  `json:"items"`
	Warnings []Problem `json:"warnings,omitempty"`
}

// Action is what an apply does with one document.
type Action string

// The actions.
const (
	ActionCreated   Action = "created"
	ActionChanged   Action = "changed"
	ActionUnchanged Action = "unchanged"
	ActionDeleted   Action = "deleted"
)

// Change is the outcome for one document.
type Change struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Action Action `json:"action"`
	// Fields are the fields of the spec that differ, for [ActionChanged].
	Fields []string `json:"fields,omitempty"`
}

// TicketRequest asks for a ticket. Uses and TTL apply to token grants only.
type TicketRequest struct {
	Grant string   `json:"grant"`
	Uses  int      `json:"uses,omitempty"`
	TTL   Duration `json:"ttl,omitzero"`
	// Addresses replace the server's advertised ones.
	Addresses []string `json:"addresses,omitempty"`
}

// TicketResponse holds a new ticket. The server cannot show it again.
type TicketResponse struct {
	Ticket   string       `json:"ticket"`
	Evidence EvidenceKind `json:"evidence"`
	// Record is set if the ticket holds a secret.
	Record *TicketRecord `json:"record,omitempty"`
}

// TicketState says whether a ticket still admits machines.
type TicketState string

// The states of a ticket.
const (
	TicketValid   TicketState = "valid"
	TicketSpent   TicketState = "spent"
	TicketExpired TicketState = "expired"
)

// TicketRecord is what a server shows of a ticket that holds a secret.
type TicketRecord struct {
	// Name is the ticket's ID.
	Name      string      `json:"name"`
	Grant     string      `json:"grant"`
	State     TicketState `json:"state"`
	Uses      int         `json:"uses"`
	Used      int         `json:"used"`
	CreatedAt time.Time   `json:"createdAt"`
	ExpiresAt time.Time   `json:"expiresAt"`
}

// The keysets that every server has.
const (
	// KeysetKubernetes is the CA of the cluster's nodes.
	KeysetKubernetes = "kubernetes"
	// KeysetRoot is the pinned root. It signs servers' certificates and nothing else.
	KeysetRoot = "root"
)

// Signer says who signs for a keyset.
type Signer string

// The ways of signing.
const (
	// SignerGenerated is the server, with a key that it made.
	SignerGenerated Signer = "generated"
	// SignerImported is the server, with a key that it was given.
	SignerImported Signer = "imported"
	// SignerCluster is the cluster, through its CSR API.
	SignerCluster Signer = "cluster"
)

// Keyset is a CA with one or more keypairs: one signs, all are trusted.
type Keyset struct {
	Name     string    `json:"name"`
	Signer   Signer    `json:"signer"`
	Keypairs []Keypair `json:"keypairs"`
	// Bundle is the PEM that members are told to trust.
	Bundle string `json:"bundle"`
}

// KeypairState is a keypair's part in its keyset.
type KeypairState string

// The states of a keypair.
const (
	// KeypairSigning is the one keypair of a keyset that signs.
	KeypairSigning KeypairState = "signing"
	// KeypairTrusted is in the bundle, and does not sign.
	KeypairTrusted KeypairState = "trusted"
)

// Keypair is the public part of one key of a [Keyset].
type Keypair struct {
	ID       string       `json:"id"`
	State    KeypairState `json:"state"`
	Subject  string       `json:"subject"`
	NotAfter time.Time    `json:"notAfter"`
}
