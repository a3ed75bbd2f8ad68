package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
)

// restartDeadline returns when a kubelet that still serves this certificate is restarted without a turn: after 85% of
// the certificate's lifetime. The certificate is renewed by 60%.
func restartDeadline(cert api.Certificate) time.Time {
	return cert.IssuedAt.Add(cert.NotAfter.Sub(cert.IssuedAt) / 100 * 85)
}

// kubeletManager restarts the kubelet when a file changes that the kubelet reads only at startup. It asks the server
// for a turn first, so that a change does not restart all nodes at the same time. kubelet_trial.go handles a change of
// the configuration, and this file handles the other files.
type kubeletManager struct {
	// restart is [Hooks.Restart]. If it is nil, the manager does nothing.
	restart func(context.Context, api.Output) error
	// local may be nil.
	local Kubelet

	log    *slog.Logger
	state  *savedState
	conn   *connection
	clock  *serverClock
	files  *fileWriter
	health *healthReporter

	// rolledBackAt is when this run of the agent last rolled a configuration back.
	rolledBackAt time.Time
}

// runDue does the restarts that are due. A rollout that is paused or stopped does not hold back the other restarts.
func (k *kubeletManager) runDue(ctx context.Context) error {
	if k.restart == nil {
		return nil
	}
	if err := k.finishInterruptedTrial(ctx); err != nil {
		return err
	}

	// A new turn must not begin before the server knows how the last one ended.
	configErr := k.sendResult(ctx)
	if configErr == nil {
		configErr = cmp.Or(k.updateConfig(ctx), k.sendResult(ctx))
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	switch {
	case k.state.RestartDue:
		return cmp.Or(k.restartForNewFiles(ctx), configErr)
	case k.state.Kubelet.ServingCertDue:
		return cmp.Or(k.restartForServingCert(ctx), configErr)
	}
	return configErr
}

// sendResult tells the server how the last trial ended, if the server does not know yet.
func (k *kubeletManager) sendResult(ctx context.Context) error {
	result := k.state.Kubelet.Result
	if result == nil {
		return nil
	}
	if err := k.conn.server.Turn(ctx, *result); err != nil {
		return &followUpError{what: "the server does not know the result of the kubelet's restart", err: err}
	}

	next := k.state.draft()
	next.Kubelet.Result = nil
	return k.state.commit(next)
}

// restartForNewFiles restarts the kubelet for a new CA bundle or kubeconfig. If the kubelet does not come back, the
// agent keeps its turn, so that the change breaks only a few nodes.
func (k *kubeletManager) restartForNewFiles(ctx context.Context) error {
	const failure = "the kubelet is not restarted"
	if err := k.conn.server.Turn(ctx, api.TurnRequest{}); err != nil && !k.servingCertIsOverdue() {
		return turnError(failure, err)
	}
	if err := k.restart(ctx, k.state.Plan.Node.Output); err != nil {
		return &followUpError{what: failure, err: err}
	}
	k.log.Info("restarted the kubelet")

	k.endTurn(ctx)
	return k.commitRestart(k.state.draft())
}

// restartForServingCert restarts a kubelet that would otherwise go on serving its old certificate.
func (k *kubeletManager) restartForServingCert(ctx context.Context) error {
	// A kubelet that is not running reads the new certificate whenever it starts.
	if k.local == nil || k.local.ReloadsServingCertificate(ctx) || k.status(ctx).Service != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		next := k.state.draft()
		next.Kubelet.ServingCertDue = false
		recordKeypairsInUse(next)
		return k.state.commit(next)
	}

	const failure = "the kubelet still serves its previous certificate"
	if err := k.conn.server.Turn(ctx, api.TurnRequest{}); err != nil && !k.servingCertIsOverdue() {
		return turnError(failure, err)
	}
	err := k.restart(ctx, api.OutputKubelet)
	k.endTurn(ctx)
	if err != nil {
		return &followUpError{what: failure, err: err}
	}
	k.log.Info("restarted the kubelet, so that it serves its new certificate")
	return k.commitRestart(k.state.draft())
}

// restartIfOverdue keeps the kubelet's serving certificate valid while the agent cannot sync.
func (k *kubeletManager) restartIfOverdue(ctx context.Context) {
	if k.restart == nil || !k.servingCertIsOverdue() {
		return
	}
	if err := k.restartForServingCert(ctx); err != nil && ctx.Err() == nil {
		k.log.Warn("cannot restart the kubelet", "reason", err)
	}
}

func (k *kubeletManager) servingCertIsOverdue() bool {
	return k.state.Kubelet.ServingCertDue && k.clock.now().After(k.state.Kubelet.RestartBy)
}

// endTurn gives the permission to restart back. If the call fails, the permission expires by itself.
func (k *kubeletManager) endTurn(ctx context.Context) {
	_ = k.conn.server.Turn(ctx, api.TurnRequest{Done: true})
}

// commitRestart saves a state in which the kubelet has loaded all files.
func (k *kubeletManager) commitRestart(next *state.State) error {
	next.RestartDue = false
	next.Kubelet.ServingCertDue = false
	recordKeypairsInUse(next)
	return k.state.commit(next)
}

// turnError describes a request for a turn that the server has not granted.
func turnError(what string, err error) error {
	refusal, isRefusal := errors.AsType[*api.Error](err)
	if !isRefusal || refusal.Code != api.CodeRateLimited {
		return &followUpError{what: what, err: err}
	}
	return &followUpError{what: what, err: err, routine: true, retryAfter: time.Duration(refusal.RetryAfter)}
}
