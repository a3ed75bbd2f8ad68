package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"

	"github.com/muster-k8s/muster/api"
)

const maxRequestBytes = 4 << 10

// handleQuery returns a handler that passes the URL's query to read, and sends the result as JSON.
func handleQuery[Response any](read func(context.Context, url.Values) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		response, err := read(r.Context(), r.URL.Query())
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

		response, err := act(r.Context(), request)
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

// writeError sends an error with its code and hint. An error without a code means that the server did not answer.
func writeError(w http.ResponseWriter, err error) {
	body := api.Error{Code: api.CodeUnavailable, Message: err.Error()}
	if apiErr, ok := errors.AsType[*api.Error](err); ok {
		body.Code = apiErr.Code
		body.Hint = apiErr.Hint
	}
	writeJSON(w, body.Code.HTTPStatus(), body)
}

func writeJSON[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // This fails only if the browser has disconnected.
}
