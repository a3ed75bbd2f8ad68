package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// access says who may call a route.
type access int

const (
	// anyKey is whoever proves a key. What it may do is for the roster to say.
	anyKey access = iota
	viewers
	approvers
	adminOnly
)

// call is one authenticated request.
type call struct {
	*http.Request
	key api.KeyID
	// actor names an administrator for the audit log.
	actor string
	body  []byte

	conn     *throttle.Conn
	response http.ResponseWriter
	// answered is set by a handler that has written its own answer, and upgraded if it has kept the connection.
	answered, upgraded bool
	// turn is nil for a call that needs none.
	turn *throttle.Turn
	// quiet keeps its error out of the log, which says now and then that there are many such.
	quiet bool
}

// caller describes an agent's call for a link or for the bundle.
func (c *call) caller() roster.Caller {
	return roster.Caller{Key: c.key, Proof: api.SyncProofIn(c.URL.Query())}
}

// upgrade takes over the connection, which from then on speaks the protocol.
func (c *call) upgrade(protocol string) (*tls.Conn, error) {
	if !strings.EqualFold(c.Header.Get("Upgrade"), protocol) {
		return nil, invalid("this route needs the header Upgrade: %s", protocol)
	}
	// The answer comes second, or net/http could take the first byte that follows it.
	conn, _, err := http.NewResponseController(c.response).Hijack()
	if c.answered, c.upgraded = true, err == nil; err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn.(*tls.Conn), nil
}

// route is one row of the server's API.
type route struct {
	pattern string
	access  access
	handle  handlerFunc
}

// handlerFunc returns the JSON of the response.
type handlerFunc func(context.Context, *call) ([]byte, error)

// reply makes a handler of a function that takes no request body.
func reply[Response any](f func(context.Context, *call) (Response, error)) handlerFunc {
	return func(ctx context.Context, c *call) ([]byte, error) {
		response, err := f(ctx, c)
		if err != nil {
			return nil, err
		}
		return json.Marshal(response)
	}
}

// accept makes a handler of a function that takes one. An agent may be newer
// than the server, so its unknown fields are ignored. An administrator's are
// refused: a setting that was dropped in silence could be a restriction.
func accept[Request, Response any](f func(context.Context, *call, Request) (Response, error)) handlerFunc {
	return reply(func(ctx context.Context, c *call) (response Response, err error) {
		var request Request
		decoder := json.NewDecoder(bytes.NewReader(c.body))
		if c.actor != "" {
			decoder.DisallowUnknownFields()
		}
		if err := decoder.Decode(&request); err != nil {
			return response, invalid("the request is malformed: %.200s", err.Error())
		}
		return f(ctx, c, request)
	})
}

func (s *Server) handler(r route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		c := &call{Request: request, conn: throttle.ConnOf(request.Context()), response: w}
		code, began := api.Code("ok"), time.Now()
		body, err := s.run(r, c)
		// The turn ends first, so that a caller or a relay that does not read the answer cannot keep it.
		if c.turn != nil {
			c.turn.End()
		}
		if !c.upgraded && c.actor == "" {
			c.conn.Return()
		}
		switch {
		case c.answered:
		case err == nil:
			c.answer(http.StatusOK, body)
		default:
			code = s.refuse(c, err)
		}
		if !c.upgraded && c.actor != "" {
			c.conn.Return() // a crowd must not cut an administrator's answer short
		}
		s.counters.count(r.pattern, code, began)
	})
}

func (c *call) answer(status int, body []byte) {
	release := c.conn.Hold(len(body))
	defer release()
	c.response.Header().Set("Content-Type", "application/json")
	c.response.WriteHeader(status)
	_, _ = c.response.Write(body) // a caller that is gone will ask again
}

func (s *Server) refuse(c *call, err error) api.Code {
	refusal := publicError(err)
	if c.actor == "" && !refusal.Code.Temporary() {
		s.countFailure(c, refusal.Code)
	}
	if c.actor != "" || !c.quiet && s.usher.mayLog(err) {
		refusal = s.explain(c.Pattern, c.RemoteAddr, err)
	}
	if wait := time.Duration(refusal.RetryAfter); wait > 0 {
		c.response.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
	}
	body, _ := json.Marshal(refusal) // it holds only plain values
	c.answer(refusal.Code.HTTPStatus(), body)
	return refusal.Code
}

func (s *Server) run(r route, c *call) (body []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("a request panicked", "cause", cause, "stack", string(debug.Stack()))
			err = errors.New("the request panicked")
		}
	}()
	if c.ContentLength > api.MaxRequestBytes {
		return nil, transport.TooLarge()
	}
	if c.key, err = transport.PeerKey(c.TLS); err != nil {
		return nil, err
	} else if err := s.checkFailures(c); err != nil {
		return nil, err
	}
	if r.access == anyKey {
		err = s.letIn(c)
	} else if c.actor, err = s.authorize(c.Context(), c.key, r.access); err == nil {
		c.conn.Pass()
		err = c.readBody()
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.Context(), requestTimeout)
	defer cancel()
	return r.handle(ctx, c)
}

// letIn readies the call of an agent, or of anyone.
func (s *Server) letIn(c *call) error {
	if err := c.readBody(); err != nil {
		return err
	} else if err := throttle.CheckShape(c.body); err != nil {
		return api.Errorf(api.CodeTooLarge, "the request is too large: %v", err)
	}
	err := s.takeTurn(c)
	if err == nil {
		c.conn.Pass()
	}
	return err
}

func (c *call) readBody() (err error) {
	if c.body, err = io.ReadAll(io.LimitReader(c.Body, api.MaxRequestBytes+1)); err != nil {
		c.quiet = true
		return api.Errorf(api.CodeUnavailable, "the request was cut short")
	} else if len(c.body) > api.MaxRequestBytes {
		return transport.TooLarge()
	}
	return nil
}

// publicError returns what the caller may know of an error.
func publicError(err error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	} else if _, forged := errors.AsType[*evidence.ForgedError](err); forged {
		return api.Errorf(api.CodeNotGenuine, "the server refused the evidence: its token or signature is not genuine")
	} else if errors.Is(err, ledger.ErrStore) {
		return api.Errorf(api.CodeUnavailable, "the server cannot use its store")
	}
	return api.Errorf(api.CodeInternal, "the server failed")
}

// explain logs an error, and returns its [publicError], with a reference to the log if that has more.
func (s *Server) explain(route, from string, err error) *api.Error {
	log := s.log.With("route", route, "from", from)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		if refusal.Private != "" {
			log = log.With("detail", refusal.Private)
		}
		if refusal.Code == api.CodePending {
			log.Debug("pending", "reason", refusal.Message)
		} else if refusal.Code.Temporary() {
			log.Warn("cannot answer now", "reason", refusal.Message)
		} else {
			log.Info("refused", "code", refusal.Code, "reason", refusal.Message)
		}
		return refusal
	}

	told := publicError(err)
	if told.Reference = names.Random(); told.Code == api.CodeNotGenuine {
		log.Warn("refused", "code", told.Code, "reference", told.Reference, "reason", err)
	} else {
		log.Error("failed", "reference", told.Reference, "error", err)
	}
	return told.WithHint("an administrator finds the details in the server's log, under that reference")
}
