package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/display"
)

func newRollout(a *admin) *cobra.Command {
	status := &cobra.Command{
		Use:   "status",
		Short: "Show the progress of a change to the kubelet's configuration",
		Long: `A change to the ConfigMap kube-system/kubelet-config, or to a grant's kubelet
patch, goes to one node first. If a kubelet is not healthy after its restart,
its node rolls the change back, and the rollout stops.

Guide: docs/how-to/change-kubelet-configuration.md`,
		Example: `# Show how many nodes have the change, and why a rollout has stopped.
muster rollout status`,
	}
	pause := &cobra.Command{
		Use:   "pause",
		Short: "Stop changes from reaching more nodes",
		Long: `No more nodes get changes to the kubelet's configuration until you run "muster
rollout resume". Certificates are still renewed.

Guide: docs/how-to/change-kubelet-configuration.md`,
		Example: `# Hold back changes, for example before you upgrade Kubernetes.
muster rollout pause`,
	}
	resume := &cobra.Command{
		Use:   "resume",
		Short: "Continue a rollout that is paused or stopped",
		Long: `If the rollout stopped because a change failed, this command tries the same
change again. If you correct the change instead, the rollout continues by
itself.

Guide: docs/how-to/change-kubelet-configuration.md`,
		Example: `# Continue after a pause, or after you have fixed the node that failed.
muster rollout resume`,
	}

	return group("rollout", "Follow, pause and resume changes to the kubelet's configuration",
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
	p.field("Since", display.TimeWithAge(rollout.Since))
	p.field("Trying first", rollout.Canary)
	p.field("Restarting", commaList(rollout.Restarting))
	p.field("Updated", strconv.Itoa(rollout.Updated))
	p.field("Waiting", strconv.Itoa(rollout.Waiting))
	if rollout.Offline > 0 {
		p.field("Offline", fmt.Sprintf("%d (they get the change when they reconnect)", rollout.Offline))
	}
	if rollout.Unhealthy > 0 {
		p.field("Unhealthy", fmt.Sprintf("%d (see `muster get members --unhealthy`)", rollout.Unhealthy))
	}
	if rollout.Unmanaged > 0 {
		p.field("Unmanaged", fmt.Sprintf("%d (their agents do not restart the kubelet)", rollout.Unmanaged))
	}
}
