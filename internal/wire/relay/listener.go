package relay

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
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
	address     string
	certificate tls.Certificate
	backlog     *link.Backlog

	// mu guards the fields below. It is held while the relay is told of a change, which keeps the messages in order.
	mu sync.Mutex
	// registration is nil while the server is not registered.
	registration *link.Link
	unavailable  bool
}

// Listen registers at the relay with the server's own certificate. It registers again after every failure, until ctx
// ends.
//
// The backlog bounds the memory of the relay's streams. No other link may use that backlog.
func Listen(
	ctx context.Context, address string, cert tls.Certificate, backlog *link.Backlog, log *slog.Logger,
) *Listener {
	l := &Listener{
		Listener:    link.NewListener(link.Addr{Net: Network, Text: address}),
		address:     address,
		certificate: cert,
		backlog:     backlog,
	}
	log = log.With("relay", address)
	go backoff.Reconnect(ctx, func() time.Duration { return l.registerAndServe(ctx, log) })
	return l
}

// clientConfig returns the TLS settings for a connection that ends at the relay itself.
func clientConfig(protocols []string, certificates ...tls.Certificate) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		NextProtos:         protocols,
		Certificates:       certificates,
		InsecureSkipVerify: true, //nolint:gosec // a relay is not trusted, so its identity does not matter
	}
}

// registerAndServe registers once, and accepts the relay's streams until the link ends. It returns how long the link
// lasted.
func (l *Listener) registerAndServe(ctx context.Context, log *slog.Logger) time.Duration {
	registration, protocol, err := l.register(ctx)
	if err != nil {
		if ctx.Err() == nil {
			log.Warn("cannot register", "reason", err)
		}
		return 0
	}
	l.setRegistration(registration)
	defer l.setRegistration(nil)
	log.Info("registered")
	since := time.Now()

	stop := context.AfterFunc(ctx, registration.Close)
	defer stop()

	// In place of the name of a service, the relay sends the client's address.
	registration.Accept(maxStreams, func(clientAddress string) (func(*link.Stream), error) {
		client := &Client{Via: l, HasRendezvous: protocol == protocolV2, address: fmt.Sprintf("%.60s", clientAddress)}
		return func(s *link.Stream) { l.Deliver(s.WithAddrs(l.Addr(), client)) }, nil
	})

	log.Info("the registration has ended")
	return time.Since(since)
}

// register returns the link to the relay, and the ALPN name that the relay has chosen.
func (l *Listener) register(ctx context.Context) (registration *link.Link, protocol string, err error) {
	conn, err := transport.DialTLS(ctx, l.address, clientConfig([]string{protocolV2, protocolV1}, l.certificate))
	if err != nil {
		return nil, "", err
	}
	protocol = conn.ConnectionState().NegotiatedProtocol

	// In TLS 1.3, a client learns only after its handshake that its certificate was refused. So a relay's refusal of
	// this server appears here.
	registration, err = l.backlog.Register(l.address, conn)
	if err != nil {
		return nil, "", fmt.Errorf("%w; check that the relay's --allow-server has this server's pin", err)
	}
	return registration, protocol, nil
}

func (l *Listener) setRegistration(registration *link.Link) {
	l.mu.Lock()
	defer l.mu.Unlock()

	l.registration = registration
	if l.unavailable {
		l.sendAvailability()
	}
}

// Registered reports whether the server is registered at the relay.
func (l *Listener) Registered() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.registration != nil
}

// SetAvailable tells the relay whether to send new clients to this server. Open connections are not affected.
func (l *Listener) SetAvailable(available bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	if l.unavailable == available {
		l.unavailable = !available
		l.sendAvailability()
	}
}

// sendAvailability ends a registration on which it cannot send, so that the next registration carries the message. The
// caller holds l.mu.
func (l *Listener) sendAvailability() {
	if l.registration != nil && l.registration.SetAvailable(!l.unavailable) != nil {
		l.registration.Close()
	}
}

// Client is the remote address of a relayed connection. It implements [net.Addr].
type Client struct {
	// Via is the listener that has accepted the connection.
	Via *Listener
	// HasRendezvous is false if the relay is too old for [Listener.StartRendezvous].
	HasRendezvous bool

	// address is where the relay says that the client is.
	address string
}

// ClientOf returns the client of a connection that a [Listener] has accepted, or nil for any other connection.
func ClientOf(conn net.Conn) *Client {
	client, _ := conn.RemoteAddr().(*Client)
	return client
}

// Network implements [net.Addr].
func (*Client) Network() string { return Network }

// String implements [net.Addr]. The server cannot verify the client's address, so the result also names the relay.
func (c *Client) String() string { return c.address + " via " + c.Via.address }

// UsesIPv6 reports whether the client has reached the relay over IPv6.
func (c *Client) UsesIPv6() bool {
	address, _ := netip.ParseAddrPort(c.address)
	return address.Addr().Unmap().Is6()
}
