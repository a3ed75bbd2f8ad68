package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/backoff"
)

// maxBootDelay is how long an installed agent delays the start of a kubelet whose certificate has expired.
const maxBootDelay = time.Minute

var errTimeout = errors.New("the timeout passed")

// MembershipHasEnded reports whether an error is a refusal which means that the member will never be served again.
func MembershipHasEnded(err error) bool {
	codes := []api.Code{api.CodeRevoked, api.CodeDenied, api.CodeReplaced, api.CodeReleased}
	return slices.Contains(codes, api.CodeOf(err))
}

// Result describes what an agent had done when it ended.
type Result struct {
	Member api.Identity `json:"member"`
	// Changed reports whether any file changed, and Files lists the files that did.
	Changed bool     `json:"changed"`
	Files   []string `json:"files"`
	// SecretsDelayed says why the secrets could not be updated. The secrets of an earlier run, if any, are still there.
	SecretsDelayed string `json:"secretsDelayed,omitempty"`
	// Unwritten says which optional files could not be written. It is nil if all were written.
	Unwritten error `json:"-"`
}

// Run runs an agent until ctx ends or the server refuses the agent permanently. With [Config.Once], it also returns as
// soon as the output is up to date.
func Run(ctx context.Context, config Config) (Result, error) {
	current, conn, err := start(ctx, config)
	if err != nil {
		return Result{}, err
	}

	a := newAgent(config, current, conn)
	a.state.publish()
	if config.Events.Stopped != nil {
		defer config.Events.Stopped()
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if config.Timeout > 0 {
		timer := time.AfterFunc(config.Timeout, func() { cancel(errTimeout) })
		defer timer.Stop()
		// For a service, the timeout limits only the wait until the agent is ready.
		if !config.Once {
			a.progress.readyDeadline = timer
		}
	}
	defer config.Events.Waiting("")
	defer a.links.closeAll()

	err = a.loop(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errTimeout) {
		err = a.timeoutError()
	}
	return a.result(), err
}

// agent runs the loop. It decides the order of the steps, and leaves each step to one of its parts.
type agent struct {
	config Config

	state      *savedState
	conn       *connection
	progress   *progress
	files      *fileWriter
	links      *linkSet
	renewals   *renewalPolicy
	joiner     *joiner
	rotator    *keyRotator
	secrets    *secretReceiver
	bundle     *bundleInstaller
	syncer     *syncer
	health     *healthReporter
	hooks      *hookRunner
	scheduler  *scheduler
	background *backgroundRunner
}

// newAgent connects the parts. Each part depends only on parts that are created before it.
func newAgent(config Config, current *state.State, conn *connection) *agent {
	a := &agent{config: config, conn: conn}
	a.state = newSavedState(current, config.Store, config.Events.Saved)
	a.progress = newProgress(config.Events, config.Log)
	a.files = &fileWriter{output: config.Output, hooks: config.Hooks, progress: a.progress}
	a.links = newLinkSet(config, a.state, conn)

	clock := &serverClock{local: config.Machine.Now, state: a.state, progress: a.progress}
	a.renewals = &renewalPolicy{once: config.Once, state: a.state, clock: clock, files: a.files}

	a.joiner = &joiner{
		config:   config.Join,
		log:      config.Log,
		state:    a.state,
		conn:     conn,
		clock:    clock,
		links:    a.links,
		progress: a.progress,
	}
	a.rotator = &keyRotator{
		keys:    config.Keys,
		sources: config.Join.Sources,
		log:     config.Log,
		state:   a.state,
		conn:    conn,
		links:   a.links,
	}
	a.secrets = &secretReceiver{sources: config.Join.Sources, state: a.state, files: a.files, links: a.links}
	a.bundle = &bundleInstaller{
		dir:    config.Machine.ControlPlaneDir,
		log:    config.Log,
		state:  a.state,
		conn:   conn,
		files:  a.files,
		joiner: a.joiner,
	}
	a.health = &healthReporter{config: config, state: a.state, conn: conn, files: a.files, rotator: a.rotator}
	if config.Machine.Kubelet != nil {
		a.health.checks = time.Tick(kubeletCheckInterval)
	}
	a.syncer = &syncer{
		config:   config,
		state:    a.state,
		conn:     conn,
		clock:    clock,
		progress: a.progress,
		files:    a.files,
		links:    a.links,
		renewals: a.renewals,
		joiner:   a.joiner,
		rotator:  a.rotator,
		secrets:  a.secrets,
		bundle:   a.bundle,
		health:   a.health,
	}

	a.scheduler = &scheduler{
		state:    a.state,
		clock:    clock,
		files:    a.files,
		links:    a.links,
		renewals: a.renewals,
		bundle:   a.bundle,
		syncer:   a.syncer,
		health:   a.health,
	}
	a.background = &backgroundRunner{
		once:      config.Once,
		log:       config.Log,
		links:     a.links,
		syncer:    a.syncer,
		health:    a.health,
		scheduler: a.scheduler,
	}

	kubelet := &kubeletManager{
		restart:    config.Hooks.Restart,
		local:      config.Machine.Kubelet,
		log:        config.Log,
		state:      a.state,
		conn:       conn,
		clock:      clock,
		files:      a.files,
		health:     a.health,
		background: a.background,
	}
	a.hooks = &hookRunner{
		onChange:   config.Hooks.OnChange,
		state:      a.state,
		kubelet:    kubelet,
		health:     a.health,
		files:      a.files,
		background: a.background,
	}
	return a
}

func (a *agent) loop(ctx context.Context) error {
	once := a.config.Once
	if !once {
		a.listen()
		a.resume(ctx)
	}

	started := time.Now()
	for {
		err := a.pass(ctx)

		var pause time.Duration
		switch {
		case err == nil && once:
			return nil
		case err == nil:
			pause = a.scheduler.pauseAfterSuccess()
			a.progress.stopWaiting()
		case ctx.Err() != nil:
			return ctx.Err()
		case a.isFatal(err):
			return err
		default:
			pause = a.scheduler.pauseAfterFailure(err)
			a.progress.waitFor(err, levelOfWait(err), slog.Duration("retry", pause.Round(100*time.Millisecond)))
		}

		// The kubelet that waits for this agent may be the one that runs the API server, and renewal may need the API
		// server. To avoid that deadlock, let the kubelet start after a while even with an expired certificate.
		kubeletWaits := !once && a.config.Hooks.Restart != nil
		if kubeletWaits && len(a.state.Held) > 0 && time.Since(started) >= maxBootDelay {
			a.signalReady()
		}

		// Even with Once, a member that waits for approval holds a link, so that it is notified of the approval at
		// once.
		if a.state.Joined() && (!once || api.CodeOf(err) == api.CodePending) {
			a.links.maintain(ctx)
		}

		if err := a.scheduler.wait(ctx, pause); err != nil {
			return err
		}
	}
}

// pass does everything that is due: it joins if necessary, syncs, and runs the hooks.
func (a *agent) pass(ctx context.Context) error {
	defer a.conn.closeIdle()
	defer a.health.send(ctx)

	a.listen()
	a.background.syncErr = nil
	if err := a.syncer.converge(ctx); err != nil {
		if !a.isFatal(err) {
			a.hooks.kubelet.restartIfOverdue(ctx)
		}
		return err
	}

	// Each of these steps runs even if an earlier one has failed. The first error is reported.
	tunnelErr := a.applyPlanToTunnel(ctx)
	vaultErr := a.secrets.readFromVault(ctx, a.background)
	outputErr := a.incompleteOutputError()
	bundleErr := a.installBundle(ctx)
	stepErr := cmp.Or(tunnelErr, vaultErr, outputErr, bundleErr, a.syncer.unsigned.err)

	// Once the machine's programs run, they need the hooks to load renewed certificates, whatever else has failed.
	if stepErr != nil && !a.progress.ready {
		return stepErr
	}

	// A hook may restart a service that waits for this agent, so the agent signals that it is ready first.
	a.signalReady()
	if !a.config.Once {
		a.links.maintain(ctx)
	}
	a.health.send(ctx)

	// A rollout may be paused for days, so a hook that is still due must not hold back the confirmation.
	hookErr := a.hooks.runDue(ctx)
	if err := cmp.Or(a.syncer.confirm(ctx), a.background.syncErr, stepErr, hookErr, a.rotator.problem()); err != nil {
		return err
	}

	if err := a.health.listenErr; err != nil {
		return &followUpError{what: "a port is not open", err: err}
	}

	// With Once, delayed secrets are only a warning in the result. A service tries again for them.
	if err := a.secrets.problem(); err != nil && !a.config.Once {
		return &followUpError{what: "the secrets are delayed", err: err}
	}
	return nil
}

// listen opens the optional local ports that are not open yet.
func (a *agent) listen() {
	var errs []error
	for _, open := range a.config.Network.Listeners {
		if err := open(); err != nil {
			a.progress.warnOnce(err.Error())
			errs = append(errs, err)
		}
	}
	a.health.listenErr = errors.Join(errs...)
}

// installBundle installs the control-plane bundle if it is missing. The request carries a proof of the latest sync, so
// it cannot run in the background. It is abandoned instead when a renewal is due.
func (a *agent) installBundle(ctx context.Context) error {
	ctx, cancel := a.scheduler.untilRenewal(ctx)
	defer cancel()

	err := a.bundle.installIfMissing(ctx)
	a.health.bundleErr = err
	if err == nil || a.config.Once {
		return err
	}

	// Only the text is kept. An error code could make the service exit, and its certificates would then expire.
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Hint != "" {
		err = fmt.Errorf("%w; %s", err, refusal.Hint)
	}
	return errors.New("the control plane's files are not installed: " + err.Error())
}

// levelOfWait returns the level at which to log why a pass has not succeeded. Waiting for an approval or for a turn is
// part of normal operation.
func levelOfWait(err error) slog.Level {
	followUp, isFollowUp := errors.AsType[*followUpError](err)
	if (isFollowUp && followUp.routine) || api.CodeOf(err) == api.CodePending {
		return slog.LevelInfo
	}
	return slog.LevelWarn
}

// isFatal reports whether the agent should exit after a failed pass, because trying again would not help.
func (a *agent) isFatal(err error) bool {
	if isFollowUpError(err) || api.CodeOf(err) == api.CodeBootRefused {
		return a.config.Once
	}
	if !isPermanentRefusal(err) {
		return false
	}

	// The service on a working node keeps trying after most refusals, because an administrator can fix their cause
	// without touching the node.
	if a.progress.ready && !a.config.Once && !a.joiner.forgotten && !a.conn.ticketIsUnchecked {
		return MembershipHasEnded(err)
	}
	return true
}

// isPermanentRefusal reports whether the same request would get the same error again. A refused boot is not
// permanent, because the grant may come to accept it.
func isPermanentRefusal(err error) bool {
	code := api.CodeOf(err)
	return code != "" && !code.Temporary() && code != api.CodeBootRefused
}

// resume signals ready at once if the certificates of the last run are still valid. A node must be able to boot while
// the server is unreachable.
func (a *agent) resume(ctx context.Context) {
	if a.state.SyncedAt.IsZero() || a.state.Member.State == api.StateRevoked {
		return
	}
	if err := a.files.repair(a.state.State); err != nil {
		a.config.Log.Warn("cannot check the files yet", "error", err)
		return
	}
	if err := a.applyPlanToTunnel(ctx); err != nil {
		return // The first pass meets the same error, and reports it.
	}

	if a.renewals.hasUsableCredentials() && a.files.missing == nil && !a.bundle.isMissing() {
		a.signalReady()

		// The restart must come after the signal, because systemd may hold the kubelet back until then.
		if err := a.hooks.kubelet.finishInterruptedTrial(ctx); err != nil {
			a.config.Log.Warn("cannot finish the rollback of the kubelet's configuration yet", "error", err)
		}
	}
}

func (a *agent) signalReady() { a.progress.signalReady(a.state.Member.Name) }

// applyPlanToTunnel makes the tunnel's listeners match the plan. The listeners must be open before the agent signals
// that it is ready.
func (a *agent) applyPlanToTunnel(ctx context.Context) error {
	tunnel := a.config.Network.Tunnel
	if tunnel == nil {
		return nil
	}

	warnings, err := tunnel.Apply(ctx, a.state.Plan, a.state.Reached)
	for _, warning := range warnings {
		a.progress.warnOnce(warning)
	}
	return err
}

// incompleteOutputError says why the node's program cannot start yet, such as k3s without a token. It returns nil if
// nothing is missing.
func (a *agent) incompleteOutputError() error {
	if a.files.missing == nil {
		return nil
	}

	// Only the text is kept. An error code could make the loop exit, and each of these causes can go away.
	causes := errors.Join(a.files.missing, a.syncer.tokenDelayed, a.secrets.delayed)
	return errors.New(causes.Error())
}

func (a *agent) timeoutError() error {
	reason := a.progress.waitingFor
	if reason == nil {
		reason = fmt.Errorf("the muster server at %v has not answered", a.conn.addresses)
	}
	return &backoff.TimeoutError{After: a.config.Timeout, Waiting: reason}
}

func (a *agent) result() Result {
	result := Result{
		Member:  a.state.Member,
		Changed: len(a.files.changed) > 0,
		Files:   append([]string{}, a.files.changed...), // never nil, so that the JSON has a list

		Unwritten: unwrittenError(a.state.Unwritten),
	}
	if err := a.secrets.problem(); err != nil {
		result.SecretsDelayed = err.Error()
	}
	return result
}
