// Package admin has the routes of the admin API, which the muster command and the public client call.
//
// [API.Routes] is the whole table. Each row names the least role that may call it, and says whether an administrator
// who is limited to some grants may call it. Package httpapi enforces both. A route that offers a dry run admits a
// viewer, and its handler asks for a higher role for anything else.
//
// Most rows pass the request straight to the roster or to another owner of state. The other files have the handlers
// that combine several owners, such as a revocation, which also reports on the cluster.
package admin

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/server/adminkeys"
	"github.com/muster-k8s/muster/internal/server/health"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/links"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/server/storekeys"
	"github.com/muster-k8s/muster/internal/server/webhook"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// API holds what the routes work on.
type API struct {
	*admission.Services
	Ledger  *ledger.Ledger
	Admins  adminkeys.Registry
	Servers Servers
	Links   *links.Service
	Health  *health.Monitor
	// Parts stands for all optional parts.
	Parts part.Part
	Nodes Nodes

	WebhookKeys *webhook.Keys
	// AllowWebhookKey lets a key ask the webhook. It refuses if the server has no webhook.
	AllowWebhookKey func(context.Context, string, api.WebhookRequest) (*api.WebhookResponse, error)
	// EncodeTicket adds the server's pin and addresses to a ticket, and encodes it.
	EncodeTicket func(api.Ticket) string
	// Backup returns a temporary file with a backup of the store.
	Backup    func(ctx context.Context, actor string) (*os.File, error)
	StoreKeys *storekeys.Manager
	// OlderServers returns the running servers of an earlier release.
	OlderServers func(context.Context) ([]api.ServerStatus, error)
	// ReadPins reads the server's pins from the store.
	ReadPins func(context.Context) (*api.PinsResponse, error)
	// UpdateAdminFile writes the current pins into this server's admin.yaml.
	UpdateAdminFile func()
	// AwaitAuditCopy waits, for a limited time, until --audit-dir has every entry that has been committed.
	AwaitAuditCopy func(context.Context)
	// ExplainStore adds the fix to an error of a store that is full or damaged.
	ExplainStore func(error) error

	// Lifetime ends when the server stops.
	Lifetime context.Context
	Log      *slog.Logger
}

