package agent

import (
	"context"
	"errors"
	"log/slog"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// followUpError is the failure of a step that comes after the certificates are written: a hook, or the secrets. A
// running agent retries such a step, and goes on renewing in the meantime.
//
// It has no Unwrap method, so that the error code of its cause never makes the agent exit.
type followUpError struct {
	what string
	err  error
}

func (e *followUpError) Error() string {
	return "the files are in place, but " + e.what + ": " + e.err.Error()
}

func isFollowUpError(err error) bool {
	_, ok := errors.AsType[*followUpError](err)
	return ok
}

// hookRunner runs the [Hooks]. The state records which hooks are due, so a restart of the agent loses none.
type hookRunner struct {
	hooks Hooks
	log   *slog.Logger
	state *savedState
	conn  *connection
}

// runDue runs each hook that has not succeeded since the files last changed.
func (r *hookRunner) runDue(ctx context.Context) error {
	if r.hooks.OnChange != nil && len(r.state.Unannounced) > 0 {
		if err := r.runOnChange(ctx); err != nil {
			return err
		}
	}
	if r.hooks.Restart != nil && r.state.RestartDue {
		return r.restartKubelet(ctx)
	}
	return nil
}

func (r *hookRunner) runOnChange(ctx context.Context) error {
	if err := r.hooks.OnChange(ctx, r.state.Unannounced); err != nil {
		return &followUpError{what: "--on-change failed", err: err}
	}

	next := r.state.draft()
	next.Unannounced = nil
	recordKeypairsInUse(next)
	return r.state.commit(next)
}

// restartKubelet asks the server for permission first, so that a change does not restart all nodes at the same time.
func (r *hookRunner) restartKubelet(ctx context.Context) error {
	const failure = "the kubelet is not restarted"
	if err := r.conn.server.Turn(ctx, api.TurnRequest{}); err != nil {
		return &followUpError{what: failure, err: err}
	}
	if err := r.hooks.Restart(ctx, r.state.Plan.Node.Output); err != nil {
		return &followUpError{what: failure, err: err}
	}
	r.log.Info("restarted the kubelet")

	// If this call fails, the permission expires by itself.
	_ = r.conn.server.Turn(ctx, api.TurnRequest{Done: true})

	next := r.state.draft()
	next.RestartDue = false
	recordKeypairsInUse(next)
	return r.state.commit(next)
}

// recordKeypairsInUse records which CA keypairs the machine's programs trust, and which keypairs signed the
// certificates that they use. The next sync reports both, and a CA rotation waits for that report. While a hook is due,
// the programs may still be using the old files, so the record stays as it is.
func recordKeypairsInUse(s *state.State) {
	if s.HooksDue() {
		return
	}

	s.Trusted = nil
	for _, trust := range s.Trust {
		certs, _ := pki.ParseCerts(trust.Bundle) // The bundle was checked when it arrived.
		for _, cert := range certs {
			s.Trusted = append(s.Trusted, pki.KeypairID(cert))
		}
	}

	s.InUse = nil
	for _, held := range s.Held {
		s.InUse = sortedUnion(s.InUse, []string{held.Certificate.Keypair})
	}
}
