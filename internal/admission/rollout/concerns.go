package rollout

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/scope"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// StoppedFix says what to do about a rollout that is stopped.
const StoppedFix = "correct the ConfigMap kube-system/kubelet-config or the grant's `kubelet` patch; " +
	"or, to try the same change again, run `muster rollout resume`"

// Holdups knows the members for which other nodes must wait. The zero value knows none.
type Holdups struct {
	// failure is set while the rollout is stopped, and canary while a test is in progress.
	failure, canary *records.KubeletTest
	permits         map[string]time.Time
}

// Holdups reads the state of the rollout. The result can describe any number of members without reading it again.
func (c *Coordinator) Holdups(tx *ledger.Tx) Holdups {
	state := loadState(tx)
	h := Holdups{failure: c.stoppedBy(tx, state), permits: validPermits(tx)}
	if h.failure == nil && c.isCurrent(tx, state.Canary) {
		h.canary = state.Canary
	}

	// The name may have moved to another grant since the failure, whose reason must stay within the earlier grant.
	if h.failure != nil && !scope.Of(tx.Context()).Covers(h.failure.Grant) {
		h.failure = nil
	}
	return h
}

// Concerns says why other nodes wait for the member, if they do. It names no other member.
func (h Holdups) Concerns(m *records.Member) []api.Concern {
	_, hasPermit := h.permits[m.Name]
	isKubelets := func(p records.HealthProblem) bool { return p.Check == api.HealthKubelet }

	concern := api.Concern{Kind: api.ConcernRollout}
	switch {
	case h.failure != nil && h.failure.Member == m.Name:
		concern.Reason = "the rollout is stopped, because the change failed on this member: " + h.failure.Reason
		concern.Fix = StoppedFix
	case hasPermit && slices.ContainsFunc(m.Health.Problems, isKubelets):
		concern.Reason = "it keeps its turn to restart while its kubelet is down, so fewer other kubelets can restart"
		concern.Fix = condition.ProblemFix(api.HealthKubelet)
	case h.canary != nil && h.canary.Member == m.Name:
		concern.Reason = "it is the first to try the kubelet's new configuration, and the other nodes wait for it"
		concern.Fix = "wait for the result, and follow it with `muster rollout status`"
	default:
		return nil
	}
	return []api.Concern{concern}
}