// Routes returns the administrators' rows of the API's table.
func (a *API) Routes() []httpapi.Route {
	const (
		viewer   = api.AdminViewer
		approver = api.AdminApprover
		operator = api.AdminOperator
		full     = api.AdminFull
		byName   = "/{name}"
	)
	route := func(method, path string, role api.AdminRole, handle httpapi.HandlerFunc) httpapi.Route {
		return httpapi.NewRoute(method, path, role, a.withDirectory(a.withStoreRetries(withOrigin(handle))))
	}
	return []httpapi.Route{
		// These two routes report an outage of the store, so they do not wait for the outage to end.
		httpapi.NewRoute("GET", api.PathStatus, viewer, a.withDirectory(read(a.status))).Scoped(),
		httpapi.NewRoute("POST", api.PathDoctor, full, a.withDirectory(httpapi.Reply(a.doctor))),

		route("GET", api.PathSelf, httpapi.AnyAdministrator, httpapi.Reply(self)).Scoped(),
		route("DELETE", api.PathSelf, httpapi.AnyAdministrator, httpapi.Reply(a.logout)).Scoped(),

		route("GET", api.PathBackup, api.AdminBackup, a.sendBackup),
		route("GET", api.PathStore, viewer, read(a.StoreKeys.Status)),
		route("POST", api.PathStoreUpgrade, full, command(a.StoreKeys.Upgrade)),
		route("POST", api.PathRotateDataKey, full, act(a.StoreKeys.Rotate)),

		route("POST", api.PathApply, viewer, httpapi.Accept(a.apply)).Scoped(),
		route("GET", api.PathGrants, viewer, list(a.Grants.Grants)).Scoped(),
		route("GET", api.PathGrants+byName, viewer, get(a.Grants.Grant)).Scoped(),
		route("DELETE", api.PathGrants+byName, full, remove(a.Applier.DeleteGrant)),

		route("POST", api.PathTickets, operator, act(a.mintTicket)).Scoped(),
		route("GET", api.PathTickets, viewer, list(a.Tickets.Tickets)).Scoped(),
		route("GET", api.PathTickets+byName, viewer, get(a.Tickets.Ticket)).Scoped(),
		route("DELETE", api.PathTickets+byName, operator, remove(a.Tickets.CancelTicket)).Scoped(),
		route("POST", api.PathInvite, operator, act(a.invite)).Scoped(),

		route("GET", api.PathMembers, viewer, list(a.members)).Scoped(),
		route("GET", api.PathMembers+byName, viewer, get(a.member)).Scoped(),
		route("POST", api.PathApprove, approver, act(a.Roster.Approve)).Scoped(),
		route("POST", api.PathDeny, approver, act(a.Roster.Deny)).Scoped(),
		route("POST", api.PathRevoke, operator, act(a.revoke)).Scoped(),
		route("POST", api.PathForget, operator, act(a.forget)).Scoped(),
		route("POST", api.PathRelease, full, act(a.Roster.Release)),
		route("POST", api.PathRotateMember, full, act(a.rotateMember)),
		route("GET", api.PathForward+byName, full, a.forward),

		route("GET", api.PathRollout, viewer, read(a.Rollouts.Status)),
		route("POST", api.PathRolloutPause, full, command(a.Rollouts.Pause)),
		route("POST", api.PathRolloutResume, full, command(a.Rollouts.Resume)),

		route("GET", api.PathKeysets, viewer, list(a.Rotator.AllKeysets)),
		route("GET", api.PathKeysets+byName, viewer, get(a.Rotator.Keyset)),
		route("POST", api.PathKeysets, full, act(a.Rotator.CreateKeyset)),
		route("POST", api.PathRotate, viewer, httpapi.Accept(a.rotate)),
		route("GET", api.PathRotations, viewer, list(a.Rotator.Rotations)),

		route("POST", api.PathSecretPut, full, act(a.Secrets.PutSecret)),
		route("POST", api.PathSecretGet, full, act(a.Secrets.Secret)),
		route("POST", api.PathSecretList, viewer, act(a.Secrets.ListSecrets)).Scoped(),
		route("POST", api.PathSecretDelete, full, act(a.Secrets.DeleteSecret)),

		route("POST", api.PathWebhook, full, act(a.AllowWebhookKey)),
		route("GET", api.PathWebhookKeys, viewer, list(a.WebhookKeys.List)),
		route("GET", api.PathWebhookKeys+byName, viewer, get(a.WebhookKeys.Get)),
		route("DELETE", api.PathWebhookKeys+byName, full, httpapi.Reply(a.deleteWebhookKey)),

		route("GET", api.PathAdmins, viewer, list(a.administrators)),
		route("POST", api.PathAdmins, full, act(a.Admins.Add)),
		route("DELETE", api.PathAdmins+byName, full, remove(a.Admins.Remove)),
		route("POST", api.PathOffboard, viewer, httpapi.Accept(a.offboard)),

		route("GET", api.PathAdminRules, viewer, list(a.AdminRules.List)),
		route("GET", api.PathAdminRules+byName, viewer, get(a.AdminRules.Get)),
		route("DELETE", api.PathAdminRules+byName, full, remove(a.Applier.DeleteAdminRule)),

		route("GET", api.PathServers, viewer, list(a.Servers.list)),
		route("GET", api.PathServers+byName, viewer, get(a.Servers.get)),
		route("DELETE", api.PathServers+byName, full, remove(a.Servers.delete)),

		route("POST", api.PathAuditLog, viewer, act(a.auditPage)).Scoped(),
		route("GET", api.PathAuditChains, viewer, read(a.Ledger.AllAuditChains)),
		route("GET", api.PathAuditChains+byName, viewer, httpapi.Reply(a.auditLinks)),
	}
}

func (a *API) doctor(ctx context.Context, c *httpapi.Call) (api.List[api.Check], error) {
	return a.Health.Doctor(ctx, c.Actor)
}

// sendBackup has a time limit of its own, because a backup may take longer than other requests.
func (a *API) sendBackup(_ context.Context, c *httpapi.Call) ([]byte, error) {
	deadline := time.Now().Add(api.BackupTimeout)
	ctx, cancel := context.WithDeadline(c.Context(), deadline)
	defer cancel()
	if err := c.SetWriteDeadline(deadline); err != nil {
		return nil, err
	}

	file, err := a.Backup(ledger.WithRetries(ctx, storeWait), c.Actor)
	if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the server cannot make a backup: %v", err).
			WithHint("check that the store works, and that the data directory has room for the backup")
	}
	defer file.Close()

	a.AwaitAuditCopy(ctx) // A restore refuses a copy of the audit log that ends before the backup.
	c.SendFile(file)
	return nil, nil
}

func (a *API) deleteWebhookKey(ctx context.Context, c *httpapi.Call) (transport.Nothing, error) {
	deletion := api.WebhookKeyDeletion{Name: c.PathValue("name"), Force: c.URL.Query().Get("force") == "true"}
	return transport.Nothing{}, a.WebhookKeys.Delete(ctx, c.Actor, deletion)
}

func (a *API) logout(ctx context.Context, c *httpapi.Call) (transport.Nothing, error) {
	return transport.Nothing{}, a.Admins.Logout(ctx, c.Actor, c.Key)
}

// administrators returns all administrators as one page.
func (a *API) administrators(ctx context.Context, _ records.Page) (api.List[api.Administrator], error) {
	return a.Admins.List(ctx)
}

func (a *API) auditLinks(ctx context.Context, c *httpapi.Call) (api.List[api.AuditLink], error) {
	return a.Ledger.AuditLinks(ctx, c.PathValue("name"), c.URL.Query().Get("after"))
}
