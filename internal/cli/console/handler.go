package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"

	"github.com/muster-k8s/muster/api"
)

const maxRequest = 4 << 10

// answer makes a handler of a function that reads.
func answer[Response any](read func(context.Context, url.Values) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		response, err := read(r.Context(), r.URL.Query())
		reply(w, response, err)
	}
}

// accept makes a handler of a function that acts.
func accept[Request, Response any](act func(context.Context, Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			fail(w, api.Errorf(api.CodeInvalid, "cannot read the request: %v", err))
			return
		}
		response, err := act(r.Context(), request)
		reply(w, response, err)
	}
}

func reply[Response any](w http.ResponseWriter, response Response, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	send(w, http.StatusOK, response)
}

// fail passes on the server's own words, if it had any.
func fail(w http.ResponseWriter, err error) {
	shown := api.Error{Code: api.CodeUnavailable, Message: err.Error()}
	if e, ok := errors.AsType[*api.Error](err); ok {
		shown.Code, shown.Hint = e.Code, e.Hint
	}
	send(w, shown.Code.HTTPStatus(), shown)
}

func send[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the browser has gone
}
