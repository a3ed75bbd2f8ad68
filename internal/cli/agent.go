package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/agent/tunnel"
	"github.com/muster-k8s/muster/internal/lib/command"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// hookTimeout bounds one run of --on-change.
const hookTimeout = 2 * time.Minute

type agentFlags struct {
	memberFlags
	stateDir        string
	kubeletConfig   string
	controlPlaneDir string
	onChange        string
	restartKubelet  bool
}

func newAgent() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Join this machine, and keep its certificates current",
		Long: `Join this machine, and keep its certificates current.

The agent writes kubelet.kubeconfig, kubelet.yaml, node.env, pki/ and secrets/
into its state directory. Once it has joined, it needs neither ticket nor evidence,
unless its grant has reattest.`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd, p) }
	f.register(cmd.Flags())
	cmd.AddCommand(newAgentStatus(), newAgentInstall(new(agentFlags)), newAgentUninstall())
	return cmd
}

func (f *agentFlags) register(flags *pflag.FlagSet) {
	f.memberFlags.register(flags)
	flags.StringVar(&f.stateDir, "state-dir", defaultDir("agent"), "`directory` for the agent's state and the files that it writes")
	flags.StringVar(&f.name, "name", "", "`name` to ask for, unless the grant takes it from the evidence (default: the host name)")
	flags.StringVar(&f.kubeletConfig, "kubelet-config", "", "the node's own KubeletConfiguration `file`, to build on in place of the cluster's")
	flags.StringVar(&f.controlPlaneDir, "controlplane-dir", "", "`directory` for the keys of role controlplane: kubeadm's pki, or k3s's server (default: controlplane, in the state directory)")
	flags.BoolVar(&f.restartKubelet, "restart-kubelet", false, "restart the kubelet through systemd, in turn with other nodes, when its bundle or configuration changes")
	flags.StringVar(&f.onChange, "on-change", "", "`command` to run when files change; $MUSTER_CHANGED lists them")
}

func (f *agentFlags) load(cmd *cobra.Command) (state.Dir, *slog.Logger, error) {
	log, err := f.daemonFlags.load(cmd)
	if err != nil {
		return "", nil, err
	}
	dir, err := f.dir(cmd, "state-dir", "agent")
	return state.Dir(dir), log, err
}

func (f *agentFlags) prepare(cmd *cobra.Command) (state.Dir, agent.Config, error) {
	dir, log, err := f.load(cmd)
	if err != nil {
		return "", agent.Config{}, err
	}
	config, err := f.agentConfig(dir, log)
	return dir, config, err
}

func (f *agentFlags) runAgent(ctx context.Context, dir state.Dir, config agent.Config) (agent.Result, error) {
	unlock, err := dir.Lock()
	if err != nil {
		return agent.Result{}, err
	}
	defer unlock()
	if err := output.Dir(dir).Sweep(); err != nil {
		config.Log.Warn("cannot remove what a crash left", "error", err)
	}
	if !config.Once {
		t, err := tunnel.Open(f.forwards, f.exposes, config.Links, config.Log)
		if err != nil {
			return agent.Result{}, err
		}
		defer t.Close()
		config.Tunnel = t
	}
	return agent.Run(ctx, config)
}

func (f *agentFlags) run(cmd *cobra.Command, p *printer) error {
	dir, config, err := f.prepare(cmd)
	if err != nil {
		return err
	}
	return f.runAndReport(cmd, p, &config, string(dir), func(ctx context.Context) (agent.Result, error) { return f.runAgent(ctx, dir, config) })
}

// agentConfig checks the flags. It changes nothing, so bad input leaves no trace.
func (f *agentFlags) agentConfig(dir state.Dir, log *slog.Logger) (config agent.Config, err error) {
	if config, err = f.baseConfig(log); err != nil {
		return config, err
	}
	config.Home, config.Output = dir, output.Machine{Dir: output.Dir(dir), Base: f.kubeletConfig, Root: string(f.root)}
	config.Ready = func() { notifySystemd(log, daemon.SdNotifyReady) }
	config.Linked = func(link *api.Link) {
		var note []byte
		if link != nil {
			note, _ = json.Marshal(link) // it is two plain values
		}
		dir.Leave(state.Link, string(note))
	}
	config.Waiting = func(reason string) {
		reason = display.Redact(reason)
		dir.Leave(state.Waiting, reason)
		notifySystemd(log, "STATUS="+display.Printable(reason))
	}
	if f.restartKubelet {
		config.Restart = f.root.RestartNode
	}
	if config.ControlPlaneDir, err = absolute("--controlplane-dir", cmp.Or(f.controlPlaneDir, filepath.Join(string(dir), "controlplane"))); err != nil {
		return config, err
	}
	config.Hostname, _ = os.Hostname() // without one, the server says that the name is not valid
	if config.OnChange, err = f.hook(dir); err != nil {
		return config, err
	}
	saved, err := dir.Load()
	if err != nil {
		return config, err
	}
	err = f.complete(&config, saved)
	return config, err
}

func (f *agentFlags) hook(dir state.Dir) (func(context.Context, []string) error, error) {
	if f.onChange == "" {
		return nil, nil
	}
	hook, err := command.Parse(f.onChange)
	if err != nil {
		return nil, usage("--on-change: %v", err)
	}
	return func(ctx context.Context, changed []string) error {
		_, err := hook.Run(ctx, hookTimeout, "MUSTER_STATE_DIR="+string(dir), "MUSTER_CHANGED="+strings.Join(changed, " "))
		return err
	}, nil
}
