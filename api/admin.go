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

	PathInvite  = "/v1/admin/invite"
	PathApprove = "/v1/admin/approve"
	PathDeny    = "/v1/admin/deny"
	PathRevoke  = "/v1/admin/revoke"
	PathForget  = "/v1/admin/forget"
	PathRelease = "/v1/admin/release"
	// PathForward, with "/MEMBER?service=NAME", upgrades to a connection to that.
	PathForward = "/v1/admin/forward"
	PathRotate  = "/v1/admin/rotate"
	PathWebhook = "/v1/admin/webhook"
	PathAdmins  = "/v1/admin/admins"
	PathDoctor  = "/v1/admin/doctor"
	// PathWebhookKeys is the collection of each [WebhookKey]. Deleting one that is in use takes "?force=true".
	PathWebhookKeys = "/v1/admin/webhook-keys"
	// PathAuditLog takes an [AuditQuery]. PathAuditChains lists the chains, and with "/SERVER" one's links.
	PathAuditLog    = "/v1/admin/audit/log"
	PathAuditChains = "/v1/admin/audit/chains"
	// PathBackup answers with the bytes of a backup.
	PathBackup = "/v1/admin/backup"

	PathSecretPut    = "/v1/admin/secrets/put"
	PathSecretGet    = "/v1/admin/secrets/get"
	PathSecretList   = "/v1/admin/secrets/list"
	PathSecretDelete = "/v1/admin/secrets/delete"
)

// BackupTimeout bounds the making and sending of a backup.
const BackupTimeout = 15 * time.Minute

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
	Signer    Signer `json:"signer"`
	APIServer string `json:"apiServer,omitempty"`
	// EgressSocket is the path at which the server carries the API server's calls to nodes.
	EgressSocket string `json:"egressSocket,omitempty"`
	// Webhook is where the server answers the API server, and AskedAt when it last did.
	Webhook string    `json:"webhook,omitempty"`
	AskedAt time.Time `json:"askedAt,omitzero"`
	// Vault is its URL, and VaultPrefix starts every name that the server makes there.
	Vault       string `json:"vault,omitempty"`
	VaultPrefix string `json:"vaultPrefix,omitempty"`
	// ID is this server's. Datastore and Servers are set if its store is etcd.
	ID        string         `json:"id"`
	Datastore []string       `json:"datastore,omitempty"`
	Servers   []ServerStatus `json:"servers,omitempty"`
	Time      time.Time      `json:"time"`
	Warnings  []string       `json:"warnings,omitempty"`
}

// ApplyRequest creates and changes documents. All are checked before any is stored.
type ApplyRequest struct {
	Grants      []Grant              `json:"grants"`
	Invitations []InvitationDocument `json:"invitations,omitempty"`
	// DryRun reports the changes and makes none.
	DryRun bool `json:"dryRun,omitempty"`
	// Prune deletes the grants and declared invitations that the request does not name.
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
	// Diff has a line for each value that goes, with "-", and each that comes, with "+".
	Diff []string `json:"diff,omitempty"`
	// Ticket is that of a new invitation under a token grant. It is not shown again.
	Ticket string `json:"ticket,omitempty"`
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
	// Member is the one name that an invitation's ticket is good for.
	Member string `json:"member,omitempty"`
}

// InviteRequest reserves a name: under a token grant for a new ticket of one
// use, and under any other for one subject.
type InviteRequest struct {
	Name    string `json:"name"`
	Grant   string `json:"grant"`
	Subject string `json:"subject,omitempty"`
	// Replace allows that a member or a Node holds the name.
	Replace bool `json:"replace,omitempty"`
	// TTL and Addresses are as in a [TicketRequest].
	TTL       Duration `json:"ttl,omitzero"`
	Addresses []string `json:"addresses,omitempty"`
}

// DecisionRequest approves or denies a key that waits.
type DecisionRequest struct {
	Name string `json:"name"`
	// Fingerprint is the first 16 or more digits of the key's ID. Approval
	// needs it if several keys wait; denial without it denies them all.
	Fingerprint string `json:"fingerprint,omitempty"`
	// AcceptNode confirms that the Node of this name is the member's own, although
	// it was registered after the member's last sync. It counts only in the
	// approval of a member that has been active before.
	AcceptNode bool `json:"acceptNode,omitempty"`
}

// RemovalRequest revokes, forgets or releases a member.
type RemovalRequest struct {
	Name string `json:"name"`
	// DeleteNode deletes the member's Node too.
	DeleteNode bool `json:"deleteNode,omitempty"`
	// PruneID makes a forget do nothing unless the member still has this ID,
	// and is neither revoked nor locked.
	PruneID string `json:"pruneID,omitempty"`
}

// LockedPruneWarning is the warning of a prune that leaves a locked member alone.
func LockedPruneWarning(name string) string {
	return "member " + name + " is locked, so it was not pruned: a copy of its disk could then join again. " +
		"If the machine no longer exists, run `muster revoke " + name + "`"
}

// Outcome says what an act did to a member.
type Outcome struct {
	Name string `json:"name"`
	// Changed is false if there was nothing to do.
	Changed bool `json:"changed"`
	// Fingerprints are those of the keys that were approved or denied.
	Fingerprints []string `json:"fingerprints,omitempty"`
	NodeDeleted  bool     `json:"nodeDeleted,omitempty"`
	// NodeError says why the Node could not be deleted. The act itself stands.
	NodeError string `json:"nodeError,omitempty"`
	// Secrets and ServiceAccounts are those of the pods on a revoked node, as
	// NAMESPACE/NAME.
	Secrets         []string `json:"secrets,omitempty"`
	ServiceAccounts []string `json:"serviceAccounts,omitempty"`
	Warnings        []string `json:"warnings,omitempty"`
}

// WebhookRequest lets the holder of a key, an API server, ask the webhook.
type WebhookRequest struct {
	Key KeyID `json:"key"`
	// Host names the API server's machine, so that people can tell the keys apart. It is optional.
	Host string `json:"host,omitempty"`
}

// WebhookResponse says how to reach the webhook.
type WebhookResponse struct {
	Address string `json:"address"`
	// ServerName is in its certificate, which CABundle verifies.
	ServerName string `json:"serverName"`
	CABundle   string `json:"caBundle"`
}
