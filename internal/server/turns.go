package server

import (
	"net"
	"runtime"
	"sync/atomic"
)

// In a burst of joins, whatever has arrived is ready to run, and the API server's
// question would queue behind all of it. So a server that has a webhook lets
// cryptography take turns, which keeps the scheduler's own queue short.

// turns has a slot for each computation that may run. The nil value sets no limit.
type turns chan struct{}

func newTurns() turns {
	processors := runtime.GOMAXPROCS(0)
	// Go looks at the network only every 10 ms unless a processor is idle.
	runtime.GOMAXPROCS(max(processors, min(runtime.NumCPU(), processors)+2))
	return make(turns, max(processors-1, 1))
}

// take waits for a turn. It has no deadline, since nobody waits for anything while they have one.
func (t turns) take() (done func()) {
	if t == nil {
		return func() {}
	}
	t <- struct{}{}
	return func() { <-t }
}

// orderly is a listener whose connections take turns at their handshakes.
type orderly struct {
	net.Listener
	turns turns
}

func (l orderly) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &orderlyConn{Conn: conn, turns: l.turns}, nil
}

// orderlyConn has its turn from the time that the client's first message has
// come until it answers or reads again, so a slow client holds up nobody.
type orderlyConn struct {
	net.Conn
	turns             turns
	answered, hasTurn atomic.Bool
}

func (c *orderlyConn) Read(p []byte) (int, error) {
	c.endTurn()
	n, err := c.Conn.Read(p)
	if err == nil && !c.answered.Load() {
		c.turns <- struct{}{}
		c.hasTurn.Store(true)
	}
	return n, err
}

func (c *orderlyConn) Write(p []byte) (int, error) {
	c.answered.Store(true)
	c.endTurn()
	return c.Conn.Write(p)
}

func (c *orderlyConn) Close() error {
	c.endTurn()
	return c.Conn.Close()
}

// NetConn is for whoever resets the connection.
func (c *orderlyConn) NetConn() net.Conn { return c.Conn }

func (c *orderlyConn) endTurn() {
	if c.hasTurn.Swap(false) {
		<-c.turns
	}
}
