package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/backoff"
)

const (
	pollInterval = time.Second
	// minRollbackWait is the least time that the API server gets to return after a rollback.
	minRollbackWait = time.Minute

	logsHint = "read the API server's log in /var/log/pods/kube-system_kube-apiserver-*, and `journalctl -u kubelet`"
)

// Progress receives a sentence for the user before each step that takes time.
type Progress func(format string, args ...any)

// Apply carries out the plan, and returns nil once this machine's API server has been seen to ask muster. If a step
// fails, the timeout passes or ctx ends, it rolls back, and its error says what state the machine is in.
func (p *Plan) Apply(ctx context.Context, timeout time.Duration, progress Progress) error {
	if err := p.journal.checkUnchanged(); err != nil {
		return err
	}

	err := p.change(ctx, timeout, progress)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = errors.New("the command was interrupted")
	}
	if !p.Changed() {
		return withOutcome(err, "Nothing was changed.")
	}

	progress("Rolling back, because: %v", err)
	return withOutcome(err, p.rollBack(context.WithoutCancel(ctx), max(timeout, minRollbackWait), progress))
}

// change takes the steps that the package comment lists.
func (p *Plan) change(ctx context.Context, timeout time.Duration, progress Progress) error {
	if p.Changed() {
		if err := p.journal.save(p.options.path(journalPath)); err != nil {
			return err
		}
	}

	host, _ := os.Hostname() // The host name is optional.
	if _, err := p.options.Muster.AllowWebhook(ctx, api.WebhookRequest{Key: p.key.id, Host: host}); err != nil {
		return err
	}
	if err := p.journal.write(); err != nil {
		return err
	}

	if p.Restart {
		progress("Waiting up to %s for the kubelet to restart the API server.", timeout)
	} else {
		progress("Checking that the API server asks muster.")
	}
	if err := poll(ctx, timeout, p.checkInForce); err != nil {
		return err
	}

	// The journal goes first. Once the ConfigMap names the files, a later run must not remove them in a rollback.
	if _, err := atomicfile.Remove(p.options.path(journalPath)); err != nil {
		return err
	}
	if err := p.configMap.update(ctx); err != nil {
		return err
	}
	p.recordConfigMapUpdate()
	p.awaitRootsRecorded(ctx, progress)
	return nil
}

// checkInForce fails unless the API server runs with the new configuration. The old process keeps answering for a
// while after the manifest changes, and may already ask muster with an old key. So both checks are needed.
func (p *Plan) checkInForce(ctx context.Context) error {
	if err := p.apiServer.checkReplaced(ctx, p.journal.OldProcess); err != nil {
		return err
	}

	err := p.apiServer.checkAsksMuster(ctx)
	if errors.Is(err, errNotAsking) {
		return api.Errorf(api.CodeUnavailable, "%v", err).
			WithHint("check that %s is the muster server's --webhook-listen address, or pass --address", p.Webhook)
	}
	return err
}

// recordConfigMapUpdate adds the ConfigMap to the summary, if it could not be read when the plan was made.
func (p *Plan) recordConfigMapUpdate() {
	if p.Changes[len(p.Changes)-1].Target != ConfigMapName {
		p.Changes = append(p.Changes, describeUpdate(ConfigMapName, p.configMap.sent))
	}
}

// rollBack undoes the change, and returns sentences that describe the resulting state.
func (p *Plan) rollBack(ctx context.Context, timeout time.Duration, progress Progress) string {
	// The ConfigMap must not name files that are gone. It was only written if the API server had returned.
	if err := poll(ctx, timeout, p.configMap.revert); err != nil {
		return fmt.Sprintf("The rollback failed: %v\nThe API server keeps its new configuration. "+
			"Run the command again to finish the change.", err)
	}

	// A process that started with the new manifest must end. The old process may stay, if it was never stopped.
	mustEnd, _ := p.apiServer.process(ctx) // If no process answers, any process that starts later will do.
	if !p.Restart || mustEnd == p.journal.OldProcess {
		mustEnd = ""
	}

	if err := p.journal.restore(); err != nil {
		return fmt.Sprintf("The rollback failed: %v\nCheck %s, and run the command again.",
			err, p.journal.manifest().Path)
	}
	if _, err := atomicfile.Remove(p.options.path(journalPath)); err != nil {
		progress("warning: %v", err)
	}

	progress("The original files are back. Waiting up to %s for the API server.", timeout)
	err := poll(ctx, timeout, func(ctx context.Context) error { return p.apiServer.checkReplaced(ctx, mustEnd) })

	// If the kubelet was still starting the changed pod, it has created the directory again, for the pod's volume.
	p.journal.removeNewDir()

	// The key stays if a process that uses it may still be running.
	if err == nil || mustEnd == "" {
		if err := p.deleteNewKey(ctx); err != nil {
			progress("warning: cannot delete the unused webhook key %s: %v", p.Key(), err)
		}
	}

	if err != nil {
		return fmt.Sprintf("The change was rolled back, and the machine is as it was. "+
			"However, the API server has not returned with its original configuration: %v", err)
	}
	return "The change was rolled back. The machine is as it was, and the API server is ready."
}

func (p *Plan) deleteNewKey(ctx context.Context) error {
	if !p.keyIsNew {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := p.options.Muster.DeleteWebhookKey(ctx, api.WebhookKeyDeletion{Name: string(p.key.id), Force: true})
	if api.CodeOf(err) == api.CodeNotFound {
		return nil
	}
	return err
}

// withOutcome adds the state of the machine to an error. A timeout also gets a hint, if it has none.
func withOutcome(err error, outcome string) error {
	timeout, isTimeout := errors.AsType[*backoff.TimeoutError](err)
	if isTimeout && api.CodeOf(timeout.Waiting) == "" {
		timeout.Waiting = api.Errorf(api.CodeUnavailable, "%v", timeout.Waiting).WithHint(logsHint)
	}
	return fmt.Errorf("%w\n%s", err, outcome)
}

// poll calls check until it succeeds. After the timeout, it returns a [backoff.TimeoutError] with the last failure.
func poll(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var failure error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		// A check that the deadline has cut short says less than the previous one.
		if ctx.Err() == nil || failure == nil {
			failure = err
		}

		select {
		case <-ctx.Done():
			return &backoff.TimeoutError{After: timeout, Waiting: failure}
		case <-time.After(pollInterval):
		}
	}
}
