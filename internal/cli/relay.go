package cli

import (
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

type relayFlags struct {
	daemonFlags
	listen         string
	allowedServers []string
	maxConnections int
	metricsListen  string
}

func newRelay() *cobra.Command {
	var f relayFlags
	cmd := &cobra.Command{
		Use:   "relay --allow-server PIN...",
		Short: "Run a relay, so that agents can reach a server behind NAT",
		Long: `Run the relay on a machine that both the server and the agents can reach. Then
give its address to the server as --relay. A relay keeps no state, and sees only
encrypted traffic.

Guide: docs/how-to/use-a-relay.md`,
		Example: `# Relay for one server. Replace PIN with the pin that "muster status" shows.
muster relay --listen :7443 --allow-server PIN`,
		Args: cobra.NoArgs,
		RunE: f.run,
	}
	f.register(cmd.Flags())
	cmd.AddCommand(newRelayInstall(), newRelayUninstall())
	return cmd
}

func (f *relayFlags) register(flags *pflag.FlagSet) {
	f.daemonFlags.register(flags)
	flags.StringVar(&f.listen, "listen", ":7443", "listen on this `HOST:PORT`")
	flags.StringSliceVar(&f.allowedServers, "allow-server", nil,
		"let the server with this `pin`, or a successor of this pin, register at the relay (repeatable)")
	flags.IntVar(&f.maxConnections, "max-connections", relay.DefaultMaxConnections,
		"the largest `number` of open connections")
	flags.StringVar(&f.metricsListen, "metrics-listen", "", metricsUsage)
}

// allowedPins checks the flags, and returns the pins of --allow-server.
func (f *relayFlags) allowedPins() ([]api.Pin, error) {
	if len(f.allowedServers) == 0 {
		return nil, usageError("a relay needs --allow-server").WithHint("`muster status` shows a server's pin")
	}
	if f.maxConnections < 2 {
		return nil, usageError("--max-connections must be 2 or more")
	}

	pins := make([]api.Pin, len(f.allowedServers))
	for i, text := range f.allowedServers {
		if err := pins[i].UnmarshalText([]byte(text)); err != nil {
			return nil, usageError("--allow-server: %v", err)
		}
	}
	return pins, nil
}

func (f *relayFlags) run(cmd *cobra.Command, _ []string) error {
	log, err := f.load(cmd)
	if err != nil {
		return err
	}
	pins, err := f.allowedPins()
	if err != nil {
		return err
	}

	listener, err := host.Listen("--listen", f.listen)
	if err != nil {
		return err
	}

	ctx, stop := untilSignal(cmd)
	defer stop()

	r := relay.Relay{Allow: pins, MaxConnections: f.maxConnections, Log: log}
	if f.metricsListen != "" {
		metricsListener, err := host.Listen("--metrics-listen", f.metricsListen)
		if err != nil {
			return err
		}
		go metrics.Serve(ctx, metricsListener, r.Metrics())
	}

	log.Info("relaying", "listen", listener.Addr())
	notifySystemd(log, daemon.SdNotifyReady)
	return r.Serve(ctx, listener)
}
