package lab

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// Wire is a TCP proxy on loopback that can silently drop its open connections.
type Wire struct {
	Address string
	// generation counts the calls of Forget. A connection works only while the count is the same as when it was opened.
	generation atomic.Int64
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
			generation := w.generation.Load()
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close() // This tells the client that the target is unreachable.
				continue
			}
			context.AfterFunc(ctx, func() { _, _ = near.Close(), far.Close() })
			running.Go(func() { w.forward(far, near, generation) })
			running.Go(func() { w.forward(near, far, generation) })
		}
	})
	t.Cleanup(func() {
		check(t, listener.Close())
		end()
		running.Wait()
	})
	return w
}

// Forget acts like a NAT router that loses its connection table. Open connections forward no more data, and neither
// side is told that they are closed. New connections work.
func (w *Wire) Forget() { w.generation.Add(1) }

func (w *Wire) forward(to, from net.Conn, generation int64) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if w.generation.Load() != generation {
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			_ = to.Close() // The connection may be closed already.
			return
		}
	}
}
