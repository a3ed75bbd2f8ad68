package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

func newRelay() *cobra.Command {
	var f daemonFlags
	var r relay.Relay
	cmd := &cobra.Command{
		Use:   "relay --listen HOST:PORT --allow-server PIN...",
		Short: "Pass connections on to servers that are behind NAT",
		Long: `Pass connections on to servers that are behind NAT. A relay keeps no state,
and sees only ciphertext. muster status shows a server's pin.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	f.register(flags)
	listen := flags.String("listen", ":7443", "`HOST:PORT` to listen on")
	pins := flags.StringSlice("allow-server", nil, "the `pin` of a server that may register; may be repeated")
	flags.IntVar(&r.MaxConnections, "max-connections", relay.DefaultMaxConnections, "how many connections may be open at a time")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if r.Log, err = f.load(cmd); err != nil {
			return err
		}
		if len(*pins) == 0 || r.MaxConnections < 2 {
			return usage("a relay needs --allow-server, and room for 2 connections or more").WithHint("`muster status` shows a server's pin")
		}
		r.Allow = make([]api.Pin, len(*pins))
		for i, pin := range *pins {
			if err := r.Allow[i].UnmarshalText([]byte(pin)); err != nil {
				return usage("--allow-server: %v", err)
			}
		}
		listener, err := host.Listen("--listen", *listen)
		if err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd)
		defer stop()
		r.Log.Info("relaying", "listen", listener.Addr())
		return r.Serve(ctx, listener)
	}
	return cmd
}
