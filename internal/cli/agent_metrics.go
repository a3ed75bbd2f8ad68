package cli

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// watchedAgent is what --metrics-listen knows of an agent.
type watchedAgent struct {
	links *link.Holder

	mu      sync.Mutex
	state   state.State
	ready   bool
	waiting string
}

// serveMetrics has the agent of this config watched, until ctx ends.
func (f *memberFlags) serveMetrics(ctx context.Context, config *agent.Config) error {
	if f.metricsListen == "" || f.once {
		return nil
	}
	listener, err := host.Listen("--metrics-listen", f.metricsListen)
	if err != nil {
		return err
	}
	w, ready, waiting := &watchedAgent{links: config.Links}, config.Ready, config.Waiting
	config.Saved = func(s state.State) { w.locked(func() { w.state = s }) }
	// A cluster agent that has lost the lead lives on, and must not report what the leader now renews.
	config.Stopped = func() { w.locked(func() { w.state = state.State{} }) }
	config.Ready = func() { w.locked(func() { w.ready = true }); ready() }
	config.Waiting = func(reason string) { w.locked(func() { w.waiting = reason }); waiting(reason) }
	go metrics.Serve(ctx, listener, metrics.Source{Ready: w.checkReady, Gauges: w.gauges})
	return nil
}

func (w *watchedAgent) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// checkReady passes while the server is away, for as long as the certificates last.
func (w *watchedAgent) checkReady(context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.ready || !w.state.Joined() {
		return errors.New("the agent has no credentials yet: " + w.waiting)
	}
	for _, held := range w.state.Held {
		if time.Now().Add(w.state.Skew).After(held.Certificate.NotAfter) {
			return errors.New("certificate " + held.Certificate.Profile + " has expired: " + w.waiting)
		}
	}
	return nil
}

func (w *watchedAgent) gauges(_ context.Context, report metrics.Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	report("agent_linked", "Whether the agent has a link to a server.", metrics.Bit(w.links.Status() != nil))
	report("agent_waiting", "Whether its last try failed.", metrics.Bit(w.waiting != ""))
	report("agent_last_sync_timestamp_seconds", "When it last synced, or 0.", metrics.Seconds(w.state.SyncedAt))
	report("agent_clock_skew_seconds", "How far this machine's clock is ahead of the server's.", -w.state.Skew.Seconds())
	for _, held := range w.state.Held {
		cert := held.Certificate
		report("agent_certificate_issued_timestamp_seconds", "When the certificate was issued.", metrics.Seconds(cert.IssuedAt), "profile", cert.Profile)
		report("agent_certificate_expiry_timestamp_seconds", "When it expires.", metrics.Seconds(cert.NotAfter), "profile", cert.Profile)
	}
}
