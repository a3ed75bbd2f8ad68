// Package part defines the optional parts of a server: Kubernetes, the hub, k3s, Vault, relays, the webhook, the egress
// socket and the metrics listener.
//
// The server builds one [List] from its flags. The rest of the server calls the list, and never asks whether a part is
// configured. Where the absence of a part needs a warning or a refusal, the list has a placeholder that gives it.
//
// The small parts are in package optional. The webhook, the egress socket and the metrics are in packages webhook,
// egress and health.
//
// # Adding a part
//
//  1. Write a type that embeds [Base] and overrides the methods that it needs.
//  2. Add its settings to server.Config, and its flags to internal/cli/server.go. If it has a port of its own, open the
//     port in internal/server/listeners.go.
//  3. Add it to listParts in internal/server/parts.go, or to listListenerParts if it needs the finished API.
//  4. If the admission layer must call the part, pass it in through buildAdmission in internal/server/build.go.
package part

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/metrics"
)

// Part is an optional feature of a server.
type Part interface {
	// Start begins the work that every server does. It is called before the first request is served. It must not
	// block: it adds goroutines to running, and they must return when ctx ends.
	Start(ctx context.Context, running *sync.WaitGroup)
	// Lead is like Start, for the work that only the leader does. It is called each time this server becomes leader.
	Lead(ctx context.Context, running *sync.WaitGroup)
	// Endpoints returns what the server must serve for the part. It is called once, after Start and with its context.
	Endpoints(ctx context.Context) []Endpoint
	// HandOver sends new clients to the other servers, because this server is about to stop. It must not block.
	HandOver()

	// AddStatus fills in the part's fields and warnings of `muster status`.
	AddStatus(ctx context.Context, status *api.Status)
	// Examine runs the part's checks for `muster doctor`.
	Examine(ctx context.Context, exam *Exam)
	// ReportGauges reports the part's metrics.
	ReportGauges(ctx context.Context, report metrics.Report)

	// CompleteSync adds to the answer to a sync that the roster has committed. An error fails the request.
	CompleteSync(ctx context.Context, caller authz.Caller, response *api.SyncResponse) error
	// DescribeMember adds to the answer to `muster describe member`.
	DescribeMember(ctx context.Context, member *api.Member) error
	// AfterRevoke acts on the committed revocation of a member that had been admitted.
	AfterRevoke(ctx context.Context, revocation *Revocation)
	// LocateService returns the HOST:PORT of a service that the part offers to members. The member chooses the
	// endpoint, so a part may use it only to select among addresses that the part already knows.
	LocateService(service, endpoint string) (address string, found bool)
}

// Endpoint is a listener, and the handler of its HTTP requests.
type Endpoint struct {
	Listener net.Listener
	Handler  http.Handler
}

// Exam is one run of `muster doctor` on the server.
type Exam struct {
	// Actor is the administrator who asked.
	Actor  string
	Grants []api.Grant
	// Server and Cluster collect the two groups of results.
	Server, Cluster *findings.List
}

// AnyGrant reports whether a grant matches.
func (e *Exam) AnyGrant(matches func(api.GrantSpec) bool) bool {
	return slices.ContainsFunc(e.Grants, func(g api.Grant) bool { return matches(g.Spec) })
}

// Revocation is a member that has just been revoked.
type Revocation struct {
	Name string
	Role api.Role
	// Outcome is the report to the administrator, to which parts add.
	Outcome *api.Outcome
	// RightsRemoved is set by a part that has removed all of the member's rights in the cluster. The revocation then
	// does not depend on the webhook.
	RightsRemoved bool
}

// Warn adds a warning to the report.
func (r *Revocation) Warn(format string, args ...any) {
	r.Outcome.Warnings = append(r.Outcome.Warnings, fmt.Sprintf(format, args...))
}

// Base is a [Part] that does nothing.
type Base struct{}

// Start starts nothing.
func (Base) Start(context.Context, *sync.WaitGroup) {}

// Lead starts nothing.
func (Base) Lead(context.Context, *sync.WaitGroup) {}

// Endpoints returns none.
func (Base) Endpoints(context.Context) []Endpoint { return nil }

// HandOver does nothing.
func (Base) HandOver() {}

// AddStatus adds nothing.
func (Base) AddStatus(context.Context, *api.Status) {}

// Examine checks nothing.
func (Base) Examine(context.Context, *Exam) {}

// ReportGauges reports nothing.
func (Base) ReportGauges(context.Context, metrics.Report) {}

// CompleteSync adds nothing.
func (Base) CompleteSync(context.Context, authz.Caller, *api.SyncResponse) error { return nil }

// DescribeMember adds nothing.
func (Base) DescribeMember(context.Context, *api.Member) error { return nil }

// AfterRevoke does nothing.
func (Base) AfterRevoke(context.Context, *Revocation) {}

// LocateService finds nothing.
func (Base) LocateService(string, string) (string, bool) { return "", false }
