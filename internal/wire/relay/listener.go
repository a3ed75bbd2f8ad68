package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// Network is the result of [net.Addr.Network] for both addresses of a relayed connection.
const Network = "relay"

// maxStreams is how many clients one relay may have connected to a server.
const maxStreams = 65536

// ListenerConfig is what a [Listener] works with.
type ListenerConfig struct {
	// Address is the relay's HOST:PORT.
	Address string
	// Backlog bounds the memory of the relay's streams. No other listener or link may use it.
	Backlog *link.Backlog
	// Changed, unless it is nil, is called when the result of [Listener.Status] may have changed.
	Changed func()
	Log     *slog.Logger
}

// Listener is the server's end of a relay. It keeps the server registered at one relay under each of its roots, and
// accepts the relay's clients as if they had connected directly. Closing the listener does not end the registrations.
type Listener struct {
	*link.Listener
	config   ListenerConfig
	lifetime context.Context
	// retries spaces out the attempts of each registration.
	retries backoff.Alarm

	// mu guards the fields below. It is held while the relay is told of a change, which keeps the messages in order.
	mu sync.Mutex
	// registrations has one item for each root, in the order of the credentials.
	registrations []*registration
	retired       []api.Pin
	unavailable   bool
}

// Listen returns a listener that registers under the roots that [Listener.SetRoots] gives it, until ctx ends.
func Listen(ctx context.Context, config ListenerConfig) *Listener {
	config.Log = config.Log.With("relay", config.Address)
	if config.Changed == nil {
		config.Changed = func() {}
	}
	address := link.Addr{Net: Network, Text: config.Address}
	return &Listener{Listener: link.NewListener(address), config: config, lifetime: ctx}
}

// SetRoots registers under each root that is new, ends the registrations under the roots that are missing, and tells
// the relay which pins are retired. The registrations under the other roots are not interrupted.
func (l *Listener) SetRoots(credentials []Credential, retired []api.Pin) {
	defer l.config.Changed()
	l.mu.Lock()
	defer l.mu.Unlock()

	var kept []*registration
	for _, credential := range credentials {
		r := l.registrationUnder(credential.pin())
		r.credential = credential
		select {
		case r.rootsChanged <- struct{}{}:
		default:
		}
		kept = append(kept, r)
	}
	for _, r := range l.registrations {
		if !slices.Contains(kept, r) {
			r.stop()
		}
	}
	l.registrations = kept
	l.retired = retired
}

// registrationUnder returns the registration under a pin, which it starts if necessary. The caller holds l.mu, so a new
// registration cannot read its credential before the caller has set it.
func (l *Listener) registrationUnder(pin api.Pin) *registration {
	for _, r := range l.registrations {
		if r.pin == pin {
			return r
		}
	}

	r := &registration{listener: l, pin: pin, rootsChanged: make(chan struct{}, 1)}
	ctx, stop := context.WithCancel(l.lifetime)
	r.stop = stop
	go l.retries.Reconnect(ctx, func() time.Duration { return r.registerAndServe(ctx) })
	return r
}

// rootsOf returns the current credential of a registration, and the retired pins.
func (l *Listener) rootsOf(r *registration) (Credential, []api.Pin) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return r.credential, l.retired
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

// setLink records that a registration has begun or, with nil, that it has ended.
func (l *Listener) setLink(r *registration, established *link.Link) {
	defer l.config.Changed()
	l.mu.Lock()
	defer l.mu.Unlock()

	r.link = established
	r.allowed = nil
	if established == nil {
		return
	}
	if l.unavailable {
		l.sendAvailability(r)
	}

	// The relay may have restarted with another --allow-server. A registration that the relay has long been refusing
	// would otherwise wait for its longest pause. Only the first registration wakes the others, so that two
	// registrations that the relay keeps ending cannot wake each other without a pause.
	if slices.Index(l.registrations, r) == 0 {
		l.retries.Ring()
	}
}

// setAllowed records what the relay has said on a link. It keeps only this server's own pins.
func (l *Listener) setAllowed(r *registration, established *link.Link, allowed []api.Pin) {
	defer l.config.Changed()
	l.mu.Lock()
	defer l.mu.Unlock()

	if r.link == established {
		isUnlisted := func(pin api.Pin) bool { return !slices.Contains(allowed, pin) }
		r.allowed = slices.DeleteFunc(r.credential.Lineage.Pins(), isUnlisted)
	}
}

// Status returns the pins under which the server is registered, and those that the relay lists.
func (l *Listener) Status() api.RelayStatus {
	l.mu.Lock()
	defer l.mu.Unlock()

	status := api.RelayStatus{Address: l.config.Address}
	for _, r := range l.registrations {
		if r.link != nil {
			status.Registered = append(status.Registered, r.pin)
		}
		for _, pin := range r.allowed {
			if !slices.Contains(status.Allowed, pin) {
				status.Allowed = append(status.Allowed, pin)
			}
		}
	}
	return status
}

// acceptedCertificate returns a certificate that the relay has accepted, under a root that is still served.
func (l *Listener) acceptedCertificate() (tls.Certificate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()

	for _, r := range l.registrations {
		if r.link != nil {
			return r.credential.forRelay(), nil
		}
	}
	return tls.Certificate{}, errors.New("the server is not registered at the relay")
}

// SetAvailable tells the relay whether to send new clients to this server. Open connections are not affected.
func (l *Listener) SetAvailable(available bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	if l.unavailable == available {
		l.unavailable = !available
		for _, r := range l.registrations {
			l.sendAvailability(r)
		}
	}
}

// sendAvailability ends a link on which it cannot send, so that the next link carries the message. The caller holds
// l.mu.
func (l *Listener) sendAvailability(r *registration) {
	if r.link != nil && r.link.SetAvailable(!l.unavailable) != nil {
		r.link.Close()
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
func (c *Client) String() string { return c.address + " via " + c.Via.config.Address }

// UsesIPv6 reports whether the client has reached the relay over IPv6.
func (c *Client) UsesIPv6() bool {
	address, _ := netip.ParseAddrPort(c.address)
	return address.Addr().Unmap().Is6()
}
