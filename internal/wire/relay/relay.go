package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// DefaultMaxConnections is the recommended value of [Relay.MaxConnections].
const DefaultMaxConnections = 16384

const (
	// These are the ALPN names with which a server registers. A relay that chooses protocolV2 also offers a rendezvous.
	// A relay that chooses protocolV3 also follows a rotation of the root (succession.go).
	protocolV1 = "muster-relay/1"
	protocolV2 = "muster-relay/2"
	protocolV3 = "muster-relay/3"

	// helloTimeout is how long a client has to send its ClientHello, and a server to complete its handshake.
	helloTimeout = 5 * time.Second
	// maxPendingPerSource is how many connections from one address may be open without having sent a ClientHello.
	maxPendingPerSource = 256
	// maxSuccessorsPerSource is how many registrations one address may have under pins that are not in --allow-server.
	maxSuccessorsPerSource = 256
	// warningInterval is the shortest time between two warnings about dropped connections.
	warningInterval = 10 * time.Second
)

// registrationProtocols returns the ALPN names of a registration, starting with the preferred one.
func registrationProtocols() []string { return []string{protocolV3, protocolV2, protocolV1} }

// Relay forwards the connections of clients to the servers that have registered. It keeps all its state in memory.
// Set the exported fields, and then call [Relay.Serve] once.
type Relay struct {
	// Allow lists the pins of the servers that may register. The successors of those pins may register too.
	Allow []api.Pin
	// MaxConnections limits the connections that are being forwarded or are in a rendezvous. It separately limits the
	// connections that have not yet sent a ClientHello.
	MaxConnections int
	Log            *slog.Logger

	// registrationTLS and rendezvousTLS are for the connections that end at the relay itself.
	registrationTLS *tls.Config
	rendezvousTLS   *tls.Config

	servers registry
	waiting waitingServers

	// pending counts the connections that have not yet sent a ClientHello. relayed counts those being forwarded, and
	// those of a rendezvous. After its ClientHello, a server's registration counts against neither limit.
	pending connLimit
	relayed connLimit
	// successors counts the registrations under pins that are not in Allow. A root can name any number of successors,
	// so the limit on the links under one pin does not bound those registrations.
	successors connLimit

	warnings rate.Sometimes
	counts   counts
}

// Serve relays connections until ctx ends. It then closes the listener and all connections.
func (r *Relay) Serve(ctx context.Context, listener net.Listener) error {
	config, err := r.registrationConfig()
	if err != nil {
		return err
	}
	r.registrationTLS = config
	r.rendezvousTLS = r.rendezvousConfig(config)
	r.warnings.Interval = warningInterval

	// A whole fleet may be behind one address, so one address may use a large share. Some room is left for others.
	r.pending.total = r.MaxConnections
	r.pending.perSource = min(maxPendingPerSource, r.MaxConnections/2)
	r.relayed.total = r.MaxConnections
	r.relayed.perSource = r.MaxConnections - r.MaxConnections/4
	r.successors.total = max(r.MaxConnections, 2*maxSuccessorsPerSource)
	r.successors.perSource = maxSuccessorsPerSource

	stop := context.AfterFunc(ctx, func() { _ = listener.Close() })
	defer stop()

	handle := func(conn net.Conn) error {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		defer stop()
		return r.route(conn)
	}
	link.EachConn(listener, handle, func(err error) { r.Log.Debug("dropped a connection", "reason", err) })
	return nil
}

// registrationConfig returns the TLS settings for the connections on which servers register.
func (r *Relay) registrationConfig() (*tls.Config, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	// Nobody trusts a relay, so any certificate is good enough.
	cert, err := pki.KeyOnlyCert(key.Public())
	if err != nil {
		return nil, err
	}

	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             registrationProtocols(),
		SessionTicketsDisabled: true,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}},
		ClientAuth:             tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := r.authenticate(state)
			return err
		},
	}, nil
}

