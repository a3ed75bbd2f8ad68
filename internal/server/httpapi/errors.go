package httpapi

import (
	"context"
	"errors"
	"log/slog"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// publicError returns what the caller may know about an error.
func publicError(err error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	}
	if _, forged := errors.AsType[*evidence.ForgedError](err); forged {
		return api.Errorf(api.CodeNotGenuine, "the server refused the evidence: its token or signature is not genuine")
	}
	if errors.Is(err, ledger.ErrStore) {
		return api.Errorf(api.CodeUnavailable, "the server cannot use its store")
	}
	return api.Errorf(api.CodeInternal, "the server failed")
}

// Explain logs an error, and returns what the caller may know about it. If the details are hidden from the caller, the
// result has a reference with which an administrator finds them in the log.
func Explain(log *slog.Logger, route, from string, err error) *api.Error {
	log = log.With("route", route, "from", from)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		logRefusal(log, refusal)
		return refusal
	}

	public := publicError(err)
	public.Reference = names.Random()
	if public.Code == api.CodeNotGenuine {
		log.Warn("refused", "code", public.Code, "reference", public.Reference, "reason", err)
	} else {
		log.Error("failed", "reference", public.Reference, "error", err)
	}
	return public.WithHint("an administrator finds the details in the server's log, under that reference")
}

func logRefusal(log *slog.Logger, refusal *api.Error) {
	if refusal.Private != "" {
		log = log.With("detail", refusal.Private)
	}

	switch {
	case refusal.Code == api.CodePending:
		log.Debug("pending", "reason", refusal.Message)
	case refusal.Code.Temporary():
		log.Warn("cannot answer now", "reason", refusal.Message)
	default:
		log.Info("refused", "code", refusal.Code, "reason", refusal.Message)
	}
}

const (
	logLinesPerSecond = 100
	logLinesBurst     = 10_000
)

// logRate limits how many lines callers other than administrators can cause in the log. Refusals and the server's own
// faults have separate limits, so that a flood of refusals cannot hide a fault.
type logRate struct {
	refusals, faults *rate.Limiter
	// retryLater paces the errors that tell a caller when to try again, which many callers get at once.
	retryLater rate.Sometimes
}

func newLogRate() *logRate {
	return &logRate{
		refusals:   rate.NewLimiter(logLinesPerSecond, logLinesBurst),
		faults:     rate.NewLimiter(logLinesPerSecond, logLinesBurst),
		retryLater: rate.Sometimes{Interval: warnEvery},
	}
}

// allows reports whether the error may be logged.
func (l *logRate) allows(err error) bool {
	public := publicError(err)
	switch {
	case errors.Is(err, context.Canceled): // the caller has disconnected
		return false
	case public.Code == api.CodePending: // it is logged only at the debug level
		return true
	case public.RetryAfter > 0:
		allowed := false
		l.retryLater.Do(func() { allowed = true })
		return allowed
	case api.CodeOf(err) == "" && public.Code.Temporary():
		return l.faults.Allow()
	}
	return l.refusals.Allow()
}
