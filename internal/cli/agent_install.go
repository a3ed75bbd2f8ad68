package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/backoff"
)

// readyTimeout bounds the wait for the Node, unless --timeout does.
const readyTimeout = 5 * time.Minute

func newAgentInstall(f *agentFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Make this machine a node: join, set up systemd, and wait for Ready",
		Long: `Make this machine a node. It needs only the kubelet and a container runtime.

This checks the machine, joins, makes the agent a systemd service with these
flags, has the kubelet run on the agent's files, and waits for the Node to be
Ready. It can be repeated. Under a grant with output: k3s, it has k3s-agent wait
for the agent instead.`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	f.register(cmd.Flags())
	socket := cmd.Flags().String("runtime-endpoint", "", "the container runtime's `socket` (default: containerd's, CRI-O's or cri-dockerd's)")
	skip := cmd.Flags().StringSlice("skip-check", nil, fmt.Sprintf("a `check` to skip: %s", joined(install.Checks)))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, _, err := f.load(cmd); err != nil {
			return err
		}
		if own := f.root.OwnKubeletConfig(); own != "" && !cmd.Flags().Changed("kubelet-config") {
			_ = cmd.Flags().Set("kubelet-config", own) // any string will do
		}
		dir, config, err := f.prepare(cmd)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(*skip, func(check string) bool { return !slices.Contains(install.Checks, check) }); i >= 0 {
			return usage("--skip-check: %q is not one of %s", (*skip)[i], joined(install.Checks))
		}
		node, unfit := f.root.CheckNode(cmd.Context(), *socket, *skip)
		// k3s brings its own kubelet and runtime.
		if err = unfit; expectedOutput(dir, config.Ticket) == api.OutputK3s {
			err = f.root.CheckSystemd()
		}
		if err != nil {
			return err
		}
		// Joining here shows a refusal to the user, before there is a service to clean up.
		result, err := f.joinForInstall(cmd.Context(), dir, config, f.root.Live())
		if err != nil {
			return err
		}
		output := expectedOutput(dir, nil)
		if output != api.OutputK3s && unfit != nil {
			return unfit // the grant has changed since the ticket was made
		}
		changes, err := f.root.Agent(cmd.Context(), install.Agent{
			Output: output, Node: node, StateDir: string(dir), Ticket: config.Ticket, NewFiles: result.Changed,
			Flags: serviceFlags(cmd, "ticket", "ticket-file", "state-dir", "once", "timeout", "restart-kubelet", "runtime-endpoint", "skip-check"),
		})
		if err == nil {
			err = showChanges(p, f.root, changes)
		}
		if err != nil || !f.root.Live() || output == api.OutputK3s {
			return err
		}
		return awaitReady(cmd.Context(), p, dir, result.Member.Name, cmp.Or(config.Timeout, readyTimeout), config.Log)
	}
	return cmd
}

// expectedOutput goes by the last plan, or else by the ticket.
func expectedOutput(dir state.Dir, ticket *api.Ticket) api.Output {
	if saved, _ := dir.Load(); saved != nil && !saved.SyncedAt.IsZero() {
		return saved.Plan.Node.Output
	} else if ticket != nil {
		return ticket.Output
	}
	return api.OutputKubelet
}

func (f *agentFlags) joinForInstall(ctx context.Context, dir state.Dir, config agent.Config, live bool) (result agent.Result, err error) {
	if !dir.Running() {
		config.Once, config.Restart = true, nil
		if result, err = f.runAgent(ctx, dir, config); err != nil {
			return result, err
		}
	}
	saved, err := dir.Load()
	if err != nil {
		return result, err
	} else if saved == nil || saved.SyncedAt.IsZero() {
		return result, fmt.Errorf("an agent is running on %s, and has no certificates yet; see `muster agent status`", dir)
	}
	if saved.Plan.Role == api.RoleControlPlane {
		return result, usage("grant %s has role controlplane, whose machines kubeadm or k3s sets up", saved.Member.Grant).WithHint("run `muster agent --once --controlplane-dir DIR` before that")
	}
	if _, ok := saved.Plan.Profile(api.ProfileKubelet); !ok && saved.Plan.Node.Output != api.OutputK3s {
		return result, usage("grant %s gives no kubelet certificate, so this machine cannot be a node", saved.Member.Grant)
	}
	if live && saved.Plan.Node.APIServer == "" {
		return result, usage("the muster server knows no API server to send the kubelet to, so the kubelet was left as it is").WithHint("give the server --kubeconfig or --kube-server")
	}
	result.Member = saved.Member
	return result, nil
}

func awaitReady(ctx context.Context, p *printer, dir state.Dir, name string, timeout time.Duration, log *slog.Logger) error {
	cluster, err := kube.Load(filepath.Join(string(dir), "kubelet.kubeconfig"), log)
	if err != nil {
		return err
	}
	for said, end := "", time.Now().Add(timeout); ; time.Sleep(500 * time.Millisecond) {
		err := cluster.CheckReady(ctx, name)
		switch {
		case err == nil:
			p.note("Node %s is Ready.", name)
			return nil
		case time.Now().After(end):
			return &backoff.TimeoutError{After: timeout, Waiting: api.Errorf(api.CodeUnavailable, "Node %s is not Ready: %v", name, err).
				WithHint("the services are installed, and go on; see `journalctl -u kubelet`, and check that the cluster has a pod network")}
		case err.Error() != said:
			said = err.Error()
			p.note("Waiting for Node %s to be Ready: %s", name, said)
		}
	}
}

func newAgentUninstall() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Have the kubelet renew through the cluster again, and remove the agent",
		Long: `Have the kubelet renew through the cluster again, and remove the agent's
service and state. Run muster release first. Pods keep running.`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	f.register(cmd.Flags())
	force := cmd.Flags().Bool("force", false, "go on even if the node was not released")
	hideFlagsBut(cmd, "state-dir", "root", "config", "output", "force")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, log, err := f.load(cmd)
		if err != nil {
			return err
		}
		changes, err := f.root.Uninstall(cmd.Context(), dir, *force, log)
		if err != nil {
			return err
		}
		return showChanges(p, f.root, changes)
	}
	return cmd
}
