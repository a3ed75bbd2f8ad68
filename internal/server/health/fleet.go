package health

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/admission/rollout"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/metrics"
)

// This file reports on the rollout of the kubelets' settings, and on what the agents say about their machines.

// maxNamedMembers is how many unhealthy members `muster doctor` describes one by one.
const maxNamedMembers = 5

func (m *Monitor) addFleetStatus(ctx context.Context, status *api.Status) error {
	census, _ := m.Admission.Access.Census()
	status.Unhealthy = len(census.Unhealthy)

	current, err := m.Admission.Rollouts.Status(ctx)
	if err != nil {
		return err
	}
	status.Rollout = current
	if current.State == api.RolloutStopped {
		status.Warnings = append(status.Warnings, "the rollout is stopped, because "+current.Reason)
	}
	return nil
}

func (m *Monitor) examineRollout(ctx context.Context, found *findings.List) error {
	status, err := m.Admission.Rollouts.Status(ctx)
	if err != nil {
		return err
	}

	switch status.State {
	case api.RolloutStopped:
		err := errors.New("the rollout of the kubelet's configuration is stopped, because " + status.Reason)
		found.Fail("rollout", err, rollout.StoppedFix)
	case api.RolloutPaused:
		found.Warn("rollout", "no change to the kubelet's configuration reaches the nodes, because "+status.Reason,
			"run `muster rollout resume`")
	case api.RolloutProgressing:
		found.Warn("rollout", "a change to the kubelet's configuration has yet to reach "+
			display.Count(status.Waiting, "node"), "follow it with `muster rollout status`")
	default:
		found.Pass("rollout", "no change to the kubelet's configuration is waiting")
	}
	return nil
}

func (m *Monitor) examineHealth(found *findings.List) {
	census, complete := m.Admission.Access.Census()
	named := census.Unhealthy[:min(len(census.Unhealthy), maxNamedMembers)]
	for _, member := range named {
		if member.IsBoot {
			found.Fail("health", fmt.Errorf("member %s gets nothing, because %s", member.Name, member.Reason),
				condition.ProblemFix(api.HealthBoot))
		} else {
			found.Fail("health", fmt.Errorf("member %s reports: %s", member.Name, member.Reason),
				"run `muster doctor` on that machine")
		}
	}

	switch others := len(census.Unhealthy) - len(named); {
	case others > 0:
		found.Fail("health", fmt.Errorf("there are also problems with %s", display.Count(others, "other member")),
			"list them with `muster get members --unhealthy`")
	case len(named) == 0 && complete:
		found.Pass("health", "no agent reports a problem")
	}
}

func (m *Metrics) reportRollout(ctx context.Context, report metrics.Report) {
	current, err := m.Monitor.Admission.Rollouts.Status(ctx)
	if err != nil {
		return // The gauge store_up shows that the store cannot be read.
	}

	report("rollout_stopped", "Whether a change to the kubelet's configuration has failed on a node, and is held back.",
		metrics.Bit(current.State == api.RolloutStopped))
	report("rollout_paused", "Whether an administrator has paused the rollout.",
		metrics.Bit(current.State == api.RolloutPaused))

	const help = "Nodes, by how far they are in the rollout."
	report("rollout_nodes", help, float64(current.Updated), "state", "updated")
	report("rollout_nodes", help, float64(current.Waiting), "state", "waiting")
	report("rollout_nodes", help, float64(current.Offline), "state", "offline")
	report("rollout_nodes", help, float64(current.Unmanaged), "state", "unmanaged")
}
