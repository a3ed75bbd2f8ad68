package api

import "time"

// The routes that an administrator calls. The route of one item in a collection is the collection's route followed by
// "/NAME". docs/reference/protocol.md gives the method and the body for each route.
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
	// PathForward, followed by "/MEMBER?service=NAME", upgrades to a connection to a service that the member exposes.
	// See [StreamProtocol].
	PathForward = "/v1/admin/forward"
	PathRotate  = "/v1/admin/rotate"
	PathWebhook = "/v1/admin/webhook"
	PathAdmins  = "/v1/admin/admins"
	PathDoctor  = "/v1/admin/doctor"
	// PathWebhookKeys is the collection of [WebhookKey] items. To delete a key that is in use, add "?force=true".
	PathWebhookKeys = "/v1/admin/webhook-keys"
	// PathAuditLog takes an [AuditQuery] and returns an [AuditPage].
	PathAuditLog = "/v1/admin/audit/log"
	// PathAuditChains lists each server's [AuditChain]. Followed by "/SERVER", it lists the [AuditLink] items of that
	// server's chain.
	PathAuditChains = "/v1/admin/audit/chains"
	// PathBackup returns the bytes of an encrypted backup.
	PathBackup = "/v1/admin/backup"

	PathSecretPut    = "/v1/admin/secrets/put"
	PathSecretGet    = "/v1/admin/secrets/get"
	PathSecretList   = "/v1/admin/secrets/list"
	PathSecretDelete = "/v1/admin/secrets/delete"
)

// BackupTimeout is the longest that a server may take to make and send a backup.
const BackupTimeout = 15 * time.Minute

// List is one page of a collection, sorted by name.
type List[T any] struct {
	Items []T `json:"items"`
	// Next is empty on the last page. Otherwise, send it as the query parameter "after" to get the next page.
	Next string `json:"next,omitempty"`
	// Selector repeats the label selector that the server has applied. A server that is too old for selectors ignores
	// them, and leaves this field out.
	Selector string `json:"selector,omitempty"`
}

// Status describes a running server.
type Status struct {
	// Version is the version of the server's program.
	Version string `json:"version"`
	// Pin identifies the root key that signs. New tickets have this pin.
	Pin Pin `json:"pin"`
	// Pins also has the other pin of a rotation, and the pins of retired roots.
	Pins Pins `json:"pins,omitzero"`
	// Addresses are the addresses that the server advertises in tickets, each as HOST:PORT.
	Addresses []string `json:"addresses"`
	// Signer says who signs the certificates of keyset "kubernetes".
	Signer Signer `json:"signer"`
	// APIServer is the URL of the cluster's API server, if the server knows it.
	APIServer string `json:"apiServer,omitempty"`
	// K3s is set if the server has recognised the cluster as k3s.
	K3s bool `json:"k3s,omitempty"`
	// Store is missing if the server knows only format 1 of the store.
	Store *StoreStatus `json:"store,omitempty"`
	// EgressSocket is the path of the Unix socket through which the API server reaches nodes over their links.
	EgressSocket string `json:"egressSocket,omitempty"`
	// Webhook is the address at which the server serves the authorization webhook.
	Webhook string `json:"webhook,omitempty"`
	// AskedAt is when an API server last called the webhook.
	AskedAt time.Time `json:"askedAt,omitzero"`
	// Vault is the URL of the Vault that stores secrets, if the server uses one.
	Vault string `json:"vault,omitempty"`
	// VaultPrefix is the start of every name that the server creates in Vault.
	VaultPrefix string `json:"vaultPrefix,omitempty"`
	// Rollout says how far changes to the kubelets' configuration have got.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Unhealthy counts the members whose agents report a problem, or whose boot is not accepted.
	Unhealthy int `json:"unhealthy,omitempty"`
	// ID tells this server apart from others that share its store.
	ID string `json:"id"`
	// Datastore has the URLs of etcd. It is empty if the server uses its embedded store.
	Datastore []string `json:"datastore,omitempty"`
	// Servers lists the servers that share the store. It is set only if the store is etcd.
	Servers []ServerStatus `json:"servers,omitempty"`
	// Time is the time on the server's clock.
	Time time.Time `json:"time"`
	// Warnings describe problems that an administrator should look at.
	Warnings []string `json:"warnings,omitempty"`
}