// authenticate checks the certificates of a server, and logs a refusal.
func (r *Relay) authenticate(state tls.ConnectionState) (admission, error) {
	admitted, err := r.admit(state.PeerCertificates)
	if err != nil {
		r.counts.refusedServers.Add(1)
		r.Log.Warn("refused a server", "reason", err)
	}
	return admitted, err
}

// route reads the ClientHello of a new connection, and then serves the connection as a server's or as a client's.
func (r *Relay) route(raw net.Conn) error {
	if err := raw.SetDeadline(time.Now().Add(helloTimeout)); err != nil {
		return err
	}

	source, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
	if !r.pending.acquire(source) {
		r.counts.overLimit.Add(1)
		return r.warn("too many connections have not started TLS", source)
	}
	hello, conn, err := peekHello(raw)
	r.pending.release(source)
	if err != nil {
		return err
	}

	isOffered := func(protocol string) bool { return slices.Contains(hello.SupportedProtos, protocol) }
	if slices.ContainsFunc(registrationProtocols(), isOffered) {
		return r.serveRegistration(tls.Server(conn, r.registrationTLS), source)
	}

	if !r.relayed.acquire(source) {
		r.counts.overLimit.Add(1)
		return r.warn("the relay is at --max-connections, or one address has used its share of that limit", source)
	}
	defer r.relayed.release(source)

	if isOffered(protocolRendezvous) {
		return r.serveRendezvous(tls.Server(conn, r.rendezvousTLS))
	}
	return r.forward(conn, hello.ServerName, source)
}

// forward connects a client to the server that it has named, and returns when the connection has ended.
func (r *Relay) forward(conn *replayConn, serverName, source string) error {
	servers := r.servers.candidates(serverName)
	if len(servers) == 0 {
		_, _ = conn.Write(transport.AlertRecord(transport.AlertUnknownServer))
		r.counts.noServer.Add(1)
		return r.warn("the server that a client wants is not registered", source)
	}

	// On a link to a relay, the name of the service is the client's address.
	stream, err := link.DialAny(servers, conn.RemoteAddr().String())
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{}) // From now on, the server enforces its own deadlines.
	r.counts.forwarded.Add(1)
	link.Splice(conn, stream)
	return nil
}

// warn returns the reason for dropping a connection as an error. It also logs the reason, at a limited rate.
func (r *Relay) warn(reason, source string) error {
	r.warnings.Do(func() { r.Log.Warn("dropping connections", "reason", reason, "from", source) })
	return errors.New(reason)
}

// serveRegistration authenticates a server, and keeps the server registered until its link ends.
func (r *Relay) serveRegistration(conn *tls.Conn, source string) error {
	if err := conn.Handshake(); err != nil {
		return err
	}
	state := conn.ConnectionState()
	admitted, err := r.authenticate(state)
	if err != nil {
		return err
	}

	log := r.Log.With("pin", admitted.pin)
	if !admitted.isListed() {
		if !r.successors.acquire(source) {
			r.counts.refusedServers.Add(1)
			return r.warn("too many servers are registered under pins that are not in --allow-server", source)
		}
		defer r.successors.release(source)
		log = log.With("succeeds", admitted.allowed[len(admitted.allowed)-1])
	}

	if err := conn.SetDeadline(time.Time{}); err != nil {
		return err
	}
	l, err := link.Serve(conn, false)
	if err != nil {
		return err
	}
	defer l.Close()

	id := transport.ServerID(state.PeerCertificates[0])
	if !r.servers.add(admitted.pin, id, l) {
		return errors.New("the server's pin was retired during the handshake")
	}
	defer r.servers.remove(admitted.pin, id, l)
	log.Info("a server registered", "from", conn.RemoteAddr())

	go l.FollowAvailability()
	if state.NegotiatedProtocol == protocolV3 {
		go func() { log.Debug("no longer following a server's roots", "reason", r.followRoots(l, admitted)) }()
	}

	// This call waits until the link ends. A server has no reason to open a stream, and loses its link if it does.
	l.Accept(0, nil)
	log.Info("a server left")
	return nil
}
