package link

import (
	"net"
	"sync"
)

// Listener is a [net.Listener] that has no socket. It accepts the connections that are passed to [Listener.Deliver],
// so that an HTTP server can serve streams.
type Listener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	// close closes the channel closed. It may be called more than once.
	close func()
}

// NewListener returns a listener that reports the given address as its own.
func NewListener(addr net.Addr) *Listener {
	l := &Listener{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	return l
}

// Deliver waits until Accept has taken the connection. If the listener is closed, Deliver closes the connection.
func (l *Listener) Deliver(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.closed:
		_ = conn.Close()
	}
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

// Close implements [net.Listener]. The connections that were already accepted stay open.
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr implements [net.Listener].
func (l *Listener) Addr() net.Addr { return l.addr }

// Addr is the [net.Addr] of a listener or a connection that has no socket.
type Addr struct {
	// Net is the result of Network, and Text is the result of String.
	Net, Text string
}

// Network implements [net.Addr].
func (a Addr) Network() string { return a.Net }

// String implements [net.Addr].
func (a Addr) String() string { return a.Text }

// WithAddrs returns the stream as a connection that reports the given addresses.
func (s *Stream) WithAddrs(local, remote net.Addr) net.Conn {
	return addressedStream{Stream: s, local: local, remote: remote}
}

type addressedStream struct {
	*Stream
	local, remote net.Addr
}

func (s addressedStream) LocalAddr() net.Addr  { return s.local }
func (s addressedStream) RemoteAddr() net.Addr { return s.remote }
