// Package console serves the web page of `muster ui`.
//
// The console runs on the administrator's machine, and not in the muster server. It sits between one browser tab and
// the admin API, which it calls with the administrator's credentials. The browser never sees those credentials.
//
// The directory page has the static files: plain JavaScript modules, with no build step. They call the small JSON API
// in Console.routes. The console caches the list of members (cache.go), and does the searching, sorting and paging
// itself, so the browser gets only one page of a large fleet at a time.
//
// # Access control
//
// Other users of the machine, and other sites in the browser, must not be able to use the console. Three things stop
// them (guard.go):
//
//   - The console listens only on a loopback address.
//   - The address that `muster ui` prints has a one-time code. The page exchanges the code for a session token, and
//     every call to the JSON API needs that token.
//   - A request is refused unless its Host and Origin headers are the console's own.
package console

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Server is the part of the admin API that the console uses. The admin client implements it.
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
var staticFiles embed.FS

// Console serves one browser session.
type Console struct {
	server   Server
	listener net.Listener

	memberCache *memberCache
	stageTimes  *stageTimeCache

	// code is the one-time code in the console's URL. The first request that presents it gets the session token.
	code     string
	codeUsed atomic.Bool
	session  string
}

// New returns a console that will serve on the listener. The listener's address must come from [ParseLoopback].
func New(server Server, listener net.Listener) *Console {
	return &Console{
		server:      server,
		listener:    listener,
		memberCache: &memberCache{server: server},
		stageTimes:  &stageTimeCache{server: server, byKeypair: map[string]stageTime{}},
		code:        rand.Text(),
		session:     rand.Text(),
	}
}

// URL returns the one-time address. The code is in the fragment, which is not sent in a request. So a program that only
// fetches the address, such as a link preview, does not use up the code.
func (c *Console) URL() string { return "http://" + c.listener.Addr().String() + "/#code=" + c.code }

// Serve answers requests until ctx ends.
func (c *Console) Serve(ctx context.Context) error {
	server := &http.Server{Handler: c.guard(c.routes()), ReadHeaderTimeout: 10 * time.Second}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()

	if err := server.Serve(c.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (c *Console) routes() http.Handler {
	data := http.NewServeMux()
	data.Handle("GET /api/summary", handleQuery(c.summary))
	data.Handle("GET /api/members", handleQuery(c.members))
	data.Handle("GET /api/member", handleQuery(c.member))
	data.Handle("GET /api/history", handleQuery(c.history))
	data.Handle("GET /api/queue", handleQuery(c.queue))
	data.Handle("GET /api/keysets", handleQuery(c.keysets))
	data.Handle("POST /api/approve", handleAction(c.approve))
	data.Handle("POST /api/deny", handleAction(c.deny))
	data.Handle("POST /api/revoke", handleAction(c.revoke))
	data.Handle("POST /api/rehearse", handleAction(c.dryRunRotation))

	mux := http.NewServeMux()
	mux.Handle("/api/", c.requireSession(data))
	mux.Handle("POST /session", handleAction(c.openSession))
	mux.Handle("GET /page/{file}", http.FileServerFS(staticFiles))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, staticFiles, "page/index.html")
	})
	return mux
}
