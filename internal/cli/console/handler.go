package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/muster-k8s/muster/api"
)

const (
	// maxRequestBytes is enough for a decision about maxSelected keys.
	maxRequestBytes = 512 << 10
	// queryTimeout is shorter than the page's own limit, so that the page can tell which of the two programs hangs.
	queryTimeout = 8 * time.Second
	// actionTimeout is also shorter than the page's limit.
	actionTimeout = 90 * time.Second
)

// query is a request for data. It keeps track of how fresh the data is that goes into the answer.
type query struct {
	url.Values
	ctx       context.Context
	freshness []freshness
}

// read returns a source's value for the answer to a query.
func read[T any](q *query, s *source[T]) (T, error) { return readWithin(q, s, longWait) }

func readWithin[T any](q *query, s *source[T], limit time.Duration) (T, error) {
	value, fresh, err := s.getWithin(q.ctx, limit)
	if err == nil {
		q.freshness = append(q.freshness, fresh)
	}
	return value, err
}

// runQuery calls answer, and describes the oldest part of its result in the response's headers. The headers hold
// durations and not times, because the browser may run on another machine.
func runQuery[Result any](w http.ResponseWriter, r *http.Request, answer func(*query) (Result, error)) (Result, error) {
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()

	start := wallClock()
	q := &query{Values: r.URL.Query(), ctx: ctx}
	result, err := answer(q)

	now := wallClock()
	_, stale := followPace(now.Sub(start))
	age, freshFor := now.Sub(start), start.Add(stale).Sub(now)
	var problem error
	for _, part := range q.freshness {
		age = max(age, now.Sub(part.readAt))
		freshFor = min(freshFor, part.staleAt.Sub(now))
		problem = cmp.Or(problem, part.problem)
	}

	w.Header().Set("Muster-Age-Ms", strconv.FormatInt(age.Milliseconds(), 10))
	w.Header().Set("Muster-Fresh-For-Ms", strconv.FormatInt(freshFor.Milliseconds(), 10))
	if problem != nil {
		w.Header().Set("Muster-Problem", url.PathEscape(problem.Error()))
	}
	return result, err
}

// handleQuery returns a handler that sends the answer to a query as JSON.
func handleQuery[Response any](answer func(*query) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		response, err := runQuery(w, r, answer)
		writeResult(w, response, err)
	}
}

// handleAction returns a handler that passes the request's JSON body to act, and sends the result as JSON.
func handleAction[Request, Response any](act func(context.Context, Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			writeError(w, api.Errorf(api.CodeInvalid, "cannot read the request: %v", err))
			return
		}

		// Closing the tab must not stop a confirmed action halfway.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), actionTimeout)
		defer cancel()
		response, err := act(ctx, request)
		writeResult(w, response, err)
	}
}

func writeResult[Response any](w http.ResponseWriter, response Response, err error) {
	if err != nil {
		writeError(w, err)
		return
	}
	writeJSON(w, http.StatusOK, response)
}

func writeError(w http.ResponseWriter, err error) {
	body := publicError(err)
	writeJSON(w, body.Code.HTTPStatus(), body)
}

// publicError returns an error with its code and hint. An error without a code means that the server did not answer.
func publicError(err error) *api.Error {
	public := &api.Error{Code: api.CodeUnavailable, Message: err.Error()}
	if apiErr, ok := errors.AsType[*api.Error](err); ok {
		public.Code = apiErr.Code
		public.Hint = apiErr.Hint
	}
	return public
}

func writeJSON[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // This fails only if the browser has disconnected.
}
