package lab

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// Wire passes TCP connections from loopback on to one address, and can lose them.
type Wire struct {
	Address string
	// era counts the calls of Forget. A connection works in the one that it began in.
	era atomic.Int64
}

// StartWire starts a wire to a HOST:PORT of the lab.
func StartWire(t T, target string) *Wire {
	t.Helper()
	w := &Wire{Address: "127.0.0.1:" + FreePort(t)}
	listener, err := net.Listen("tcp", w.Address)
	check(t, err)
	ctx, end := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			era := w.era.Load()
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close() // the caller learns of it that way
				continue
			}
			context.AfterFunc(ctx, func() { _, _ = near.Close(), far.Close() })
			running.Go(func() { w.carry(far, near, era) })
			running.Go(func() { w.carry(near, far, era) })
		}
	})
	t.Cleanup(func() {
		check(t, listener.Close())
		end()
		running.Wait()
	})
	return w
}

// Forget does what a NAT does that loses its table: the connections that are
// open carry nothing more, not even their end, and new ones work.
func (w *Wire) Forget() { w.era.Add(1) }

func (w *Wire) carry(to, from net.Conn, era int64) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if w.era.Load() != era {
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			_ = to.Close() // it may be closed already
			return
		}
	}
}
