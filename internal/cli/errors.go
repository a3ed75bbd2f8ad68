package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// The exit statuses. Scripts depend on them.
const (
	exitFailed  = 1 // any failure that has no status of its own
	exitUsage   = 2 // a flag, an argument or an input file is wrong
	exitRefused = 3 // the request was understood and refused, so repeating it will not help
	exitTimeout = 4 // a wait reached its deadline
)

// usageError returns an error about the user's input, which makes the command exit with exitUsage.
func usageError(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}

// retryableError makes the command exit with exitFailed, whatever the code of the error that it wraps.
type retryableError struct{ error }

func (e retryableError) Unwrap() error { return e.error }

func exitStatus(err error) int {
	if _, ok := errors.AsType[retryableError](err); ok {
		return exitFailed
	}
	if _, ok := errors.AsType[*backoff.TimeoutError](err); ok {
		return exitTimeout
	}

	code := api.CodeOf(err)
	switch {
	case code == "" || code == api.CodeNotFound || code.Temporary():
		return exitFailed
	case code == api.CodeInvalid || code == api.CodeTooLarge:
		return exitUsage
	default:
		return exitRefused
	}
}

// isPermanent reports whether err has an error code, and the code says that a retry would fail in the same way.
func isPermanent(err error) bool {
	code := api.CodeOf(err)
	return code != "" && !code.Temporary()
}

// printError prints an error and its hint, without secrets or control characters.
func printError(w io.Writer, err error) {
	message := strings.TrimSpace(display.Redact(err.Error()))
	prefix := "muster: "
	for line := range strings.SplitSeq(message, "\n") {
		fmt.Fprintln(w, prefix+display.Printable(strings.ReplaceAll(line, "\t", "  ")))
		prefix = "  "
	}

	// After a timeout, the useful hint is the hint of the error that the command was waiting on.
	if timeout, ok := errors.AsType[*backoff.TimeoutError](err); ok {
		err = timeout.Waiting
	}
	if apiErr, ok := errors.AsType[*api.Error](err); ok && apiErr.Hint != "" {
		fmt.Fprintln(w, "hint:", display.Printable(display.Redact(apiErr.Hint)))
	}
}