// ApplyRequest creates and changes grants and invitations. The server checks every document before it stores any.
type ApplyRequest struct {
	Grants      []Grant              `json:"grants"`
	Invitations []InvitationDocument `json:"invitations,omitempty"`
	AdminRules  []AdminRule          `json:"adminRules,omitempty"`
	// DryRun reports the changes without making them.
	DryRun bool `json:"dryRun,omitempty"`
	// Prune deletes the grants that are not in the request. It also withdraws the invitations that an earlier apply
	// declared and that are not in the request.
	Prune bool `json:"prune,omitempty"`
	// Selector, if it is not nil, limits Prune to the objects whose labels match. It has Kubernetes' syntax, and must
	// not be empty. Every document in the request must match it, and must not replace an object with other labels.
	Selector *string `json:"selector,omitempty"`
	// AllowEmpty allows a request without documents, which deletes all that Selector matches. It needs a Selector.
	AllowEmpty bool `json:"allowEmpty,omitempty"`
}

// ApplyResponse says what an apply did, or what a dry run would do.
type ApplyResponse struct {
	// Changed is false if everything was already as the request describes.
	Changed bool     `json:"changed"`
	Items   []Change `json:"items"`
	// Warnings are problems that did not stop the apply.
	Warnings []Problem `json:"warnings,omitempty"`
}

// Action is what a request did to one object.
type Action string

// The values of [Action].
const (
	ActionCreated   Action = "created"
	ActionChanged   Action = "changed"
	ActionUnchanged Action = "unchanged"
	ActionDeleted   Action = "deleted"
)

// Change is what a request did to one object, such as a grant or a secret.
type Change struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Action Action `json:"action"`
	// Fields are the fields of the metadata and of the spec that differ. They are set only for [ActionChanged].
	Fields []string `json:"fields,omitempty"`
	// Diff has a line starting with "-" for each removed value, and a line starting with "+" for each added value.
	Diff []string `json:"diff,omitempty"`
	// Ticket is the ticket of a new invitation under a token grant. The server cannot show it again.
	Ticket string `json:"ticket,omitempty"`
}

// TicketRequest asks for a ticket with which machines can join under a grant.
type TicketRequest struct {
	Grant string `json:"grant"`
	// Uses is how many joins the ticket allows. The default is 1. It applies only to token grants.
	Uses int `json:"uses,omitempty"`
	// TTL is how long the ticket is valid. The default is 24 hours. It applies only to token grants.
	TTL Duration `json:"ttl,omitzero"`
	// Addresses, if set, go into the ticket instead of the server's advertised addresses. Each is HOST:PORT.
	Addresses []string `json:"addresses,omitempty"`
}

// TicketResponse holds a new ticket. If the ticket has a secret, the server cannot show it again.
type TicketResponse struct {
	// Ticket is the encoded ticket, which [ParseTicket] reads.
	Ticket string `json:"ticket"`
	// Evidence is the kind of evidence that the ticket's grant requires.
	Evidence EvidenceKind `json:"evidence"`
	// Record is set only if the ticket holds a secret. The server does not keep track of public tickets.
	Record *TicketRecord `json:"record,omitempty"`
}

// TicketState says whether a ticket still admits machines.
type TicketState string

// The values of [TicketState]. A ticket is spent when it has no uses left.
const (
	TicketValid   TicketState = "valid"
	TicketSpent   TicketState = "spent"
	TicketExpired TicketState = "expired"
)

