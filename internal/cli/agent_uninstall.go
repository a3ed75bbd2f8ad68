package cli

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/agent/tunnel"
	"github.com/muster-k8s/muster/internal/cli/install"
)

// revocationCheckTimeout limits the wait for a server that may no longer exist.
const revocationCheckTimeout = 10 * time.Second

// revocationCodes are the refusals which mean that an administrator has shut the member's key out.
var revocationCodes = []api.Code{api.CodeRevoked, api.CodeDenied, api.CodeReplaced}

func newAgentUninstall() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the agent, and keep this node in the cluster",
		Long: `Run "muster release" for the node first. This command makes the kubelet renew
its certificate through the cluster again. It then removes the agent's service
and state. Pods keep running.

To take the machine out of the cluster, use "muster agent reset".

Guide: docs/how-to/remove-muster.md`,
		Example: `# As an administrator, release the node.
muster release worker-1

# Then, as root on the node, remove the agent.
muster agent uninstall`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	f.register(cmd.Flags())
	force := cmd.Flags().Bool("force", false, "continue even if the node was not released, or is revoked")
	hideFlagsExcept(cmd, "state-dir", "root", "config", "output", "force")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, log, err := f.loadInstalled(cmd)
		if err != nil {
			return err
		}

		// The hand-back calls the API server, which a killed agent may have left unreachable.
		tunnel.RemoveLeftovers()

		ctx, stop := untilSignal(cmd)
		defer stop()
		changes, err := f.root.UninstallAgent(ctx,
			install.Uninstall{Dir: dir, IsRevoked: f.isRevoked, Force: *force, Log: log})
		if err != nil {
			return err
		}
		return showInstallResult(p, f.root, changes, nil)
	}
	return cmd
}

// loadInstalled is like load, but the state directory is by default the one that the installed service uses.
func (f *agentFlags) loadInstalled(cmd *cobra.Command) (state.Dir, *slog.Logger, error) {
	dir, log, err := f.load(cmd)
	if err != nil || cmd.Flags().Changed("state-dir") {
		return dir, log, err
	}

	// A unit that cannot be parsed must not prevent its own removal.
	earlier, _ := readEarlierSettings(cmd.Flags(), f.root, install.AgentService)
	if !earlier.has("state-dir") {
		return dir, log, nil
	}
	path, err := absolutePath("--state-dir", earlier.value("state-dir"))
	return state.Dir(path), log, err
}

// isRevoked asks the server about the member key, with a join that has no evidence. The server answers such a join from
// its record of the key. Unlike a sync, it does not interfere with an agent that is running.
func (f *agentFlags) isRevoked(ctx context.Context, saved *state.State) (bool, error) {
	key, err := f.evidence.keys(saved).Open(saved.Key)
	if err != nil {
		return false, err
	}
	server, err := agent.Connect(saved.Addresses, saved.Pin, key)
	if err != nil {
		return false, err
	}
	defer server.Close()
	server.SetPins(saved.TrustedPins())
	server.Learn(saved.Learned())

	ctx, cancel := context.WithTimeout(ctx, revocationCheckTimeout)
	defer cancel()
	_, err = server.Join(ctx, api.JoinRequest{Grant: saved.Member.Grant, Name: saved.Member.Name})
	if isPermanent(err) {
		return slices.Contains(revocationCodes, api.CodeOf(err)), nil
	}
	return false, err
}
