// Package throttle keeps callers from wearing a server out. It bounds what they can
// make it hold and do, and when there is not enough for all, it has those go
// without who take the most or who keep failing.
package throttle

import (
	"cmp"
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	// ConnBytes is what a connection counts for before it has sent anything.
	ConnBytes = 32 << 10
	// keptBytes is how much of what it has sent may outlast a request, in TLS's buffers.
	keptBytes = 96 << 10
	// siteBits is the IPv6 prefix that anyone can get, and so must count as one address.
	siteBits = 48
)

// Door is a listener that bounds the memory of the connections which are not
// being served: those in a handshake, sending a request, waiting, receiving
// an answer, or idle.
//
// When they are too many, it closes the oldest of the source that has the most.
// To refuse the newest would let anyone keep the door shut with silent connections.
type Door struct {
	net.Listener
	limit   int
	crowded func(source string)

	mu      sync.Mutex
	bytes   int
	entered uint64
	sources map[string]*source
}

// source has the connections of one address, oldest first.
type source struct {
	bytes int
	conns list.List
}

func (s *source) oldest() *Conn { return s.conns.Front().Value.(*Conn) }

// before reports whether s gives way sooner than other. It goes by whole
// connections, or one that has said hello would give way to any that is silent.
func (s *source) before(other *source) bool {
	return cmp.Or(cmp.Compare(other.bytes/ConnBytes, s.bytes/ConnBytes), cmp.Compare(s.oldest().entered, other.oldest().entered)) < 0
}

// NewDoor returns a door with room for limit bytes. It tells crowded of each connection that it closes.
func NewDoor(listener net.Listener, limit int, crowded func(source string)) *Door {
	return &Door{Listener: listener, limit: limit, crowded: crowded, sources: map[string]*source{}}
}

// Accept returns a [*Conn].
func (d *Door) Accept() (net.Conn, error) {
	conn, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: conn, door: d, source: sourceOf(conn.RemoteAddr().String()), cancel: func() {}}
	c.Return()
	return c, nil
}

// sourceOf returns the IPv4 address or the IPv6 network in a remote address,
// which for a relayed connection has more words after it.
func sourceOf(remote string) string {
	remote, _, _ = strings.Cut(remote, " ")
	address, err := netip.ParseAddrPort(remote)
	if err != nil {
		return "unknown"
	} else if ip := address.Addr().Unmap(); ip.Is4() {
		return ip.String()
	}
	return netip.PrefixFrom(address.Addr(), siteBits).Masked().String()
}

// change runs f under the lock, and then closes connections until the rest fit.
func (d *Door) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for f(); d.bytes > d.limit; {
		var most *source
		for _, s := range d.sources {
			if most == nil || s.before(most) {
				most = s
			}
		}
		c := most.oldest()
		d.drop(c)
		go func() { // closing a relayed connection takes a write
			d.crowded(c.source)
			_ = c.Conn.Close()
		}()
	}
}

func (d *Door) add(c *Conn) {
	if c.place != nil || c.gone {
		return
	}
	if d.sources[c.source] == nil {
		d.sources[c.source] = new(source)
	}
	d.entered++
	c.place, c.entered = d.sources[c.source].conns.PushBack(c), d.entered
	d.count(c, c.bytes())
}

func (d *Door) remove(c *Conn) {
	if c.place == nil {
		return
	}
	d.count(c, -c.bytes())
	s := d.sources[c.source]
	if s.conns.Remove(c.place); s.conns.Len() == 0 {
		delete(d.sources, c.source)
	}
	c.place, c.received = nil, min(c.received, keptBytes)
}

func (d *Door) drop(c *Conn) {
	c.gone = true
	c.cancel()
	d.remove(c)
}

func (d *Door) count(c *Conn, bytes int) {
	d.bytes += bytes
	d.sources[c.source].bytes += bytes
}

// Conn is a connection that came through a door.
type Conn struct {
	net.Conn
	door   *Door
	source string
	// passed spares the reads of a link the door's lock.
	passed atomic.Bool

	// The door's lock guards the rest. place is nil while the connection does not count.
	place    *list.Element
	entered  uint64
	received int
	answer   int
	gone     bool
	cancel   context.CancelFunc
}

func (c *Conn) bytes() int { return ConnBytes + c.received + c.answer }

// Source is the address that the connection is counted under.
func (c *Conn) Source() string { return c.source }

// Pass has the connection count no longer, while it is served.
func (c *Conn) Pass() {
	c.passed.Store(true)
	c.door.change(func() { c.door.remove(c) })
}

// Hold counts an answer of this size against the connection, until release is called.
func (c *Conn) Hold(bytes int) (release func()) {
	c.setAnswer(bytes)
	return func() { c.setAnswer(0) }
}

func (c *Conn) setAnswer(bytes int) {
	c.door.change(func() {
		if c.place != nil {
			c.door.count(c, bytes-c.answer)
		}
		c.answer = bytes
	})
}

// Return has it count again.
func (c *Conn) Return() {
	c.passed.Store(false)
	c.door.change(func() { c.door.add(c) })
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.passed.Load() {
		c.door.change(func() {
			if c.place != nil {
				c.received += n
				c.door.count(c, n)
			}
		})
	}
	return n, err
}

// Close gives up the connection's place too.
func (c *Conn) Close() error {
	c.door.change(func() { c.door.drop(c) })
	return c.Conn.Close()
}

// NetConn is for whoever resets the connection.
func (c *Conn) NetConn() net.Conn { return c.Conn }

type connKey struct{}

// ConnContext is for [net/http.Server.ConnContext]. If the connection is TLS
// over a door's, [ConnOf] finds that in each request's context, and the context
// ends when it is closed.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	secure, isTLS := conn.(*tls.Conn)
	if !isTLS {
		return ctx
	}
	c, ok := secure.NetConn().(*Conn)
	if !ok {
		return ctx
	}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, connKey{}, c))
	c.door.change(func() { c.cancel = cancel })
	// A relayed connection can end while nobody reads from it. Its request must end
	// too, because the request keeps the connection's unread data in memory.
	if relayed, ok := c.Conn.(interface{ Context() context.Context }); ok {
		context.AfterFunc(relayed.Context(), cancel)
	}
	return ctx
}

// ConnOf returns the connection of a request that came through a door.
func ConnOf(ctx context.Context) *Conn { return ctx.Value(connKey{}).(*Conn) }
