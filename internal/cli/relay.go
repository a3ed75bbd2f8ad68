package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

type relayFlags struct {
	daemonFlags
	listen         string
	allowedServers []string
	maxConnections int
}

func newRelay() *cobra.Command {
	var f relayFlags
	cmd := &cobra.Command{
		Use:   "relay --listen HOST:PORT --allow-server PIN...",
		Short: "Forward connections to servers that are behind NAT",
		Long: `Forward connections to servers that are behind NAT.

A relay keeps no state, and sees only encrypted traffic. To find a server's pin,
run "muster status".`,
		Args: cobra.NoArgs,
		RunE: f.run,
	}

	flags := cmd.Flags()
	f.register(flags)
	flags.StringVar(&f.listen, "listen", ":7443", "`HOST:PORT` to listen on")
	flags.StringSliceVar(&f.allowedServers, "allow-server", nil,
		"the `pin` of a server that may register; may be repeated")
	flags.IntVar(&f.maxConnections, "max-connections", relay.DefaultMaxConnections,
		"how many connections may be open at a time")
	return cmd
}

func (f *relayFlags) run(cmd *cobra.Command, _ []string) error {
	log, err := f.load(cmd)
	if err != nil {
		return err
	}
	if len(f.allowedServers) == 0 || f.maxConnections < 2 {
		return usageError("a relay needs --allow-server, and --max-connections must be 2 or more").
			WithHint("`muster status` shows a server's pin")
	}

	pins := make([]api.Pin, len(f.allowedServers))
	for i, text := range f.allowedServers {
		if err := pins[i].UnmarshalText([]byte(text)); err != nil {
			return usageError("--allow-server: %v", err)
		}
	}

	listener, err := host.Listen("--listen", f.listen)
	if err != nil {
		return err
	}

	ctx, stop := untilSignal(cmd)
	defer stop()

	log.Info("relaying", "listen", listener.Addr())
	r := relay.Relay{Allow: pins, MaxConnections: f.maxConnections, Log: log}
	return r.Serve(ctx, listener)
}
