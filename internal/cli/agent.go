package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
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
	"github.com/muster-k8s/muster/internal/command"
	"github.com/muster-k8s/muster/internal/host"
	"github.com/muster-k8s/muster/internal/link"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/text"
)

// hookTimeout bounds one run of --on-change.
const hookTimeout = 2 * time.Minute

type agentFlags struct {
	daemonFlags
	ticket, ticketFile string
	stateDir, name     string
	forward, expose    []string
	// forwards and exposes are those two, once checked.
	forwards, exposes []api.Service
	servers           []string
	evidence          evidenceFlags
	kubeletConfig     string
	controlPlaneDir   string
	onChange          string
	restartKubelet    bool
	once              bool
	timeout           duration
}

func newAgent() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Join this machine, and keep its certificates current",
		Long: `Join this machine, and keep its certificates current.

The agent writes kubelet.kubeconfig, kubelet.yaml, node.env, pki/ and secrets/
into its state directory. Once it has joined, it needs neither ticket nor evidence.`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd, p) }
	f.register(cmd.Flags())
	cmd.AddCommand(newAgentStatus(), newAgentInstall(new(agentFlags)), newAgentUninstall())
	return cmd
}

func (f *agentFlags) register(flags *pflag.FlagSet) {
	f.daemonFlags.register(flags)
	flags.StringVar(&f.ticket, "ticket", "", "the `ticket`; other users of this machine can see it here, so scripts use --ticket-file")
	flags.StringVar(&f.ticketFile, "ticket-file", "", "`file` that holds the ticket")
	flags.StringVar(&f.stateDir, "state-dir", defaultDir("agent"), "`directory` for the agent's state and the files that it writes")
	flags.StringVar(&f.name, "name", "", "`name` to ask for, unless the grant takes it from the evidence (default: the host name)")
	flags.StringSliceVar(&f.servers, "server", nil, "`HOST:PORT` to use in place of the ticket's addresses; may be repeated")
	flags.StringSliceVar(&f.forward, "forward", nil, "`NAME=HOST:PORT`: listen there for a service of the server; may be repeated")
	flags.StringSliceVar(&f.expose, "expose", nil, "`NAME=HOST:PORT`: let the server reach that; may be repeated")
	f.evidence.register(flags)
	flags.StringVar(&f.kubeletConfig, "kubelet-config", "", "the node's own KubeletConfiguration `file`, to build on in place of the cluster's")
	flags.StringVar(&f.controlPlaneDir, "controlplane-dir", "", "`directory` for the keys of role controlplane: kubeadm's pki, or k3s's server (default: controlplane, in the state directory)")
	flags.BoolVar(&f.restartKubelet, "restart-kubelet", false, "restart the kubelet through systemd, in turn with other nodes, when its bundle or configuration changes")
	flags.StringVar(&f.onChange, "on-change", "", "`command` to run when files change; $MUSTER_CHANGED lists them")
	flags.BoolVar(&f.once, "once", false, "join or sync, write the files, and exit")
	flags.Var(&f.timeout, "timeout", "how long to wait for the first success (default: for ever)")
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
	if f.once && len(f.forwards)+len(f.exposes) > 0 {
		config.Log.Warn("with --once there is no link, so --forward and --expose have no effect")
	}
	ctx, stop := untilSignal(cmd)
	defer stop()
	result, err := f.runAgent(ctx, dir, config)
	switch stopped := errors.Is(err, context.Canceled); {
	case stopped && f.once:
		return errors.New("stopped by a signal before the work was done; running the command again goes on with it")
	case stopped:
		return nil
	case err != nil:
		return err
	}
	if result.SecretsDelayed != "" {
		p.note("warning: the secrets are delayed: %s", text.Redact(result.SecretsDelayed))
	}
	return show(p, result, func(page *page) {
		if result.Changed {
			page.line("member %s: updated %s in %s", result.Member.Name, strings.Join(result.Files, ", "), dir)
		} else {
			page.line("member %s: the files in %s are up to date", result.Member.Name, dir)
		}
	})
}

// agentConfig checks the flags. It changes nothing, so bad input leaves no trace.
func (f *agentFlags) agentConfig(dir state.Dir, log *slog.Logger) (config agent.Config, err error) {
	config = agent.Config{
		Home: dir, Output: output.Machine{Dir: output.Dir(dir), Base: f.kubeletConfig, Root: string(f.root)}, Links: new(link.Holder),
		Servers: f.servers, Name: names.Normalize(f.name), Once: f.once, Timeout: time.Duration(f.timeout),
		Connect: agent.Connect, Addresses: host.Addresses, Now: time.Now, Log: log,
		Ready: func() { notifySystemd(log, daemon.SdNotifyReady) },
		Linked: func(link *api.Link) {
			var note []byte
			if link != nil {
				note, _ = json.Marshal(link) // it is two plain values
			}
			dir.Leave(state.Link, string(note))
		},
		Waiting: func(reason string) {
			reason = text.Redact(reason)
			dir.Leave(state.Waiting, reason)
			notifySystemd(log, "STATUS="+text.Printable(reason))
		},
	}
	if f.restartKubelet {
		config.Restart = f.root.RestartNode
	}
	if config.ControlPlaneDir, err = absolute("--controlplane-dir", cmp.Or(f.controlPlaneDir, filepath.Join(string(dir), "controlplane"))); err != nil {
		return config, err
	}
	config.Hostname, _ = os.Hostname() // without one, the server says that the name is not valid
	if f.name != "" {
		if err := names.CheckDNS(config.Name); err != nil {
			return config, usage("--name: %v", err)
		}
	}
	for _, address := range f.servers {
		if err := names.CheckAddress(address); err != nil {
			return config, usage("--server: %v", err)
		}
	}
	if f.forwards, err = parseServices("--forward", f.forward); err != nil {
		return config, err
	}
	if f.exposes, err = parseServices("--expose", f.expose); err != nil {
		return config, err
	}
	if config.OnChange, err = f.hook(dir); err != nil {
		return config, err
	}
	saved, err := dir.Load()
	if err != nil {
		return config, err
	}
	if config.Ticket, err = f.findTicket(saved, log); err != nil {
		return config, err
	}
	config.Keys = f.evidence.keys(saved)
	config.Sources, err = f.evidence.sources(f.root, config.Ticket)
	return config, err
}

// findTicket returns nil if the agent has state and can do without.
func (f *agentFlags) findTicket(saved *state.State, log *slog.Logger) (*api.Ticket, error) {
	switch {
	case f.ticket != "" && f.ticketFile != "":
		return nil, usage("give --ticket or --ticket-file, not both")
	case f.ticket != "":
		ticket, err := api.ParseTicket(f.ticket)
		return &ticket, err
	case f.ticketFile == "" && saved == nil:
		return nil, agent.NoTicket()
	case f.ticketFile == "":
		return nil, nil
	}
	ticket, err := readTicket(f.ticketFile)
	if err != nil && saved != nil && saved.Joined() {
		log.Info("going on without the ticket, since this machine has joined", "reason", err)
		return nil, nil
	}
	return &ticket, err
}

func readTicket(path string) (api.Ticket, error) {
	if strings.HasPrefix(path, "muster1_") {
		return api.Ticket{}, usage("--ticket-file was given a ticket, not the name of a file").WithHint("use --ticket")
	}
	content, err := text.ReadFile(path, 2*api.MaxTicketLength)
	if err != nil {
		return api.Ticket{}, usage("cannot read the ticket: %v", err)
	}
	return api.ParseTicket(text.Word(content))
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
