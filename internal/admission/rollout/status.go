package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// auditObject is the rollout's name in the audit log.
const auditObject = "rollout"

// Status describes the rollout.
func (c *Coordinator) Status(ctx context.Context) (*api.Rollout, error) {
	var status *api.Rollout
	revisions := map[string]api.KubeletRevision{} // the current revision of each grant
	config, known := c.clusterConfig()

	err := c.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		status = c.describeState(tx)
		for name, g := range records.Grants.Scan(tx, "") {
			revisions[name] = api.KubeletSettings{Config: config, Patch: g.Document.Spec.Kubelet}.Revision(false)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	complete := c.config.VisitNodes(func(n Node) bool {
		count(status, n, revisions[n.Grant])
		return true
	})
	switch {
	case status.State != api.RolloutComplete:
	case !known || !complete:
		status.State = api.RolloutProgressing
		status.Reason = "the server has not read the cluster and its members yet, so the counts may be wrong"
	case status.Waiting > 0:
		status.State = api.RolloutProgressing
	}
	return status, nil
}

// describeState returns what the store says. The state is complete unless the store gives a reason for another state.
func (c *Coordinator) describeState(tx *ledger.Tx) *api.Rollout {
	state := loadState(tx)
	status := &api.Rollout{State: api.RolloutComplete, Restarting: slices.Sorted(maps.Keys(validPermits(tx)))}

	if failure := c.stoppedBy(tx, state); failure != nil {
		status.State = api.RolloutStopped
		status.FailedMember = failure.Member
		status.Reason = fmt.Sprintf("the change failed on member %s: %s", failure.Member, failure.Reason)
		status.Since = failure.Time
		return status
	}

	if c.isCurrent(tx, state.Canary) {
		status.State = api.RolloutProgressing
		status.Canary = state.Canary.Member
	}
	if pause := state.Pause; pause != nil {
		status.State = api.RolloutPaused
		status.Reason = pause.Actor + " paused it"
		status.Since = pause.Since
	}
	return status
}

func count(status *api.Rollout, n Node, current api.KubeletRevision) {
	if len(n.Health.Problems) > 0 {
		status.Unhealthy++
	}

	kubelet := n.Health.Kubelet
	if kubelet == nil {
		status.Unmanaged++
		return
	}
	if kubelet.OwnConfig {
		current.Config = ""
	}

	switch {
	case api.KubeletRevision(kubelet.Revision) == current:
		status.Updated++
	case n.Online:
		status.Waiting++
	default:
		status.Offline++
	}
}

// Pause keeps every change from reaching more nodes until [Coordinator.Resume] is called.
func (c *Coordinator) Pause(ctx context.Context, actor string) (*api.Rollout, error) {
	return c.change(ctx, func(tx *ledger.Tx, state *records.Rollout) {
		if state.Pause != nil {
			return
		}
		state.Pause = &records.Pause{Actor: actor, Since: tx.Now()}
		records.Rollouts.Put(tx, records.Only, state)
		tx.Audit(actor, audit.PauseRollout, auditObject, "")
	})
}

// Resume continues a rollout that is paused or stopped. Settings that were never released get a new canary.
func (c *Coordinator) Resume(ctx context.Context, actor string) (*api.Rollout, error) {
	return c.change(ctx, func(tx *ledger.Tx, state *records.Rollout) {
		failure := c.stoppedBy(tx, state)
		if state.Pause == nil && failure == nil {
			return
		}

		var detail string
		if failure != nil {
			detail = "after a failure on member " + failure.Member
			state.Canary = nil
		}
		state.Pause = nil
		state.Failure = nil
		records.Rollouts.Put(tx, records.Only, state)
		tx.Audit(actor, audit.ResumeRollout, auditObject, detail)
	})
}

func (c *Coordinator) change(ctx context.Context, edit func(*ledger.Tx, *records.Rollout)) (*api.Rollout, error) {
	err := c.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		edit(tx, loadState(tx))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.Status(ctx)
}
