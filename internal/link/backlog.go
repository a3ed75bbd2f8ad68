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

	held   atomic.Int64
	mu     sync.Mutex
	meters map[*meter]bool
}

// Serve is [Serve] for a link that counts against b.
func (b *Backlog) Serve(name string, conn io.ReadWriteCloser, relayed bool) (*Link, error) {
	m := &meter{ReadWriteCloser: conn, name: name, backlog: b, streams: map[uint32]*unread{}}
	b.mu.Lock()
	if b.meters == nil {
		b.meters = map[*meter]bool{}
	}
	b.meters[m] = true
	b.mu.Unlock()
	return Serve(m, relayed)
}

func (b *Backlog) makeRoom() {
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
