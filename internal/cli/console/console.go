// Package console serves the web page of `muster ui`.
//
// The console runs on the administrator's machine, and not in the muster server. It sits between the browser and the
// admin API, which it calls with the administrator's credentials. The browser never sees those credentials.
//
// The directory page has the static files: plain JavaScript modules, with no build step. They call the small JSON API
// in Console.routes, which only the page may rely on.
//
// # Who works out what
//
// The server assesses members and rotations, and package describe puts a member into words, for the command line and
// for the console alike. The console only searches, counts, sorts and pages. The page only displays.
//
// # Freshness
//
// A request from the page does not wait for a slow server. It is answered from the latest data of a source, which
// fetches new data in the background (source.go). Each answer says how old its data is, and for how long the page may
// show it as current (handler.go). The page marks itself as stale when that time has passed, so it needs neither the
// server nor the console to tell it that they hang.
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
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

//go:embed page
var staticFiles embed.FS

// Console serves one administrator's browser.
type Console struct {
	server   *client.Client
	listener net.Listener

	caller        *source[caller]
	fleet         *source[*fleet]
	keysets       *source[keysetList]
	auditSearches *auditSearches

	// code is the one-time code in the console's URL. The first request that presents it gets the session token.
	code     string
	codeUsed atomic.Bool
	session  string
	// refusal is set for good once the server no longer accepts the credentials.
	refusal atomic.Pointer[api.Error]
}

// New returns a console that will serve on the listener. The listener's address must come from [ParseLoopback].
func New(server *client.Client, listener net.Listener) *Console {
	c := &Console{
		server:        server,
		listener:      listener,
		auditSearches: &auditSearches{server: server},
		code:          rand.Text(),
		session:       rand.Text(),
	}
	c.caller = &source[caller]{fetch: c.fetchCaller, pace: heartbeatPace}
	c.fleet = &source[*fleet]{fetch: c.fetchFleet, pace: scanPace}
	c.keysets = &source[keysetList]{fetch: c.fetchKeysets, pace: scanPace}
	return c
}

// URL returns the one-time address. The code is in the fragment, which is not sent in a request. So a program that only
// fetches the address, such as a link preview, does not use up the code.
//
// shared may be an address that was copied from any console, or its fragment. The page then starts at the same view.
func (c *Console) URL(shared string) string {
	address := "http://" + c.listener.Addr().String() + "/#code=" + c.code
	view := strings.TrimSpace(shared)
	if _, fragment, found := strings.Cut(view, "#"); found {
		view = fragment
	}
	if view == "" {
		return address
	}
	return address + "&view=" + url.QueryEscape(view)
}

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
	data.Handle("GET /api/queue", handleQuery(c.queue))
	data.Handle("GET /api/selectable", handleQuery(c.selectable))
	data.Handle("GET /api/keysets", handleQuery(c.keysetViews))
	data.Handle("GET /api/audit", handleQuery(c.audit))
	data.Handle("GET /api/members.csv", handleExport(c.exportMembers))
	data.Handle("GET /api/queue.csv", handleExport(c.exportQueue))
	data.Handle("GET /api/audit.csv", handleExport(c.exportAudit))
	data.Handle("POST /api/approve", handleAction(c.approve))
	data.Handle("POST /api/deny", handleAction(c.deny))
	data.Handle("POST /api/approve-all", handleAction(c.approveAll))
	data.Handle("POST /api/deny-all", handleAction(c.denyAll))
	data.Handle("POST /api/withdraw", handleAction(c.withdraw))
	data.Handle("POST /api/revoke", handleAction(c.revoke))
	data.Handle("POST /api/rehearse", handleAction(c.dryRunRotation))

	mux := http.NewServeMux()
	mux.Handle("/api/", c.requireSession(c.requireAdministrator(data)))
	mux.Handle("POST /session", handleAction(c.openSession))
	mux.Handle("GET /page/{file}", http.FileServerFS(staticFiles))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, staticFiles, "page/index.html")
	})
	return mux
}
