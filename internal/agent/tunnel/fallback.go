package tunnel

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/muster-k8s/muster/internal/wire/link"
)

// directFallback connects to the API server directly while the agent has no link, if the grant allows that.
//
// The fallback is active from the moment that a connection has waited in vain for a link, until a link is up again.
// Its connections are then closed. Their clients connect again over the link, where a revocation can close them.
type directFallback struct {
	links *link.Set
	log   *slog.Logger
	// places limits the open connections, each of which has a routing rule.
	places *semaphore.Weighted

	mu      sync.Mutex
	allowed bool
	// active ends when the fallback does. It and end are nil while the fallback is not active.
	active context.Context
	end    context.CancelFunc
}

func newDirectFallback(links *link.Set, log *slog.Logger) *directFallback {
	return &directFallback{links: links, log: log, places: semaphore.NewWeighted(link.MaxStreams)}
}

// allow records whether the grant allows the fallback.
func (f *directFallback) allow(allowed bool) {
	f.mu.Lock()
	f.allowed = allowed
	f.mu.Unlock()

	if !allowed {
		f.deactivate()
	}
}

// activate starts the fallback if it is allowed and there is no link. It reports whether the fallback is active.
func (f *directFallback) activate() bool {
	f.mu.Lock()
	defer f.mu.Unlock()

	if f.active == nil && f.allowed && f.links.Status() == nil {
		f.active, f.end = context.WithCancel(context.Background())
		f.log.Warn("there is no link to the server, so connections go directly to the API server")
	}
	return f.active != nil
}

// deactivate ends the fallback, and closes its connections.
func (f *directFallback) deactivate() {
	f.mu.Lock()
	defer f.mu.Unlock()

	if f.active != nil {
		f.end()
		f.active, f.end = nil, nil
		f.log.Info("closed the direct connections to the API server")
	}
}

func (f *directFallback) isActive() bool { return f.activeContext() != nil }

func (f *directFallback) activeContext() context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.active
}

// dial returns a direct connection to the API server of r, which lasts no longer than the fallback is active.
func (f *directFallback) dial(r redirect) (link.Conn, error) {
	active := f.activeContext()
	if active == nil {
		return nil, net.ErrClosed
	}
	if !f.places.TryAcquire(1) {
		return nil, fmt.Errorf("%d direct connections to the API server are open, which is the limit", link.MaxStreams)
	}

	conn, release, err := r.dialDirect(active)
	if err != nil {
		f.places.Release(1)
		return nil, fmt.Errorf("there is no link to the server, and the direct connection failed: %w", err)
	}

	stopWatching := context.AfterFunc(active, func() { _ = conn.Close() })
	return &directConn{TCPConn: conn, release: sync.OnceFunc(func() {
		stopWatching()
		release()
		f.places.Release(1)
	})}, nil
}

// directConn is a connection that releases its place and its routing rule when it is closed.
type directConn struct {
	*net.TCPConn
	release func()
}

func (c *directConn) Close() error {
	defer c.release()
	return c.TCPConn.Close()
}

// NetConn lets [link.Splice] reset the connection.
func (c *directConn) NetConn() net.Conn { return c.TCPConn }
