package link

import (
	"io"
	"sync"
	"sync/atomic"
)

// Backlog bounds the memory that a set of links uses for data that has arrived and has not been read. When the total
// exceeds the limit, the backlog closes the link that holds the most.
//
// Flow control alone does not bound this memory. Every stream of every link has a window of its own. yamux also stores
// each frame separately, so a window that is filled with one-byte frames takes dozens of times its size.
type Backlog struct {
	// Limit is in bytes.
	Limit int64
	// OnLinkClosed is called with the name of each link that the backlog closes.
	OnLinkClosed func(name string)
	// OnStreamClosed is called with the link's name for each stream that the backlog closes. Only [Backlog.Register]
	// needs it.
	OnStreamClosed func(name string)

	// held is the sum of the usage of all the links.
	held atomic.Int64

	mu     sync.Mutex
	meters map[*meter]bool
}

// Serve is like the function [Serve], for a link that counts against b.
func (b *Backlog) Serve(name string, conn io.ReadWriteCloser, relayed bool) (*Link, error) {
	p := newPath(conn)
	return serve(p, b.newMeter(name, p, false), relayed)
}

// Register is like [Open], for a server's link to a relay. The link counts against b, which no other link should use.
//
// Each stream of such a link belongs to a different client of the relay, and one client must not be able to end the
// link for all of them. So when the open streams hold more than half of the limit, the backlog sheds load: it closes
// the stream that has gone unread for longest.
//
// A stream also counts while it waits for the relay, either to exchange greetings or to close. Only a relay that leaves
// such streams waiting can reach the whole limit, and then the relay loses the link.
func (b *Backlog) Register(name string, conn io.ReadWriteCloser) (*Link, error) {
	p := newPath(conn)
	return start(p, b.newMeter(name, p, true), true)
}

func (b *Backlog) newMeter(name string, conn io.ReadWriteCloser, toRelay bool) *meter {
	m := &meter{ReadWriteCloser: conn, name: name, backlog: b, toRelay: toRelay, streams: map[uint32]*streamUsage{}}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.meters == nil {
		b.meters = map[*meter]bool{}
	}
	b.meters[m] = true
	return m
}

func (b *Backlog) remove(m *meter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.meters, m)
}

// enforceLimit closes the links that hold the most, until the other links fit within the limit.
func (b *Backlog) enforceLimit() {
	// This method runs after every read of every link, so the usual case takes no lock.
	if b.held.Load() <= b.Limit {
		return
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for b.held.Load() > b.Limit && len(b.meters) > 0 {
		m := b.largest()
		delete(b.meters, m)
		m.stop()

		// Closing a TLS connection needs a write, which blocks if the peer does not read.
		go func() {
			b.OnLinkClosed(m.name)
			_ = m.ReadWriteCloser.Close()
		}()
	}
}

// largest returns the meter of the link that holds the most. The caller holds b.mu.
func (b *Backlog) largest() *meter {
	var largest *meter
	for m := range b.meters {
		if largest == nil || m.held.Load() > largest.held.Load() {
			largest = m
		}
	}
	return largest
}
