package relay

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Network is that of the addresses of a relayed connection.
const Network = "relay"

// maxStreams is how many clients one relay may have connected to a server.
const maxStreams = 65536

// Listener is a server's registration at one relay, which it keeps up, and
// whose clients it accepts as if they had dialled in.
type Listener struct {
	address string
	backlog *link.Backlog
	conns   chan net.Conn
	closed  chan struct{}
	close   func()
}

// Listen registers with the server's own certificate, again and again, until
// ctx ends. Closing the listener leaves the connections that it has accepted.
//
// The backlog bounds the memory that the relay's streams take, and must be for this relay alone.
func Listen(
	ctx context.Context, address string, cert tls.Certificate, backlog *link.Backlog, log *slog.Logger,
) *Listener {
	l := &Listener{address: address, backlog: backlog, conns: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, Certificates: []tls.Certificate{cert},
		InsecureSkipVerify: true, //nolint:gosec // a relay sees only ciphertext, so it does not matter who it is
	}
	log = log.With("relay", address)
	go backoff.Keep(ctx, func() time.Duration {
		registered, err := l.register(ctx, config)
		if err != nil {
			if ctx.Err() == nil {
				log.Warn("cannot register", "reason", err)
			}
			return 0
		}
		log.Info("registered")
		up := time.Now()
		defer context.AfterFunc(ctx, registered.Close)()
		registered.Accept(maxStreams, l.accept)
		log.Info("the registration has ended")
		return time.Since(up)
	})
	return l
}

func (l *Listener) register(ctx context.Context, config *tls.Config) (*link.Link, error) {
	conn, err := transport.DialTLS(ctx, l.address, config)
	if err != nil {
		return nil, err
	}
	registered, err := l.backlog.Register(l.address, conn)
	if err != nil {
		return nil, fmt.Errorf("%w; check that the relay's --allow-server has this server's pin", err)
	}
	return registered, nil
}

// accept is told the client's address, which only the relay vouches for.
func (l *Listener) accept(client string) (func(*link.Stream), error) {
	return func(s *link.Stream) {
		select {
		case l.conns <- relayed{s, addr(l.address), addr(fmt.Sprintf("%.60s via %s", client, l.address))}:
		case <-l.closed:
			_ = s.Close()
		}
	}, nil
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements [net.Listener].
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr implements [net.Listener].
func (l *Listener) Addr() net.Addr { return addr(l.address) }

type addr string

func (addr) Network() string  { return Network }
func (a addr) String() string { return string(a) }

type relayed struct {
	*link.Stream
	local, remote addr
}

func (c relayed) LocalAddr() net.Addr  { return c.local }
func (c relayed) RemoteAddr() net.Addr { return c.remote }
