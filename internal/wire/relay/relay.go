// Package relay lets agents reach a server that is behind NAT too.
//
// The server dials the relay, proves that its certificate is under an allowed
// pin, and holds a link. An agent dials the relay as it would the server. The
// relay reads the pin from the server name in the agent's first TLS message,
// and passes the bytes on; the handshake is between agent and server.
package relay

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

const (
	// protocol is the ALPN name with which a server registers.
	protocol = "muster-relay/1"

	// DefaultMaxConnections is the default of [Relay.MaxConnections].
	DefaultMaxConnections = 16384
	helloTimeout          = 5 * time.Second
	maxHello              = 16 << 10
	// maxSilent is how many connections of one address may have yet to say hello.
	maxSilent = 256
	// maxRegistrations allows for several servers of one pin, and for links
	// whose death is not noticed yet.
	maxRegistrations = 2 * api.MaxServers
)

// Relay keeps nothing but its open connections.
type Relay struct {
	Allow          []api.Pin
	MaxConnections int
	Log            *slog.Logger

	tls *tls.Config
	// silent are the connections that have yet to say hello, and relayed those
	// of agents. A server's registration counts against neither for long.
	silent, relayed pool
	warnings        rate.Sometimes
	mu              sync.Mutex
	// servers has the links of each server name, oldest first.
	servers map[string][]*link.Link
}

// Serve relays until ctx ends, and closes the listener.
func (r *Relay) Serve(ctx context.Context, listener net.Listener) error {
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	// Nobody trusts a relay, so its certificate need say nothing.
	cert, err := pki.Wrap(key.Public())
	if err != nil {
		return err
	}
	r.servers, r.tls = map[string][]*link.Link{}, &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}}, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := r.allowed(state)
			return err
		},
	}
	// A whole fleet may be behind one address, so its share is large; but it leaves room for others.
	r.silent.total, r.silent.each = r.MaxConnections, min(maxSilent, r.MaxConnections/2)
	r.relayed.total, r.relayed.each = r.MaxConnections, r.MaxConnections-r.MaxConnections/4
	r.warnings.Interval = 10 * time.Second
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	link.EachConn(listener, func(conn net.Conn) error {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		return r.route(conn)
	}, func(err error) { r.Log.Debug("dropped a connection", "reason", err) })
	return nil
}

func (r *Relay) allowed(state tls.ConnectionState) (api.Pin, error) {
	for _, pin := range r.Allow {
		if transport.CheckPin(pin, state.PeerCertificates) == nil {
			return pin, nil
		}
	}
	chain := state.PeerCertificates
	err := fmt.Errorf("it has not proved a pin of --allow-server; it claims %s", api.PinOf(chain[len(chain)-1].RawSubjectPublicKeyInfo))
	r.Log.Warn("refused a server", "reason", err)
	return api.Pin{}, err
}

func (r *Relay) route(raw net.Conn) error {
	if err := raw.SetDeadline(time.Now().Add(helloTimeout)); err != nil {
		return err
	}
	source, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
	if !r.silent.take(source) {
		return r.warn("too many connections have not started TLS", source)
	}
	hello, conn, err := peek(raw)
	r.silent.giveBack(source)
	if err != nil {
		return err
	}
	if slices.Contains(hello.SupportedProtos, protocol) {
		return r.register(tls.Server(conn, r.tls))
	}
	r.mu.Lock()
	links := r.servers[hello.ServerName]
	r.mu.Unlock()
	if len(links) == 0 {
		_, _ = raw.Write([]byte{21, 3, 3, 0, 2, 2, transport.AlertUnknownServer}) // a TLS record with one fatal alert
		return r.warn("the server that a client wants is not registered", source)
	}
	if !r.relayed.take(source) {
		return r.warn("the relay is at --max-connections, or one address has its share of them", source)
	}
	defer r.relayed.giveBack(source)
	stream, err := links[len(links)-1].Dial(raw.RemoteAddr().String())
	if err != nil {
		return err
	}
	_ = raw.SetDeadline(time.Time{}) // from here, the server's deadlines hold
	link.Splice(conn, stream)
	return nil
}

func (r *Relay) warn(reason, source string) error {
	r.warnings.Do(func() { r.Log.Warn("dropping connections", "reason", reason, "from", source) })
	return errors.New(reason)
}

func (r *Relay) register(conn *tls.Conn) error {
	if err := conn.Handshake(); err != nil {
		return err
	}
	pin, err := r.allowed(conn.ConnectionState())
	if err = errors.Join(err, conn.SetDeadline(time.Time{})); err != nil {
		return err
	}
	l, err := link.Serve(conn, false)
	if err != nil {
		return err
	}
	r.Log.Info("a server registered", "pin", pin, "from", conn.RemoteAddr())
	// An agent asks for any server with the pin, or for one of them.
	names := []string{transport.ServerName(pin), transport.ServerNameOf(pin, transport.ServerID(conn.ConnectionState().PeerCertificates[0]))}
	r.update(names, func(links []*link.Link) []*link.Link {
		if len(links) >= maxRegistrations {
			links[0].Close()
		}
		return append(links, l)
	})
	l.Accept(0, nil) // a server has no reason to open a stream, and loses its link if it does
	r.update(names, func(links []*link.Link) []*link.Link {
		return slices.DeleteFunc(links, func(other *link.Link) bool { return other == l })
	})
	r.Log.Info("a server left", "pin", pin)
	return nil
}

func (r *Relay) update(names []string, change func([]*link.Link) []*link.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		if r.servers[name] = change(slices.Clone(r.servers[name])); len(r.servers[name]) == 0 {
			delete(r.servers, name)
		}
	}
}

// peek parses the first TLS message, and returns a connection that reads it again.
func peek(conn net.Conn) (hello *tls.ClientHelloInfo, _ *rewound, err error) {
	var seen bytes.Buffer
	reader := &rewound{Conn: conn, reader: io.TeeReader(io.LimitReader(conn, maxHello), &seen), mute: true}
	err = tls.Server(reader, &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		hello = h
		return nil, io.EOF // that is all that was wanted
	}}).Handshake()
	if hello == nil {
		return nil, nil, err
	}
	return hello, &rewound{Conn: conn, reader: io.MultiReader(&seen, conn)}, nil
}

// rewound is a connection that reads from elsewhere first.
type rewound struct {
	net.Conn
	reader io.Reader
	mute   bool
}

func (c *rewound) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *rewound) Write(p []byte) (int, error) {
	if c.mute {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// CloseWrite closes both ways: TLS says goodbye by itself, and a client that
// lingers after it must not keep its place.
func (c *rewound) CloseWrite() error { return c.Close() }
