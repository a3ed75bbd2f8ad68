// Package cpulimit keeps the authorization webhook fast during a burst of joins.
//
// The API server waits for the webhook on every request of a node. In a burst of joins, thousands of goroutines are
// ready to do a TLS handshake or sign a certificate. Go's scheduler has no priorities, so the webhook's goroutine would
// wait behind all of them. A server that has a webhook therefore lets only a few such computations run at a time. The
// others wait on a channel, where they are not runnable, and the scheduler's queue stays short. The price is a somewhat
// lower rate of joins.
package cpulimit

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

// spareProcessors is how far GOMAXPROCS is raised above the number of CPUs that the process can use.
const spareProcessors = 2

// raiseMaxProcs raises GOMAXPROCS once, and returns its original value. While every processor is busy, Go polls the
// network only every 10 ms. An idle processor notices the webhook's request at once.
var raiseMaxProcs = sync.OnceValue(func() int {
	original := runtime.GOMAXPROCS(0)
	usable := min(runtime.NumCPU(), original)
	runtime.GOMAXPROCS(max(original, usable+spareProcessors))
	return original
})

// Limiter has a slot for each computation that may run. The zero value sets no limit.
type Limiter struct {
	slots chan struct{}
}

// New returns a limiter that leaves one CPU free, if there are several. It raises GOMAXPROCS for the whole process.
func New() Limiter {
	return Limiter{slots: make(chan struct{}, max(raiseMaxProcs()-1, 1))}
}

// Acquire waits for a slot. The caller must not block before it calls release, so the wait needs no deadline.
func (l Limiter) Acquire() (release func()) {
	if l.slots == nil {
		return func() {}
	}
	l.slots <- struct{}{}
	return func() { <-l.slots }
}

// LimitHandshakes returns a listener on which the server's first step of each TLS handshake takes a slot.
func (l Limiter) LimitHandshakes(listener net.Listener) net.Listener {
	if l.slots == nil {
		return listener
	}
	return limitedListener{Listener: listener, slots: l.slots}
}

type limitedListener struct {
	net.Listener
	slots chan struct{}
}

func (l limitedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &limitedConn{Conn: conn, slots: l.slots}, nil
}

// limitedConn holds a slot from the arrival of the client's first message until the server answers or reads again. It
// never holds a slot while it waits for the network, so a slow client delays nobody.
type limitedConn struct {
	net.Conn
	slots    chan struct{}
	answered atomic.Bool
	hasSlot  atomic.Bool
}

func (c *limitedConn) Read(p []byte) (int, error) {
	c.release()
	n, err := c.Conn.Read(p)
	if err == nil && !c.answered.Load() {
		c.slots <- struct{}{}
		c.hasSlot.Store(true)
	}
	return n, err
}

func (c *limitedConn) Write(p []byte) (int, error) {
	c.answered.Store(true)
	c.release()
	return c.Conn.Write(p)
}

func (c *limitedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// NetConn returns the underlying connection, for a caller that wants to reset it.
func (c *limitedConn) NetConn() net.Conn { return c.Conn }

func (c *limitedConn) release() {
	if c.hasSlot.Swap(false) {
		<-c.slots
	}
}
