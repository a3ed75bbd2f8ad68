package cli

import (
	"cmp"
	"context"
	"fmt"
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

const (
	// nodeReadyTimeout limits the wait for the Node to be Ready, unless --timeout is set.
	nodeReadyTimeout      = 5 * time.Minute
	nodeReadyPollInterval = 500 * time.Millisecond
)

// agentInstaller is the command `muster agent install`.
type agentInstaller struct {
	flags           *agentFlags
	runtimeEndpoint string
	skipChecks      []string
	printer         *printer

	// dir and config are set by prepare.
	dir    state.Dir
	config agent.Config
}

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

	installer := &agentInstaller{flags: f, printer: newPrinter(cmd)}
	f.register(cmd.Flags())
	cmd.Flags().StringVar(&installer.runtimeEndpoint, "runtime-endpoint", "",
		"the container runtime's `socket` (default: containerd's, CRI-O's or cri-dockerd's)")
	cmd.Flags().StringSliceVar(&installer.skipChecks, "skip-check", nil,
		"a `check` to skip: "+commaList(install.SkippableChecks))

	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return installer.run(cmd) }
	return cmd
}

func (i *agentInstaller) run(cmd *cobra.Command) error {
	if err := i.prepare(cmd); err != nil {
		return err
	}
	ctx := cmd.Context()
	root := i.flags.root

	// k3s brings its own kubelet and container runtime, so it needs only systemd.
	node, nodeErr := root.CheckNode(ctx, i.runtimeEndpoint, i.skipChecks)
	checkErr := nodeErr
	if i.expectedOutput() == api.OutputK3s {
		checkErr = root.CheckSystemd()
	}
	if checkErr != nil {
		return checkErr
	}

	// Joining first shows a refusal to the user before there is a service to clean up.
	saved, filesChanged, err := i.join(ctx)
	if err != nil {
		return err
	}
	if err := i.checkPlan(saved); err != nil {
		return err
	}
	output := saved.Plan.Node.Output
	if output != api.OutputK3s && nodeErr != nil {
		return nodeErr // The ticket said k3s, but the grant has changed since the ticket was made.
	}

	changes, err := root.InstallAgent(ctx, install.Agent{
		Output:   output,
		Node:     node,
		StateDir: string(i.dir),
		Ticket:   i.config.Join.Ticket,
		NewFiles: filesChanged,
		Flags: serviceFlags(cmd,
			"ticket", "ticket-file", "state-dir", "once", "timeout", "restart-kubelet", "runtime-endpoint",
			"skip-check"),
	})
	if err != nil {
		return err
	}
	if err := showChangedFiles(i.printer, root, changes); err != nil {
		return err
	}

	if !root.RunsSystemd() || output == api.OutputK3s {
		return nil
	}
	return i.awaitNodeReady(ctx, saved.Member.Name)
}

// prepare loads and checks the flags. If the node already has its own kubelet configuration, that file becomes the
// default of --kubelet-config.
func (i *agentInstaller) prepare(cmd *cobra.Command) error {
	// The flags are loaded twice, because the search for the kubelet's configuration depends on --root.
	if _, _, err := i.flags.load(cmd); err != nil {
		return err
	}
	if own := i.flags.root.ExistingKubeletConfig(); own != "" && !cmd.Flags().Changed("kubelet-config") {
		_ = cmd.Flags().Set("kubelet-config", own) // A string flag accepts any value.
	}

	var err error
	i.dir, i.config, err = i.flags.prepare(cmd)
	if err != nil {
		return err
	}

	for _, check := range i.skipChecks {
		if !slices.Contains(install.SkippableChecks, check) {
			return usageError("--skip-check: %q is not one of %s", check, commaList(install.SkippableChecks))
		}
	}
	return nil
}

// expectedOutput predicts the grant's output before the join, from the last plan or else from the ticket.
func (i *agentInstaller) expectedOutput() api.Output {
	if saved, _ := i.dir.Load(); saved != nil && !saved.SyncedAt.IsZero() {
		return saved.Plan.Node.Output
	}
	if ticket := i.config.Join.Ticket; ticket != nil {
		return ticket.Output
	}
	return api.OutputKubelet
}

// join runs the agent once, unless an agent is already running. It returns the state of a member that has synced.
func (i *agentInstaller) join(ctx context.Context) (saved *state.State, filesChanged bool, err error) {
	if !i.dir.Running() {
		config := i.config
		config.Once = true
		config.Hooks.Restart = nil // The installation restarts the kubelet itself.

		result, err := i.flags.runAgent(ctx, i.dir, config)
		if err != nil {
			return nil, false, err
		}
		filesChanged = result.Changed
	}

	saved, err = i.dir.Load()
	if err != nil {
		return nil, false, err
	}
	if saved == nil || saved.SyncedAt.IsZero() {
		const format = "an agent is running on %s, and has no certificates yet; see `muster agent status`"
		return nil, false, fmt.Errorf(format, i.dir)
	}
	return saved, filesChanged, nil
}

// checkPlan refuses a member whose plan cannot make this machine a node.
func (i *agentInstaller) checkPlan(saved *state.State) error {
	plan, grant := saved.Plan, saved.Member.Grant

	if plan.Role == api.RoleControlPlane {
		return usageError("grant %s has role controlplane, and such a machine is set up by kubeadm or k3s", grant).
			WithHint("run `muster agent --once --controlplane-dir DIR`, and then kubeadm or k3s")
	}
	if _, hasKubelet := plan.Profile(api.ProfileKubelet); !hasKubelet && plan.Node.Output != api.OutputK3s {
		return usageError("grant %s gives no kubelet certificate, so this machine cannot be a node", grant)
	}
	if i.flags.root.RunsSystemd() && plan.Node.APIServer == "" {
		return usageError("the muster server knows no API server to send the kubelet to, " +
			"so the kubelet was left as it is").
			WithHint("give the server --kubeconfig or --kube-server")
	}
	return nil
}

// awaitNodeReady polls the Node with the kubelet's own credentials, and prints each new reason for the wait.
func (i *agentInstaller) awaitNodeReady(ctx context.Context, name string) error {
	cluster, err := kube.Load(filepath.Join(string(i.dir), "kubelet.kubeconfig"), i.config.Log)
	if err != nil {
		return err
	}
	timeout := cmp.Or(i.config.Timeout, nodeReadyTimeout)
	deadline := time.Now().Add(timeout)

	var lastReason string
	for {
		err := cluster.CheckReady(ctx, name)
		if err == nil {
			i.printer.note("Node %s is Ready.", name)
			return nil
		}

		if time.Now().After(deadline) {
			const hint = "the services are installed, and keep running; " +
				"see `journalctl -u kubelet`, and check that the cluster has a pod network"
			notReady := api.Errorf(api.CodeUnavailable, "Node %s is not Ready: %v", name, err).WithHint(hint)
			return &backoff.TimeoutError{After: timeout, Waiting: notReady}
		}

		if err.Error() != lastReason {
			lastReason = err.Error()
			i.printer.note("Waiting for Node %s to be Ready: %s", name, lastReason)
		}
		time.Sleep(nodeReadyPollInterval)
	}
}
