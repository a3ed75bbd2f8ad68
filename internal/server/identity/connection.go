package identity

import (
	"context"
	"io"
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
)

type connectionKey struct{}

// connection records under which root a client's connection was opened. The TLS server name alone does not say that,
// because a client that asks for a pin that is not served gets another root.
type connection struct {
	lifetime context.Context
	// root is set during the handshake.
	root atomic.Pointer[Root]
}

// ConnContext returns the context for a new connection of an HTTP server, in which the handshake records its root. ctx
// should end when the connection is closed. The other functions in this file take the context of a request.
func ConnContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, connectionKey{}, &connection{lifetime: ctx})
}

func noteRoot(ctx context.Context, root Root) {
	if conn, ok := ctx.Value(connectionKey{}).(*connection); ok {
		conn.root.Store(&root)
	}
}

// rootOf returns a nil root for a connection that did not use both [ConnContext] and [Certificates.TLSConfig].
func rootOf(ctx context.Context) (*connection, *Root) {
	conn, ok := ctx.Value(connectionKey{}).(*connection)
	if !ok {
		return nil, nil
	}
	return conn, conn.root.Load()
}

// PinOf returns the pin of the root under which a request's connection was opened, or zero if that is not known.
func PinOf(ctx context.Context) api.Pin {
	if _, root := rootOf(ctx); root != nil {
		return root.Pin()
	}
	return api.Pin{}
}

// RootIsDropped reports whether the root of a request's connection has been retired or aborted since the handshake.
func RootIsDropped(ctx context.Context) bool {
	_, root := rootOf(ctx)
	return root != nil && root.lifetime.Err() != nil
}

// CloseWithRoot closes a request's connection when its root is retired or aborted, even after the request has ended.
func CloseWithRoot(ctx context.Context, closer io.Closer) {
	if conn, root := rootOf(ctx); root != nil {
		stop := context.AfterFunc(root.lifetime, func() { _ = closer.Close() })
		context.AfterFunc(conn.lifetime, func() { stop() })
	}
}
