package httpapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/scope"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Config is what a [Frontend] works with.
type Config struct {
	TLS    *tls.Config
	Limits Limits
	// Authenticate returns the administrator who has a key, or an error unless the key works now.
	Authenticate func(ctx context.Context, key api.KeyID) (api.Administrator, error)
	// Renews reports whether a key belongs to a member that has finished joining. It only sets the caller's priority.
	Renews   func(api.KeyID) bool
	Counters *Counters
	Log      *slog.Logger
}

// Frontend authenticates, throttles, logs and counts the requests to the API. All listeners share one Frontend.
type Frontend struct {
	config    Config
	limiter   *limiter
	downloads *downloadLimiter
	logRate   *logRate
	// crowdedWarning paces the warning about too many connections.
	crowdedWarning rate.Sometimes
}

// NewFrontend returns a frontend with an empty queue.
func NewFrontend(config Config) *Frontend {
	return &Frontend{
		config:         config,
		limiter:        newLimiter(config.Limits, config.Renews, config.Log),
		downloads:      newDownloadLimiter(config.Limits),
		logRate:        newLogRate(),
		crowdedWarning: rate.Sometimes{Interval: warnEvery},
	}
}

// Listener adds TLS and the limit on connections to a listener. Each listener has a limit of its own, because a relay
// could claim any source address.
func (f *Frontend) Listener(listener net.Listener) net.Listener {
	limited := throttle.NewListener(listener, f.config.Limits.ConnectionBytes, func(source string) {
		f.config.Counters.CrowdedOut.Inc()
		f.crowdedWarning.Do(func() {
			f.config.Log.Warn("closing the oldest of too many connections that are not being served", "from", source)
		})
	})
	return tls.NewListener(limited, f.config.TLS)
}

// Handler serves the routes. Its connections must come from [Frontend.Listener], through [Serve].
func (f *Frontend) Handler(routes []Route) http.Handler {
	mux := http.NewServeMux()
	for _, route := range routes {
		mux.HandleFunc(route.Pattern, func(response http.ResponseWriter, request *http.Request) {
			f.serve(route, newCall(response, request))
		})
	}
	return mux
}

// Waiting returns how many requests wait in the queue.
func (f *Frontend) Waiting() int { return f.limiter.queue.Waiting() }

// Verifying returns how many joins wait for a verifier or a callback.
func (f *Frontend) Verifying() int { return f.limiter.queue.Paused() }

func (f *Frontend) serve(route Route, c *Call) {
	began := time.Now()
	body, err := f.run(route, c)

	// The turn ends before the answer is sent, so that a caller or a relay that does not read cannot keep the turn.
	if c.turn != nil {
		c.turn.End()
	}

	// A connection counts towards the limit on connections again while it receives its answer. An administrator's
	// connection counts only afterwards, so that a flood of connections cannot cut the answer short.
	if !c.upgraded && !c.byAdmin() {
		c.conn.EndExemption()
	}
	code := f.answer(c, body, err)
	if !c.upgraded && c.byAdmin() {
		c.conn.EndExemption()
	}

	f.config.Counters.countRequest(route.Pattern, code, began)
}

// run admits the call, and runs the route's handler.
func (f *Frontend) run(route Route, c *Call) (body []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			f.config.Log.Error("a request panicked", "cause", cause, "stack", string(debug.Stack()))
			err = errors.New("the request panicked")
		}
	}()
	if err := f.admit(route, c); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(c.Context(), RequestTimeout)
	defer cancel()
	body, err = route.Handle(ctx, c)
	if errors.Is(err, throttle.ErrOverloaded) { // a paused request has lost its place
		return nil, f.limiter.overloaded(c)
	}
	return body, err
}

// admit identifies the caller and reads the request's body. It returns an error unless the handler may run now.
func (f *Frontend) admit(route Route, c *Call) (err error) {
	if c.ContentLength > api.MaxRequestBytes {
		return transport.TooLarge()
	}
	if err := c.checkRoot(); err != nil {
		return err
	}
	if route.Role == AnyDownloader {
		return f.downloads.admit(c)
	}
	if c.Key, err = transport.PeerKey(c.TLS); err != nil {
		return err
	}
	if err := f.limiter.checkFailures(c); err != nil {
		return err
	}

	if route.Role == AnyKey {
		return f.admitAnyKey(c)
	}
	return f.admitAdmin(c, route)
}

func (f *Frontend) admitAnyKey(c *Call) error {
	if err := c.readBody(); err != nil {
		return err
	}
	if err := throttle.CheckShape(c.body); err != nil {
		return api.Errorf(api.CodeTooLarge, "the request is too large: %v", err)
	}
	if err := f.limiter.waitForTurn(c); err != nil {
		return err
	}
	c.conn.Exempt()
	c.readQuote()
	return nil
}

// admitAdmin skips the queue, so that an administrator can revoke a member during a flood.
func (f *Frontend) admitAdmin(c *Call, route Route) error {
	administrator, err := f.config.Authenticate(c.Context(), c.Key)
	if err != nil {
		return err
	}
	c.Administrator = administrator
	c.Request = c.WithContext(scope.With(c.Context(), administrator.Grants))
	c.Actor = audit.AdminActor(administrator.Name)
	c.conn.Exempt()

	if err := c.checkAccess(route); err != nil {
		return err
	}
	return c.readBody()
}

// answer sends the handler's result, unless the handler has answered itself. It returns the code for the metrics.
func (f *Frontend) answer(c *Call, body []byte, err error) api.Code {
	if c.answered {
		return codeOK
	}
	if err != nil {
		return f.refuse(c, err)
	}
	c.writeJSON(http.StatusOK, body)
	return codeOK
}

func (f *Frontend) refuse(c *Call, err error) api.Code {
	refusal := publicError(err)
	if !c.byAdmin() && !refusal.Code.Temporary() {
		f.limiter.countFailure(c, refusal.Code)
	}
	if c.byAdmin() || !c.quiet && f.logRate.allows(err) {
		refusal = Explain(f.config.Log, c.Pattern, c.RemoteAddr, err)
	}

	if wait := time.Duration(refusal.RetryAfter); wait > 0 {
		c.response.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
	}
	body, _ := json.Marshal(refusal) // plain values cannot fail to encode
	c.writeJSON(refusal.Code.HTTPStatus(), body)
	return refusal.Code
}
