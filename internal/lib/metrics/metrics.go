// Package metrics serves /metrics, /healthz and /readyz, for a server or an
// agent. No metric has a label for each member.
package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/version"
)

// lookTimeout bounds what a scrape or a probe asks of the store.
const lookTimeout = 3 * time.Second

// Source is a process that is watched.
type Source struct {
	// Ready returns why it cannot do its job now.
	Ready func(context.Context) error
	// Gauges reports what is so at this instant.
	Gauges func(context.Context, Report)
	// Counters are those that it keeps up itself.
	Counters []prometheus.Collector
}

// Report takes one value of a gauge. Labels alternate between name and value.
type Report func(name, help string, value float64, labels ...string)

// Seconds is a time as a gauge has it: zero stays zero.
func Seconds(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.Unix())
}

// Bit is a condition as a gauge has it.
func Bit(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// Serve answers on the listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, source Source) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(append(source.Counters, gauges(source.Gauges), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))...)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), lookTimeout)
		defer cancel()
		if err := source.Ready(ctx); err != nil {
			http.Error(w, display.Printable(display.Redact(err.Error())), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadTimeout: 2 * lookTimeout, WriteTimeout: 5 * lookTimeout, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	_ = server.Serve(listener) // it ends only with ctx, or the listener
}

type gauges func(context.Context, Report)

func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), lookTimeout)
	defer cancel()
	report := func(name, help string, value float64, labels ...string) {
		fixed := prometheus.Labels{}
		for i := 0; i+1 < len(labels); i += 2 {
			fixed[labels[i]] = labels[i+1]
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("muster_"+name, help, nil, fixed), prometheus.GaugeValue, value)
	}
	report("build_info", "The version of this program.", 1, "version", version.String())
	g(ctx, report)
}
