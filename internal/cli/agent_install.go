package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/host"
)

const (
	// nodeReadyTimeout limits the wait for the Node to be Ready, unless --timeout is set.
	nodeReadyTimeout      = 5 * time.Minute
	nodeReadyPollInterval = 500 * time.Millisecond
	// notReadyReportDelay is how long a reason why the Node is not Ready must last before it is printed.
	notReadyReportDelay = 30 * time.Second
)

// agentInstaller is the command `muster agent install`.
type agentInstaller struct {
	flags           *agentFlags
	kept            keptSettings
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
		Short: "Make this machine a node, with the agent as a systemd service",
		Long: `Run this command as root, on a machine that has the kubelet and a container
runtime. It checks the machine, joins, and installs the agent as a systemd
service with the flags that you give. It then starts the kubelet with the
agent's files, and waits until the Node is Ready.

If the grant has "output: k3s", the command makes k3s-agent wait for muster's
agent instead.

` + keepsSettingsHelp + `

Guide: docs/how-to/protect-a-kubeadm-cluster.md
Guide: docs/how-to/adopt-nodes.md`,
		Example: `# Join with a ticket, start the kubelet, and wait until the Node is Ready.
muster agent install --ticket-file ticket

# Change one setting of an installed agent, and keep the others.
muster agent install --metrics-listen 127.0.0.1:9091`,
		Args: cobra.NoArgs,
	}

	installer := &agentInstaller{flags: f, kept: keptSettings{service: install.AgentService}, printer: newPrinter(cmd)}
	f.register(cmd.Flags())
	installer.kept.register(cmd.Flags())
	cmd.Flags().Lookup("setup-kubelet").Hidden = true
	cmd.Flags().Lookup("retry-refusals").Hidden = true
	cmd.Flags().StringVar(&installer.runtimeEndpoint, "runtime-endpoint", "",
		"the container runtime's `socket` (default: the socket of containerd, CRI-O or cri-dockerd)")
	cmd.Flags().StringSliceVar(&installer.skipChecks, "skip-check", nil,
		"skip this `check` of the machine (repeatable): "+commaList(install.SkippableChecks))

	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return installer.run(cmd) }
	return cmd
}

func (i *agentInstaller) run(cmd *cobra.Command) error {
	if err := i.loadFlags(cmd); err != nil {
		return err
	}
	root := i.flags.root

	var settings flagValues
	var notReady error
	changes, err := inTransaction(cmd, root, func(ctx context.Context, t *install.Transaction) (err error) {
		if settings, err = i.prepare(cmd); err != nil {
			return err
		}
		saved, err := i.install(ctx, t, settings, accessFor(cmd.Flags(), settings.without("state-dir")))
		if err != nil || !root.RunsSystemd() || saved.Plan.Node.Output == api.OutputK3s {
			return err
		}

		err = i.awaitNodeReady(ctx, saved.Member.Name)
		if _, ok := errors.AsType[notReadyError](err); ok {
			notReady, err = err, nil
		}
		return err
	})
	if err != nil {
		return err
	}

	err = showInstallResult(i.printer, root, changes, i.kept.earlier.changesTo(settings))
	return cmp.Or(notReady, err)
}

// loadFlags fills in the flags from all sources, including the earlier installation.
func (i *agentInstaller) loadFlags(cmd *cobra.Command) error {
	if err := i.kept.load(cmd, &i.flags.daemonFlags); err != nil {
		return err
	}
	if i.kept.isUnset("ticket") || i.kept.isUnset("ticket-file") {
		i.kept.unset = append(i.kept.unset, "ticket", "ticket-file")
	}

	// A node that kubeadm has joined keeps its own configuration, until an administrator deletes that file or unsets
	// the flag.
	own, hasOwn := i.flags.root.KubeletConfig()
	if !hasOwn && i.kept.earlier.value("kubelet-config") == own {
		i.kept.unset = append(i.kept.unset, "kubelet-config")
	}
	if err := i.kept.apply(cmd); err != nil {
		return err
	}
	usesOwn := hasOwn && !i.kept.isUnset("kubelet-config") && !i.flags.root.AgentWasInstalled()
	if usesOwn && !cmd.Flags().Changed("kubelet-config") {
		return cmd.Flags().Set("kubelet-config", own)
	}
	return nil
}

