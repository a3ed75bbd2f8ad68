package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/lib/command"
)

// hookTimeout limits one run of --on-change.
const hookTimeout = 2 * time.Minute

// outputFlags say how a machine's agent builds the kubelet's configuration, and what it does when its files change.
type outputFlags struct {
	kubeletConfig  string
	onChange       string
	restartKubelet bool
}

func (f *outputFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeletConfig, "kubelet-config", "",
		"the node's own KubeletConfiguration `file`, to build on in place of the cluster's")
	flags.BoolVar(&f.restartKubelet, "restart-kubelet", false,
		"restart the kubelet through systemd, in turn with other nodes, when its bundle or configuration changes")
	flags.StringVar(&f.onChange, "on-change", "", "`command` to run when files change; $MUSTER_CHANGED lists them")
}

// configureOutput sets the output and the hooks of the agent's configuration.
func (f *outputFlags) configureOutput(config *agent.Config, dir state.Dir, root install.Root) (err error) {
	config.Output = output.Machine{Dir: output.Dir(dir), Base: f.kubeletConfig, Root: string(root)}
	config.Hooks, err = f.hooks(dir, root)
	return err
}

// hooks returns the hooks for --restart-kubelet and --on-change.
func (f *outputFlags) hooks(dir state.Dir, root install.Root) (agent.Hooks, error) {
	var hooks agent.Hooks
	if f.restartKubelet {
		hooks.Restart = root.RestartNode
	}
	if f.onChange == "" {
		return hooks, nil
	}

	onChange, err := command.Parse(f.onChange)
	if err != nil {
		return agent.Hooks{}, usageError("--on-change: %v", err)
	}
	hooks.OnChange = func(ctx context.Context, changed []string) error {
		env := []string{"MUSTER_STATE_DIR=" + string(dir), "MUSTER_CHANGED=" + strings.Join(changed, " ")}
		_, err := onChange.Run(ctx, hookTimeout, env...)
		return err
	}
	return hooks, nil
}
