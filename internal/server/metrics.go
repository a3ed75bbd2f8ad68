package server

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// counters count what the server does.
type counters struct {
	requests   *prometheus.CounterVec
	seconds    *prometheus.HistogramVec
	issued     prometheus.Counter
	crowdedOut prometheus.Counter
}

func newCounters() counters {
	return counters{
		requests:   prometheus.NewCounterVec(prometheus.CounterOpts{Name: "muster_requests_total", Help: "Requests, by route and by ok or the error's code."}, []string{"route", "code"}),
		seconds:    prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "muster_request_duration_seconds", Help: "How long requests took."}, []string{"route"}),
		issued:     prometheus.NewCounter(prometheus.CounterOpts{Name: "muster_certificates_issued_total", Help: "Certificates that were sent to members."}),
		crowdedOut: prometheus.NewCounter(prometheus.CounterOpts{Name: "muster_connections_crowded_out_total", Help: "Connections that were closed to make room for others."}),
	}
}

func (c counters) count(route string, code api.Code, began time.Time) {
	c.requests.WithLabelValues(route, string(code)).Inc()
	c.seconds.WithLabelValues(route).Observe(time.Since(began).Seconds())
}

func (s *Server) metrics() metrics.Source {
	return metrics.Source{Ready: s.checkStore, Gauges: s.gauges, Counters: []prometheus.Collector{s.counters.requests, s.counters.seconds, s.counters.issued, s.counters.crowdedOut}}
}

func (s *Server) checkStore(ctx context.Context) error {
	err := s.ledger.View(ctx, func(tx *ledger.Tx) error {
		headers.Revision(tx, headerName)
		return nil
	})
	if err != nil {
		return err
	}
	return s.ledger.CheckAnchor(ctx)
}

func (s *Server) gauges(ctx context.Context, report metrics.Report) {
	keysets, err := s.roster.AllKeysets(ctx, roster.Page{Limit: pageSize})
	report("store_up", "Whether the server can read its store.", metrics.Bit(err == nil && s.checkStore(ctx) == nil))
	for _, k := range keysets.Items {
		if k.Name != api.KeysetRoot { // that one serves past its date
			report("ca_expiry_timestamp_seconds", "When the keypair that signs expires.", metrics.Seconds(signingKeypair(k).NotAfter), "keyset", k.Name)
		}
	}
	report("links", "Keys that hold a link to this server.", float64(s.links.count()))
	report("requests_waiting", "Requests that wait for their turn.", float64(s.usher.queue.Waiting()))
	report("joins_verifying", "Joins that wait for a verifier or a callback.", float64(s.usher.queue.Paused()))
	if s.webhook != nil {
		report("webhook_last_asked_timestamp_seconds", "When an API server last asked this server, or 0.", metrics.Seconds(s.askedAt()))
	}
	if s.vault != nil {
		report("vault_up", "Whether the server can use Vault.", metrics.Bit(s.vault.Check(ctx) == nil))
	}
	census, whole := s.access.Census()
	if !whole {
		return
	}
	for _, state := range api.States() {
		report("members", "Members, by state.", float64(census.ByState[state]), "state", string(state))
	}
	report("members_overdue", "Members with a certificate that is past 70% of its life, and not renewed.", float64(len(census.Overdue)))
	report("members_expired", "Those of them whose certificate has expired.", float64(census.Expired))
	report("keys_waiting", "Keys that wait to take a member's place.", float64(census.Candidates))
}

func signingKeypair(k api.Keyset) (signing api.Keypair) {
	for _, keypair := range k.Keypairs {
		if keypair.State == api.KeypairSigning {
			signing = keypair
		}
	}
	return signing
}