// prepare checks the flags, and returns the settings to keep.
func (i *agentInstaller) prepare(cmd *cobra.Command) (flagValues, error) {
	var err error
	i.dir, i.config, err = i.flags.prepare(cmd)
	if err != nil {
		return nil, err
	}

	for _, check := range i.skipChecks {
		if !slices.Contains(install.SkippableChecks, check) {
			return nil, usageError("--skip-check: %q is not one of %s", check, commaList(install.SkippableChecks))
		}
	}
	if err := i.flags.checkInputs(i.dir, i.config); err != nil {
		return nil, err
	}

	settings := currentSettings(cmd).without("ticket", "ticket-file")
	settings["state-dir"] = []string{string(i.dir)}
	return settings, nil
}

// install checks the machine, joins, and starts the services. It returns the state of the member.
func (i *agentInstaller) install(
	ctx context.Context, t *install.Transaction, settings flagValues, access install.Access,
) (*state.State, error) {
	root := i.flags.root
	flags := settings.without("state-dir").split("runtime-endpoint", "skip-check")

	// k3s brings its own kubelet and container runtime, so it needs only systemd.
	node, nodeErr := root.CheckNode(ctx, install.NodeOptions{
		RuntimeEndpoint: i.runtimeEndpoint,
		ForgetRuntime:   i.kept.isUnset("runtime-endpoint"),
		Skip:            i.skipChecks,
	})
	checkErr := nodeErr
	if i.expectedOutput() == api.OutputK3s {
		checkErr = root.CheckSystemd()
	}
	portErr := cmp.Or(root.CheckPorts(ctx, install.AgentService, flags.Service), i.checkForwards())
	if err := cmp.Or(checkErr, portErr); err != nil {
		return nil, err
	}

	// Joining first shows a refusal to the user before there is a service to clean up.
	saved, filesChanged, err := i.join(ctx, t)
	if err != nil {
		return nil, err
	}
	if err := i.checkPlan(saved); err != nil {
		return nil, err
	}
	output := saved.Plan.Node.Output
	if output != api.OutputK3s && nodeErr != nil {
		return nil, nodeErr // The ticket said k3s, but the grant has changed since the ticket was made.
	}

	access.TPM = cmp.Or(settings.value("tpm"), string(tpm.DeviceOf(saved.Key)))
	return saved, t.InstallAgent(ctx, install.Agent{
		Output:     output,
		Node:       node,
		StateDir:   string(i.dir),
		Ticket:     i.config.Join.Ticket,
		DropTicket: i.kept.isUnset("ticket"),
		NewFiles:   filesChanged,
		Flags:      flags,
		Access:     access,
	})
}

