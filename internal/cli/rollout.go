package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

func newRollout(a *admin) *cobra.Command {
	status := &cobra.Command{
		Use:   "status",
		Short: "Show how far a change to the kubelet's configuration has got",
		Long: `Show how far a change to the kubelet's configuration has got.

A change to the ConfigMap kube-system/kubelet-config, or to a grant's kubelet
patch, goes to one node first. If a kubelet does not come back healthy, its node
rolls the change back, and the rollout stops.`,
	}
	pause := &cobra.Command{
		Use:   "pause",
		Short: "Keep changes from reaching more nodes",
		Long: `Keep changes to the kubelet's configuration from reaching more nodes, until you
run "muster rollout resume". Certificates are still renewed.`,
	}
	resume := &cobra.Command{
		Use:   "resume",
		Short: "Continue a rollout that is paused or stopped",
		Long: `Continue a rollout that is paused, or try a change again that has failed.

A stopped rollout also continues by itself when you correct the change.`,
	}

	return group("rollout", "Follow and control changes to the kubelet's configuration",
		rolloutCommand(a, status, client.Rollout.Status),
		rolloutCommand(a, pause, client.Rollout.Pause),
		rolloutCommand(a, resume, client.Rollout.Resume),
	)
}

// rolloutCall is a call of the admin API that returns the rollout's status.
type rolloutCall func(client.Rollout, context.Context) (*api.Rollout, error)

func rolloutCommand(a *admin, cmd *cobra.Command, call rolloutCall) *cobra.Command {
	cmd.Args = cobra.NoArgs
	return a.command(cmd, func(in invocation) error {
		rollout, err := call(in.client.Rollout(), in.ctx)
		if err != nil {
			return err
		}
		if err := show(in.printer, rollout, func(p *page) { describeRollout(p, rollout) }); err != nil {
			return err
		}

		if rollout.State == api.RolloutStopped {
			in.note("next: correct the change; or, to try it again, run `muster rollout resume`")
		}
		return nil
	})
}

func describeRollout(p *page, rollout *api.Rollout) {
	p.field("State", string(rollout.State))
	p.field("Reason", rollout.Reason)
	p.field("Since", timestamp(rollout.Since))
	p.field("Trying first", rollout.Canary)
	p.field("Restarting", commaList(rollout.Restarting))
	p.field("Updated", strconv.Itoa(rollout.Updated))
	p.field("Waiting", strconv.Itoa(rollout.Waiting))
	if rollout.Offline > 0 {
		p.field("Offline", fmt.Sprintf("%d (they take their turn when they return)", rollout.Offline))
	}
	if rollout.Unhealthy > 0 {
		p.field("Unhealthy", fmt.Sprintf("%d (see `muster get members --unhealthy`)", rollout.Unhealthy))
	}
	if rollout.Unmanaged > 0 {
		p.field("Unmanaged", fmt.Sprintf("%d (their agents do not restart the kubelet)", rollout.Unmanaged))
	}
}
