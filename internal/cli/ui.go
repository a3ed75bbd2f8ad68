package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/cli/console"
	"github.com/muster-k8s/muster/internal/lib/host"
)

func newUI(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui [--listen 127.0.0.1:PORT]",
		Short: "Serve the console, for a browser on this machine",
		Long: `Serve the console, for a browser on this machine.

The address that this prints works once. The tab that opens it acts with your
credentials until this command ends.`,
		Args: cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:0", "loopback `HOST:PORT` to listen on; port 0 is any free one")
	return a.command(cmd, func(in invocation) error {
		address, err := console.Loopback(*listen)
		if err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd)
		defer stop()
		// Wrong credentials are named here, before the one-time address is spent on them.
		if _, err := in.client.Keysets(ctx); err != nil {
			return err
		}
		listener, err := host.Listen("--listen", address.String())
		if err != nil {
			return err
		}
		defer listener.Close()
		c := console.New(in.client, listener)
		err = show(in.printer, map[string]string{"url": c.URL()}, func(p *page) { p.line("%s", c.URL()) })
		if err != nil {
			return err
		}
		in.note("Open that address in a browser. It works once. Ctrl-C ends the console.")
		return c.Serve(ctx)
	})
}
