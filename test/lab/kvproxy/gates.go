package kvproxy

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/test/lab"
)

// Hold delays one write, as a slow network or a paused client would.
type Hold struct {
	picks             func(Write) bool
	used              atomic.Bool
	arrived, released chan struct{}
	applied           chan bool
	release           func()
}

// StartHolding is like [Start], with a gate that holds the first write for which picks returns true.
func StartHolding(t testing.TB, etcd string, picks func(Write) bool) (url string, h *Hold) {
	h = &Hold{picks: picks, arrived: make(chan struct{}), released: make(chan struct{}), applied: make(chan bool, 1)}
	h.release = sync.OnceFunc(func() { close(h.released) })
	url = Start(t, etcd, h.gate)
	t.Cleanup(h.release)
	return url, h
}

// Any picks every write.
func Any(Write) bool { return true }

// NoLock picks every write except one that takes a lock.
func NoLock(w Write) bool { return !w.Lock }

func (h *Hold) gate(w Write) error {
	if !h.picks(w) || h.used.Swap(true) {
		return Open(w)
	}
	close(h.arrived)
	<-h.released
	h.applied <- w.Apply()
	return nil
}

// Await waits until the write has reached the proxy.
func (h *Hold) Await(t testing.TB) {
	t.Helper()
	select {
	case <-h.arrived:
	case <-time.After(lab.Timeout):
		t.Fatal("no matching write reached the proxy")
	}
}

// Release passes the write to etcd, and reports whether the transaction's condition still held.
func (h *Hold) Release() bool {
	h.release()
	return <-h.applied
}
