package optional

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

// relayWarnEvery paces the warning about relayed connections that were closed.
const relayWarnEvery = 10 * time.Second

// Relay is the part that serves the API to clients of one relay.
type Relay struct {
	part.Base
	// Address is the relay's HOST:PORT.
	Address string
	// Certificate identifies the server to the relay.
	Certificate tls.Certificate
	// MaxBytes limits the memory of this relay's streams. Each relay has a limit of its own, so that it cannot take
	// memory from direct links or from other relays.
	MaxBytes int64

	// Frontend and Handler are the same as on the server's own port.
	Frontend *httpapi.Frontend
	Handler  http.Handler
	Counters *httpapi.Counters
	Log      *slog.Logger
}

// Endpoints registers at the relay, and stays registered until ctx ends.
func (r *Relay) Endpoints(ctx context.Context) []part.Endpoint {
	warning := rate.Sometimes{Interval: relayWarnEvery}
	backlog := &link.Backlog{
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

	listener := relay.Listen(ctx, r.Address, r.Certificate, backlog, r.Log)
	return []part.Endpoint{{Listener: r.Frontend.Listener(listener), Handler: r.Handler}}
}
