package etcdrecord

import (
	"cmp"
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/datastore"
)

// defaultPoll is the interval at which k3s polls for the same lock.
const defaultPoll = time.Second

// Record gives access to the encrypted copy of a layout's files in etcd.
type Record struct {
	// KV is the connection to etcd. It must come from [datastore.Config.Dial].
	KV clientv3.KV
	// Layout says which files the record holds, and decides its format.
	Layout controlplane.Layout
	// Timeout limits each operation. With zero, there is no limit.
	Timeout time.Duration
	// Poll is the time between attempts while an operation waits. The default is one second.
	Poll time.Duration
	// Note receives warnings, and messages that say what an operation is waiting for.
	Note func(format string, args ...any)
}

func (r Record) format() format { return formatOf(r.Layout) }

// A step gets a fresh listing and makes at most one write. It returns nil when the operation is complete,
// [errListAgain] to have the next step run at once, and a temporary error to have the next step run after a pause.
type step func(ctx context.Context, entries listing) error

// runSteps repeats a step until it succeeds, fails with a permanent error, or runs out of time.
func (r Record) runSteps(parent context.Context, step step) error {
	ctx := parent
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(parent, r.Timeout)
		defer cancel()
	}

	var waitingFor error
	for {
		err := r.runStep(ctx, step)
		listAgain := errors.Is(err, errListAgain)
		switch {
		case !listAgain && !api.CodeOf(err).Temporary():
			return err
		case parent.Err() != nil:
			return parent.Err()
		case ctx.Err() != nil:
			// The deadline may have interrupted the last step, so the error of an earlier step explains more.
			return &backoff.TimeoutError{After: r.Timeout, Waiting: cmp.Or(waitingFor, err)}
		case listAgain:
			continue
		}

		if waitingFor == nil || waitingFor.Error() != err.Error() {
			r.Note("waiting: %v", err)
		}
		waitingFor = err

		select {
		case <-time.After(cmp.Or(r.Poll, defaultPoll)):
		case <-ctx.Done():
		}
	}
}

// runStep runs a step on a new listing, and turns an outage of etcd into a temporary error.
func (r Record) runStep(ctx context.Context, step step) error {
	entries, err := r.list(ctx)
	if err == nil {
		err = step(ctx, entries)
	}

	if errors.Is(err, datastore.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) {
		return api.Errorf(api.CodeUnavailable, "%v", err).
			WithHint("check --datastore and its certificates, that etcd has a leader, " +
				"and that the etcd member is not a learner")
	}
	return err
}

func (r Record) warnOfOtherRecords(entries listing) {
	if others := len(entries.records()) - 1; others > 0 {
		const warning = "warning: using the record that the token opens; the datastore has %s under %s, " +
			"so other servers may have different CAs"
		r.Note(warning, display.Count(others, "other record"), r.format().prefix())
	}
}

func (r Record) warnIfShort(token Token) {
	if len(token.passphrase) < minSafeTokenLength {
		r.Note("warning: the token is short, " +
			"and it is all that protects the CA keys from anyone who can read the datastore")
	}
}

func invalid(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}
