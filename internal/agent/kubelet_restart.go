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

// maxServingCertWait is the part of a new serving certificate's lifetime for which the agent waits for a turn. It then
// restarts the kubelet anyway. The previous certificate was renewed with at least 40% of its lifetime left.
const maxServingCertWait = 0.25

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

	// hasRolledBack is set once this run of the agent has rolled a configuration back.
	hasRolledBack bool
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
	if k.local == nil || k.local.ReloadsServingCertificate(ctx) {
		return k.commitRestart(k.state.draft())
	}

	if err := k.conn.server.Turn(ctx, api.TurnRequest{}); err != nil && !k.servingCertIsOverdue() {
		return turnError("the kubelet still serves its previous certificate", err)
	}
	defer k.endTurn(ctx)

	// A failure is not retried. A kubelet that is down reads the new certificate whenever it starts.
	err := k.restart(ctx, api.OutputKubelet)
	switch {
	case err == nil:
		k.log.Info("restarted the kubelet, so that it serves its new certificate")
	case k.status(ctx).Service != nil && ctx.Err() == nil:
		k.log.Warn("the kubelet did not start with its new certificate", "reason", err)
	default:
		return &followUpError{what: "the kubelet still serves its previous certificate", err: err}
	}
	return k.commitRestart(k.state.draft())
}

func (k *kubeletManager) servingCertIsOverdue() bool {
	held, isHeld := k.state.Holding(api.ProfileKubeletServer)
	if !isHeld || !k.state.Kubelet.ServingCertDue {
		return false
	}
	cert := held.Certificate
	limit := time.Duration(float64(cert.NotAfter.Sub(cert.IssuedAt)) * maxServingCertWait)
	return k.clock.now().Sub(cert.IssuedAt) > limit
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
