package vaultclient

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/muster-k8s/muster/api"
)

// These values of [Error.Status] describe failures in which Vault did not refuse the call.
const (
	// StatusNoAnswer means that Vault did not answer.
	StatusNoAnswer = 0
	// StatusMalformed means that Vault answered with JSON that does not parse.
	StatusMalformed = http.StatusOK
)

// Error describes a call to Vault that failed.
type Error struct {
	// Status is the HTTP status of Vault's answer, or [StatusNoAnswer] or [StatusMalformed].
	Status int
	// Path is the path in Vault that was called.
	Path string
	// Reason says what went wrong.
	Reason string
}

// Error returns the path and the start of the reason.
func (e *Error) Error() string { return fmt.Sprintf("Vault failed at %s: %.300s", e.Path, e.Reason) }

// Unwrap gives the error the code [api.CodeUnavailable]. Callers therefore treat every failure of Vault as temporary.
func (e *Error) Unwrap() error { return api.Errorf(api.CodeUnavailable, "%s", e.Error()) }

// HasStatus reports whether err is an [*Error] with the given status.
func HasStatus(err error, status int) bool {
	vaultErr, ok := errors.AsType[*Error](err)
	return ok && vaultErr.Status == status
}

// wrapError turns an error of Vault's library into an [*Error]. It returns nil for nil.
func wrapError(path string, err error) error {
	if err == nil {
		return nil
	}
	refusal, ok := errors.AsType[*vaultapi.ResponseError](err)
	if !ok {
		return &Error{Status: StatusNoAnswer, Path: path, Reason: err.Error()}
	}

	// Vault's messages can have several lines, and the reason must fit on one.
	words := strings.Fields(strings.Join(refusal.Errors, "; "))
	reason := fmt.Sprintf("status %d: %s", refusal.StatusCode, strings.Join(words, " "))
	return &Error{Status: refusal.StatusCode, Path: path, Reason: reason}
}