// checkForwards checks that the service will be able to listen on the addresses of --forward.
func (i *agentInstaller) checkForwards() error {
	if !i.flags.root.RunsSystemd() {
		return nil // The units are for a later boot.
	}

	// A running agent holds the ports of its earlier settings itself.
	var held []api.Service
	if i.dir.Running() {
		held, _ = parseServices("--forward", strings.Split(i.kept.earlier.value("forward"), ","))
	}

	for _, forward := range i.flags.forwards {
		port := forward.Address[strings.LastIndex(forward.Address, ":"):]
		if slices.ContainsFunc(held, func(s api.Service) bool { return strings.HasSuffix(s.Address, port) }) {
			continue
		}
		listener, err := host.Listen("--forward", forward.Address)
		if err != nil {
			return err
		}
		_ = listener.Close() // Nothing was written to it.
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
func (i *agentInstaller) join(
	ctx context.Context, t *install.Transaction,
) (saved *state.State, filesChanged bool, err error) {
	wasRunning := i.dir.Running()
	if !wasRunning {
		if err := t.BeforeJoin(string(i.dir)); err != nil {
			return nil, false, err
		}
		before, _ := i.dir.Load() // The flags could not have been prepared with a damaged state.

		config := i.config
		config.Once = true
		config.Hooks.Restart = nil // The installation restarts the kubelet itself.
		result, err := i.flags.runAgent(ctx, i.dir, config)
		if before == nil || !before.Joined() {
			i.keepOrDropKey(t, before == nil && isPermanent(err))
		}
		if err := cmp.Or(err, result.Unwritten); err != nil {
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
	if _, err := agent.CheckTicket(ctx, i.config, saved); err != nil {
		return nil, false, err
	}
	if warning := i.config.Join.IgnoredTicketWarning(saved); wasRunning && warning != "" {
		i.printer.note("warning: %s", warning)
	}
	return saved, filesChanged, nil
}

// keepOrDropKey decides what a rollback does with the member key of a first join. The key must stay if the server may
// know it, because the ticket may have no use left.
func (i *agentInstaller) keepOrDropKey(t *install.Transaction, newKeyWasRefused bool) {
	saved, _ := i.dir.Load()
	switch {
	case saved == nil:
	case saved.Joined():
		t.Keep(fmt.Sprintf("The machine has joined as member %s, and its member key is kept in %s. "+
			"Run the command again to continue as that member.", saved.Member.Name, i.dir))
		if i.flags.root.KubeletHasOwnCredentials() {
			t.Keep("While the machine is a member, the cluster may refuse to renew the kubelet's own certificate. " +
				"To stay without muster, run `muster release " + saved.Member.Name + "`.")
		}
	case newKeyWasRefused && i.dir.Remove(saved) == nil:
	default:
		t.Keep(fmt.Sprintf("The member key is kept in %s, because the server may have accepted it.", i.dir))
	}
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

// notReadyError means that the kubelet works, but its Node is not Ready. The installation is complete, and is not
// rolled back. The usual cause is a missing pod network, which cannot start on a machine that is not a node.
type notReadyError struct{ error }

func (e notReadyError) Unwrap() error { return e.error }

// awaitNodeReady polls the Node with the kubelet's own credentials. It prints a reason for the wait only once that
// reason has lasted for a while, because a healthy kubelet reports alarming ones in its first seconds.
func (i *agentInstaller) awaitNodeReady(ctx context.Context, name string) error {
	cluster, err := kube.Load(filepath.Join(string(i.dir), "kubelet.kubeconfig"), i.config.Log)
	if err != nil {
		return err
	}
	timeout := cmp.Or(i.config.Timeout, nodeReadyTimeout)
	deadline := time.Now().Add(timeout)

	i.printer.note("Waiting for Node %s to be Ready.", name)
	var lastReason, printedReason string
	var reasonSince time.Time
	for {
		err := cluster.CheckReady(ctx, name)
		if err == nil {
			i.printer.note("Node %s is Ready.", name)
			return nil
		}
		if ctx.Err() != nil {
			break
		}

		if err.Error() != lastReason {
			lastReason, reasonSince = err.Error(), time.Now()
		}
		if lastReason != printedReason && time.Since(reasonSince) >= notReadyReportDelay {
			printedReason = lastReason
			i.printer.note("Node %s is not Ready yet: %s", name, lastReason)
		}
		if time.Now().After(deadline) {
			break
		}
		time.Sleep(nodeReadyPollInterval)
	}

	notReady := api.Errorf(api.CodeUnavailable, "Node %s is not Ready: %s", name, lastReason)
	failure := error(&backoff.TimeoutError{After: timeout, Waiting: notReady})
	if ctx.Err() != nil {
		failure = fmt.Errorf("stopped by a signal: %w", notReady)
	}

	ctx = context.WithoutCancel(ctx)
	if !i.flags.root.KubeletIsRunning(ctx) || !cluster.KubeletReports(ctx, name) {
		notReady.Hint = "the kubelet does not report to the API server; see `journalctl -u kubelet`"
		return failure
	}
	notReady.Hint = "the services are installed, and keep running; " +
		"see `journalctl -u kubelet`, and check that the cluster has a pod network"
	return notReadyError{failure}
}
