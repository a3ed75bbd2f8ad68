package link

import (
	"io"
	"sync"
	"sync/atomic"
)

// Backlog bounds what a set of links has received that nobody has read yet.
// Past the limit, the link that holds the most is closed.
//
// Windows alone do not bound that: each stream of each link has one, and yamux
// holds each frame apart, so a window of one-byte frames takes dozens of times its size.
type Backlog struct {
	Limit int64
	// Cut is told of each link that is closed, by the name that it was served under.
	Cut func(name string)
	// Shed is told of each stream that is closed to keep a link from [Backlog.Register] up.
	Shed func(name string)

	held   atomic.Int64
	mu     sync.Mutex
	meters map[*meter]bool
}

// Serve is [Serve] for a link that counts against b.
func (b *Backlog) Serve(name string, conn io.ReadWriteCloser, relayed bool) (*Link, error) {
	return Serve(b.newMeter(name, conn, false), relayed)
}

// Register is [Open] for a server's link to a relay. The link counts against b,
// which it should share with no other link.
//
// Each stream of such a link belongs to a different client of the relay, and one
// client must not be able to end the link for all of them. So once the open streams
// hold half of the limit, the stream that has gone unread for longest is closed.
//
// A stream also counts while it waits for the relay, to greet or to close. Only a
// relay that leaves such streams waiting reaches the whole limit, and loses the link.
func (b *Backlog) Register(name string, conn io.ReadWriteCloser) (*Link, error) {
	return Open(b.newMeter(name, conn, true))
}

func (b *Backlog) newMeter(name string, conn io.ReadWriteCloser, toRelay bool) *meter {
	m := &meter{ReadWriteCloser: conn, name: name, backlog: b, toRelay: toRelay, streams: map[uint32]*unread{}}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.meters == nil {
		b.meters = map[*meter]bool{}
	}
	b.meters[m] = true
	return m
}

// makeRoom closes the links that hold the most, until the rest fit.
func (b *Backlog) makeRoom() {
	if b.held.Load() <= b.Limit {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.held.Load() > b.Limit && len(b.meters) > 0 {
		var most *meter
		for m := range b.meters {
			if most == nil || m.held.Load() > most.held.Load() {
				most = m
			}
		}
		delete(b.meters, most)
		most.stop()
		go func() { // closing takes a write, which the peer may not read
			b.Cut(most.name)
			_ = most.ReadWriteCloser.Close()
		}()
	}
}
