package relay

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"time"

	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Network is the result of [net.Addr.Network] for both addresses of a relayed connection.
const Network = "relay"

// maxStreams is how many clients one relay may have connected to a server.
const maxStreams = 65536

// Listener is the server's end of a relay. It keeps the server registered at one relay, and accepts the relay's clients
// as if they had connected directly. Closing the listener does not end the registration.
type Listener struct {
	*link.Listener
	address string
	backlog *link.Backlog
}

// Listen registers at the relay with the server's own certificate. It registers again after every failure, until ctx
// ends.
//
// The backlog bounds the memory of the relay's streams. No other link may use that backlog.
func Listen(
	ctx context.Context, address string, cert tls.Certificate, backlog *link.Backlog, log *slog.Logger,
) *Listener {
	l := &Listener{
		Listener: link.NewListener(link.Addr{Net: Network, Text: address}),
		address:  address,
		backlog:  backlog,
	}

	config := &tls.Config{
		MinVersion:         tls.VersionTLS13,
		NextProtos:         []string{protocol},
		Certificates:       []tls.Certificate{cert},
		InsecureSkipVerify: true, //nolint:gosec // a relay sees only ciphertext, so its identity does not matter
	}
	log = log.With("relay", address)
	go backoff.Reconnect(ctx, func() time.Duration { return l.registerAndServe(ctx, config, log) })
	return l
}

// registerAndServe registers once, and accepts the relay's streams until the link ends. It returns how long the link
// lasted.
func (l *Listener) registerAndServe(ctx context.Context, config *tls.Config, log *slog.Logger) time.Duration {
	registration, err := l.register(ctx, config)
	if err != nil {
		if ctx.Err() == nil {
			log.Warn("cannot register", "reason", err)
		}
		return 0
	}
	log.Info("registered")
	since := time.Now()

	stop := context.AfterFunc(ctx, registration.Close)
	defer stop()
	registration.Accept(maxStreams, l.handleStream)

	log.Info("the registration has ended")
	return time.Since(since)
}

func (l *Listener) register(ctx context.Context, config *tls.Config) (*link.Link, error) {
	conn, err := transport.DialTLS(ctx, l.address, config)
	if err != nil {
		return nil, err
	}

	// In TLS 1.3, a client learns only after its handshake that its certificate was refused. So a relay's refusal of
	// this server appears here.
	registration, err := l.backlog.Register(l.address, conn)
	if err != nil {
		return nil, fmt.Errorf("%w; check that the relay's --allow-server has this server's pin", err)
	}
	return registration, nil
}

// handleStream is the [link.Handler] that passes each stream to Accept. In place of the name of a service, the relay
// sends the client's address. The server cannot verify that address, so the remote address also names the relay.
func (l *Listener) handleStream(clientAddress string) (func(*link.Stream), error) {
	remote := link.Addr{Net: Network, Text: fmt.Sprintf("%.60s via %s", clientAddress, l.address)}
	return func(s *link.Stream) { l.Deliver(s.WithAddrs(l.Addr(), remote)) }, nil
}
