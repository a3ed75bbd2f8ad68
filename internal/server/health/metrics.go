package health

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/links"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/wire/punch"
)

const unhealthyHelp = "Members whose agents report a problem, or whose boot is not accepted."

// Metrics is the optional part that serves /metrics, /healthz and /readyz.
type Metrics struct {
	part.Base
	Listener net.Listener
	Monitor  *Monitor
	Links    *links.Registry
	Frontend *httpapi.Frontend
	Counters *httpapi.Counters
	// CheckRoots returns an error if the server has no TLS certificate.
	CheckRoots func() error
	// Servers returns the servers that `muster get servers` lists.
	Servers func(context.Context) ([]api.ServerStatus, error)

	stopping atomic.Bool
}

// Start serves the listener.
func (m *Metrics) Start(ctx context.Context, running *sync.WaitGroup) {
	source := metrics.Source{
		Ready:    m.checkReady,
		Writable: m.Monitor.checkWritable,
		Gauges:   m.reportAll,
		Counters: m.Counters.Collectors(),
	}
	running.Go(func() { metrics.Serve(ctx, m.Listener, source) })
}

// HandOver makes the server unready.
func (m *Metrics) HandOver() { m.stopping.Store(true) }

func (m *Metrics) checkReady(ctx context.Context) error {
	if m.stopping.Load() {
		return errors.New("the server is stopping")
	}
	if err := m.CheckRoots(); err != nil {
		return err
	}
	return m.Monitor.Store.CheckStore(ctx)
}

func (m *Metrics) reportAll(ctx context.Context, report metrics.Report) {
	m.reportStore(ctx, report)
	m.reportServers(ctx, report)
	m.reportLoad(report)
	m.Monitor.Parts.ReportGauges(ctx, report)
	m.reportRollout(ctx, report)
	m.reportMembers(report)

	open := m.Links.Statuses()
	reportPaths(report, open)
	m.reportGrants(report, open)
}

func (m *Metrics) reportStore(ctx context.Context, report metrics.Report) {
	cas, err := m.Monitor.allCAs(ctx)
	storeIsUp := err == nil && m.Monitor.Store.CheckStore(ctx) == nil && m.Monitor.Store.CheckWritable() == nil
	report("store_up", "Whether the server can read and write its store.", metrics.Bit(storeIsUp))
	report("store_full", "Whether the store's disk is full, or etcd is at its quota.",
		metrics.Bit(m.Monitor.storeIsFull()))

	reportCAs(cas, report)
}

// reportServers reports a server that is down until an administrator deletes it.
func (m *Metrics) reportServers(ctx context.Context, report metrics.Report) {
	servers, err := m.Servers(ctx)
	if err != nil {
		return // The gauge store_up shows that the store cannot be read.
	}

	for _, server := range servers {
		isUp := server.State == api.ServerRunning || server.State == api.ServerStopping
		report("server_up", "Whether the server with this ID is running, according to its heartbeats in the store.",
			metrics.Bit(isUp), "server_id", server.ID)
	}
}

func (m *Metrics) reportLoad(report metrics.Report) {
	report("links", "Keys that hold a link to this server.", float64(m.Links.Count()))
	report("requests_waiting", "Requests that are queued because the server is busy.", float64(m.Frontend.Waiting()))
	report("joins_verifying", "Joins that wait for a verifier or a callback, and syncs that wait for an outside key.",
		float64(m.Frontend.Verifying()))
}

func reportPaths(report metrics.Report, open []links.MemberLink) {
	all := make([]api.Link, 0, len(open))
	for _, l := range open {
		all = append(all, l.Link)
	}
	punch.ReportPaths(report, "", all)
}

// reportMembers reports nothing until all members have been read, because a partial count would look like a loss.
func (m *Metrics) reportMembers(report metrics.Report) {
	census, complete := m.Monitor.Admission.Access.Census()
	if !complete {
		return
	}

	for _, state := range api.States() {
		report("members", "Members, by state.", float64(census.ByState[state]), "state", string(state))
	}
	report("members_overdue", "Members with a certificate that is past 70% of its lifetime, and not renewed.",
		float64(len(census.Overdue)))
	report("members_expired", "Overdue members whose certificate has expired.", float64(census.Expired))
	report("members_unhealthy", unhealthyHelp, float64(len(census.Unhealthy)))
	report("keys_waiting", "Keys that wait to take a member's place.", float64(census.Candidates))
}
