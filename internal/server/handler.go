package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/transport"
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

	response http.ResponseWriter
	// answered is set by a handler that has written its own answer.
	answered bool
}

// upgrade takes over the connection, which from then on speaks the protocol.
func (c *call) upgrade(protocol string) (*tls.Conn, error) {
	if !strings.EqualFold(c.Header.Get("Upgrade"), protocol) {
		return nil, invalid("this route needs the header Upgrade: %s", protocol)
	}
	// The answer comes second, or net/http could take the first byte that follows it.
	conn, _, err := http.NewResponseController(c.response).Hijack()
	if c.answered = true; err != nil {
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
		status, c := http.StatusOK, &call{Request: request, response: w}
		code, began := api.Code("ok"), time.Now()
		defer func() { s.counters.count(r.pattern, code, began) }()
		body, err := s.run(r, c)
		if c.answered {
			return
		}
		if err != nil {
			refusal := s.explain(request.Pattern, request.RemoteAddr, err)
			code, status = refusal.Code, refusal.Code.HTTPStatus()
			body, _ = json.Marshal(refusal) // it holds only strings
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(body) // a caller that is gone will ask again
	})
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
	}
	if r.access != anyKey {
		if c.actor, err = s.authorize(c.Context(), c.key, r.access); err != nil {
			return nil, err
		}
	}
	if c.body, err = io.ReadAll(io.LimitReader(c.Body, api.MaxRequestBytes+1)); err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the request was cut short")
	} else if len(c.body) > api.MaxRequestBytes {
		return nil, transport.TooLarge()
	}
	ctx, cancel := context.WithTimeout(c.Context(), requestTimeout)
	defer cancel()
	return r.handle(ctx, c)
}

// explain logs an error, and returns what the caller may know of it.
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

	var told *api.Error
	reference := names.Random()
	if _, forged := errors.AsType[*evidence.ForgedError](err); forged {
		told = api.Errorf(api.CodeNotGenuine, "the server refused the evidence: its token or signature is not genuine")
		log.Warn("refused", "code", told.Code, "reference", reference, "reason", err)
	} else {
		told = api.Errorf(api.CodeInternal, "the server failed")
		if errors.Is(err, ledger.ErrStore) {
			told = api.Errorf(api.CodeUnavailable, "the server cannot use its store")
		}
		log.Error("failed", "reference", reference, "error", err)
	}
	told.Reference = reference
	return told.WithHint("an administrator finds the details in the server's log, under that reference")
}
