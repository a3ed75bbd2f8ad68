package httpapi

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/muster-k8s/muster/internal/server/identity"
	"github.com/muster-k8s/muster/internal/server/throttle"
)

const (
	// HeaderTimeout limits the TLS handshake, and then the header of each request.
	HeaderTimeout = 10 * time.Second
	// RequestTimeout limits reading a request, and separately working on it.
	RequestTimeout = 30 * time.Second
	// MaxHeaderBytes limits the header of a request.
	MaxHeaderBytes = 16 << 10
	// StopGrace is how long requests get to finish when the server stops. They then get as long again to clean up.
	StopGrace = 3 * time.Second

	idleTimeout = time.Minute
)

// Serve answers HTTP requests until ctx ends or the listener fails. When ctx ends, it waits for the requests in
// progress. The context of each request derives from requests, which the caller should end [StopGrace] after ctx.
func Serve(ctx, requests context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	httpServer := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnContext:       connContext,
		ReadHeaderTimeout: HeaderTimeout,
		ReadTimeout:       RequestTimeout,
		WriteTimeout:      3 * RequestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    MaxHeaderBytes,
		// Anyone can cause a failed handshake, so such errors are logged only at the debug level.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}

	failed := make(chan error, 1)
	go func() { failed <- httpServer.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*StopGrace)
	defer cancel()
	if httpServer.Shutdown(grace) != nil {
		return httpServer.Close()
	}
	return nil
}

func connContext(ctx context.Context, conn net.Conn) context.Context {
	return identity.ConnContext(throttle.ConnContext(ctx, conn))
}
