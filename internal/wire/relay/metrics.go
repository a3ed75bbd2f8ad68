package relay

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster-k8s/muster/internal/lib/metrics"
)

// counts has the totals since the relay started.
type counts struct {
	forwarded, noServer, overLimit, refusedServers, rendezvous atomic.Uint64
}

// Metrics returns the relay's health and metrics. It may be called before [Relay.Serve].
func (r *Relay) Metrics() metrics.Source {
	const connections = "Clients' connections, by what the relay did with them."
	return metrics.Source{
		Ready:  r.checkReady,
		Gauges: r.reportGauges,
		Counters: []prometheus.Collector{
			counter("connections_total", connections, &r.counts.forwarded, "forwarded"),
			counter("connections_total", connections, &r.counts.noServer, "no_server"),
			counter("connections_total", connections, &r.counts.overLimit, "over_limit"),
			counter("refused_servers_total", "Registrations without an allowed pin.", &r.counts.refusedServers, ""),
			counter("rendezvous_total", "Times that a server and an agent were told each other's addresses.",
				&r.counts.rendezvous, ""),
		},
	}
}

func counter(name, help string, total *atomic.Uint64, result string) prometheus.Collector {
	options := prometheus.CounterOpts{Name: "muster_relay_" + name, Help: help}
	if result != "" {
		options.ConstLabels = prometheus.Labels{"result": result}
	}
	return prometheus.NewCounterFunc(options, func() float64 { return float64(total.Load()) })
}

// checkReady passes while a client could reach at least one server.
func (r *Relay) checkReady(context.Context) error {
	if len(r.servers.counts()) > 0 {
		return nil
	}
	return errors.New("no server is registered: start a server with --relay")
}

func (r *Relay) reportGauges(_ context.Context, report metrics.Report) {
	counts := r.servers.counts()
	for _, pin := range r.Allow {
		if _, hasServers := counts[pin]; !hasServers {
			counts[pin] = 0
		}
	}
	for pin, count := range counts {
		report("relay_servers", "The registered servers with this pin.", float64(count), "pin", pin.String())
	}

	report("relay_open_connections", "The connections that are being forwarded, or are in a rendezvous.",
		float64(r.relayed.inUse()))
	report("relay_pending_connections", "The connections that have not started TLS.", float64(r.pending.inUse()))
	report("relay_max_connections", "The value of --max-connections.", float64(r.MaxConnections))
}
