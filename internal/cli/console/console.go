// Package console serves the web page of `muster ui`. It holds the fleet, and
// gives the browser one page of it at a time.
package console

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Server is all that the console asks of a muster server.
type Server interface {
	Members(context.Context) ([]api.Member, error)
	Member(ctx context.Context, name string) (*api.Member, error)
	Keysets(context.Context) ([]api.Keyset, error)
	AuditLog(context.Context, api.AuditFilter) ([]api.AuditEntry, error)
	Approve(context.Context, api.DecisionRequest) (*api.Outcome, error)
	Deny(context.Context, api.DecisionRequest) (*api.Outcome, error)
	Revoke(context.Context, api.RemovalRequest) (*api.Outcome, error)
	Rotate(context.Context, api.RotateRequest) (*api.RotateResponse, error)
}

//go:embed page
var page embed.FS

// Console serves one browser session.
type Console struct {
	server   Server
	listener net.Listener
	fleet    *fleet

	// code is in the printed address, and buys session once.
	code, session string
	spent         atomic.Bool

	// staging guards staged, whose keys are IDs of keypairs.
	staging sync.Mutex
	staged  map[string]staging
}

// New returns a console for a listener on a [Loopback] address.
func New(server Server, listener net.Listener) *Console {
	return &Console{
		server: server, listener: listener, fleet: &fleet{server: server},
		code: rand.Text(), session: rand.Text(), staged: map[string]staging{},
	}
}

// URL returns the one-time address. The code is in the fragment, so whatever
// only fetches the address, such as a preview, does not spend it.
func (c *Console) URL() string { return "http://" + c.listener.Addr().String() + "/#code=" + c.code }

// Serve answers until ctx ends.
func (c *Console) Serve(ctx context.Context) error {
	server := &http.Server{Handler: c.guard(c.routes()), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(c.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (c *Console) routes() http.Handler {
	data := http.NewServeMux()
	data.Handle("GET /api/summary", answer(c.summary))
	data.Handle("GET /api/members", answer(c.members))
	data.Handle("GET /api/member", answer(c.member))
	data.Handle("GET /api/history", answer(c.history))
	data.Handle("GET /api/queue", answer(c.queue))
	data.Handle("GET /api/keysets", answer(c.keysets))
	data.Handle("POST /api/approve", accept(c.approve))
	data.Handle("POST /api/deny", accept(c.deny))
	data.Handle("POST /api/revoke", accept(c.revoke))
	data.Handle("POST /api/rehearse", accept(c.rehearse))

	mux := http.NewServeMux()
	mux.Handle("/api/", c.inSession(data))
	mux.Handle("POST /session", accept(c.openSession))
	mux.Handle("GET /page/{file}", http.FileServerFS(page))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/index.html") })
	return mux
}
