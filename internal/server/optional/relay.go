package optional

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/identity"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

const (
	// relayWarnEvery paces the warning about relayed connections that were closed.
	relayWarnEvery = 10 * time.Second
	// storeCheckEvery is how often a server checks whether it can still serve a relay's clients. It is also the time
	// limit of each check.
	storeCheckEvery = 2 * time.Second
)

// Relay is the part that serves the API to clients of one relay.
type Relay struct {
	part.Base
	// Address is the relay's HOST:PORT.
	Address string
	// The server registers under each of the Roots, with one of the Certificates.
	Roots        *identity.Roots
	Certificates *identity.Certificates
	// Reports receives each change of the registrations.
	Reports *RelayReports
	// MaxBytes limits the memory of this relay's streams. Each relay has a limit of its own, so that it cannot take
	// memory from direct links or from other relays.
	MaxBytes int64
	// CheckStore may be nil. While it fails, the server asks the relay to send new clients to the other servers.
	CheckStore func(context.Context) error

	// Frontend and Handler are the same as on the server's own port.
	Frontend *httpapi.Frontend
	Handler  http.Handler
	Counters *httpapi.Counters
	Log      *slog.Logger

	// listener is set by Start.
	listener *relay.Listener
	// reporting keeps an older status from replacing a newer one.
	reporting sync.Mutex
}

// Start registers at the relay, and stays registered until ctx ends.
func (r *Relay) Start(ctx context.Context, running *sync.WaitGroup) {
	r.listener = relay.Listen(ctx, relay.ListenerConfig{
		Address: r.Address,
		Backlog: r.newBacklog(),
		Changed: r.report,
		Log:     r.Log,
	})
	running.Go(func() { r.Roots.Watch(ctx, r.updateRoots) })
	if r.CheckStore != nil {
		running.Go(func() { r.followStore(ctx) })
	}
}

func (r *Relay) report() {
	r.reporting.Lock()
	defer r.reporting.Unlock()
	r.Reports.Update(r.listener.Status())
}

// updateRoots gives the listener each root under which the server has a certificate.
func (r *Relay) updateRoots() {
	var credentials []relay.Credential
	for _, root := range r.Roots.All() {
		if certificate := r.Certificates.Under(root.Pin()); certificate != nil {
			credentials = append(credentials, relay.Credential{Certificate: *certificate, Lineage: root.Lineage})
		}
	}
	r.listener.SetRoots(credentials, r.Roots.Pins().Former)
}

func (r *Relay) newBacklog() *link.Backlog {
	warning := rate.Sometimes{Interval: relayWarnEvery}
	return &link.Backlog{
		Limit: r.MaxBytes,
		OnLinkClosed: func(string) {
			r.Log.Warn("closing the link to a relay that keeps too many streams waiting", "relay", r.Address)
		},
		OnStreamClosed: func(string) {
			r.Counters.CrowdedOut.Inc()
			warning.Do(func() {
				r.Log.Warn("closing relayed connections that have sent too much unread data", "relay", r.Address)
			})
		},
	}
}

// followStore tells the relay whenever the store has become unreachable or reachable, until ctx ends.
func (r *Relay) followStore(ctx context.Context) {
	periodic.Job{
		Interval: storeCheckEvery,
		Timeout:  storeCheckEvery,
		Do:       r.CheckStore,
		OnFailure: func(err error) {
			r.listener.SetAvailable(false)
			r.Log.Warn("cannot reach the store, so the relay is asked to send new clients to other servers",
				"relay", r.Address, "error", err)
		},
		OnRecovery: func() {
			r.listener.SetAvailable(true)
			r.Log.Info("taking the relay's clients again", "relay", r.Address)
		},
	}.Run(ctx)
}

// Endpoints returns the API for the relay's clients.
func (r *Relay) Endpoints(context.Context) []part.Endpoint {
	return []part.Endpoint{{Listener: r.Frontend.Listener(r.listener), Handler: r.Handler}}
}

// HandOver asks the relay to send new clients to the other servers.
func (r *Relay) HandOver() { go r.listener.SetAvailable(false) }

// CompleteSync tells the agent about the relay, which its ticket may not have named.
func (r *Relay) CompleteSync(_ context.Context, _ authz.Caller, response *api.SyncResponse) error {
	response.Relays = append(response.Relays, r.Address)
	return nil
}

// Examine checks the registration. Direct links keep working without it, so nothing else may reveal that it has ended.
func (r *Relay) Examine(_ context.Context, exam *part.Exam) {
	status, pins := r.listener.Status(), r.Roots.Pins()
	if len(status.Registered) == 0 {
		exam.Server.Warn("relay",
			"the server is not registered at "+r.Address+", so agents cannot join or reconnect through that relay",
			"check that the relay runs, and that its --allow-server has this server's pin")
		return
	}

	isMissing := func(pin api.Pin) bool { return !slices.Contains(status.Registered, pin) }
	if i := slices.IndexFunc(pins.Served, isMissing); i >= 0 {
		exam.Server.Warn("relay",
			"the relay at "+r.Address+" has not accepted the pin "+pins.Served[i].String()+
				", so clients that have only that pin cannot use the relay",
			"add that pin to the relay's --allow-server")
		return
	}

	if listsAny(status, pins.Former) {
		exam.Server.Warn("relay",
			"the server is registered at "+r.Address+", but that relay's --allow-server has a retired pin",
			"replace the retired pin with "+pins.Signing.String()+", for example with `muster relay install`")
		return
	}
	exam.Server.Pass("relay", "the server is registered at %s", r.Address)
}

// ReportGauges reports whether the server is registered under the pin that new tickets have.
func (r *Relay) ReportGauges(_ context.Context, report metrics.Report) {
	isRegistered := slices.Contains(r.listener.Status().Registered, r.Roots.Pins().Signing)
	report("relay_registered", "Whether the server is registered at this relay.",
		metrics.Bit(isRegistered), "relay", r.Address)
}