// TicketRecord describes a ticket that holds a secret. It never includes the secret.
type TicketRecord struct {
	// Name is the ticket's ID, as [Ticket.ID] returns it.
	Name  string      `json:"name"`
	Grant string      `json:"grant"`
	State TicketState `json:"state"`
	// Uses is how many uses the ticket allows in total.
	Uses int `json:"uses"`
	// Used is how many of those uses have been spent.
	Used      int       `json:"used"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	// CreatedBy is the name of the administrator who made the ticket. It is empty if an earlier release made it.
	CreatedBy string `json:"createdBy,omitempty"`
	// Member is set for an invitation's ticket. It is the only name that the ticket can join as.
	Member string `json:"member,omitempty"`
}

// InviteRequest reserves a member name for one machine. Under a token grant, the name goes to the holder of a new
// single-use ticket. Under any other grant, the name goes to the machine whose evidence has the given subject.
type InviteRequest struct {
	Name  string `json:"name"`
	Grant string `json:"grant"`
	// Subject identifies the invited machine, as in [Member.Subject]. A token grant has no use for it.
	Subject string `json:"subject,omitempty"`
	// Replace allows the invitation even if a member or a Node already has the name.
	Replace bool `json:"replace,omitempty"`
	// TTL is the same as [TicketRequest.TTL].
	TTL Duration `json:"ttl,omitzero"`
	// Node is the same as [InvitationSpec.Node].
	Node *NodeSpec `json:"node,omitempty"`
	// Addresses are the same as [TicketRequest.Addresses].
	Addresses []string `json:"addresses,omitempty"`
}

// DecisionRequest approves or denies a key that is waiting for approval.
type DecisionRequest struct {
	// Name is the name of the member that the key is waiting to become.
	Name string `json:"name"`
	// Fingerprint selects one key by the first 16 or more digits of its [KeyID]. If several keys are waiting, an
	// approval requires a fingerprint, and a denial without one denies all of them.
	Fingerprint string `json:"fingerprint,omitempty"`
	// AcceptNode confirms that the Node with this name belongs to the member, although the Node was registered after
	// the member's last sync. It has an effect only when approving a member that has been active before.
	AcceptNode bool `json:"acceptNode,omitempty"`
	// Invitee, if set, makes a denial withdraw the name's invitation and do nothing else. The server refuses the
	// request unless the name has an open invitation for this machine.
	Invitee Invitee `json:"invitee,omitzero"`
}

// RemovalRequest revokes, forgets or releases a member.
type RemovalRequest struct {
	Name string `json:"name"`
	// DeleteNode also deletes the member's Node from the cluster.
	DeleteNode bool `json:"deleteNode,omitempty"`
	// PruneID makes a forget conditional. If it is set, the member is forgotten only if it still has this ID and is
	// neither revoked nor locked.
	PruneID string `json:"pruneID,omitempty"`
	// ID, if set, must be the member's [Member.ID]. The request then cannot affect a machine that has replaced the
	// member.
	ID string `json:"id,omitempty"`
	// Reason is recorded in [Member.Reason] and in the audit log. Only a revocation takes a reason.
	Reason string `json:"reason,omitempty"`
	// CommitOnly makes a revocation answer as soon as it is stored. The server does not wait for the cluster, so the
	// outcome has no report, and no Node is deleted. Repeat the request without CommitOnly to get those.
	CommitOnly bool `json:"commitOnly,omitempty"`
}

// LockedPruneWarning returns the warning that a prune gives when it skips a locked member.
func LockedPruneWarning(name string) string {
	return "member " + name + " is locked, so it was not pruned: a copy of its disk could then join again. " +
		"If the machine no longer exists, run `muster revoke " + name + "`"
}

// Outcome says what an approve, deny, revoke, forget or release did to a member.
type Outcome struct {
	Name string `json:"name"`
	// ID is the ID of the member. It is set only for a revocation.
	ID string `json:"id,omitempty"`
	// Changed is false if there was nothing to do.
	Changed bool `json:"changed"`
	// Fingerprints identify the keys that were approved or denied.
	Fingerprints []string `json:"fingerprints,omitempty"`
	// NodeDeleted reports that the member's Node was deleted.
	NodeDeleted bool `json:"nodeDeleted,omitempty"`
	// NodeError says why the Node could not be deleted. The change to the member has still been made.
	NodeError string `json:"nodeError,omitempty"`
	// Secrets are the Kubernetes Secrets of the pods on a revoked node, each as NAMESPACE/NAME. Whoever controls the
	// node may know them.
	Secrets []string `json:"secrets,omitempty"`
	// ServiceAccounts are the service accounts of the same pods, each as NAMESPACE/NAME.
	ServiceAccounts []string `json:"serviceAccounts,omitempty"`
	Warnings        []string `json:"warnings,omitempty"`
}

// WebhookRequest allows an API server to call the authorization webhook.
type WebhookRequest struct {
	// Key identifies the key in the API server's client certificate.
	Key KeyID `json:"key"`
	// Host names the API server's machine, so that people can tell the keys apart. It is optional.
	Host string `json:"host,omitempty"`
}

// WebhookResponse tells an API server how to reach the authorization webhook.
type WebhookResponse struct {
	Address string `json:"address"`
	// ServerName is the name in the webhook's serving certificate.
	ServerName string `json:"serverName"`
	// CABundle has the PEM certificates that verify the webhook's serving certificate.
	CABundle string `json:"caBundle"`
}
