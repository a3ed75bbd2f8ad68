package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/cli/console"
	"github.com/muster-k8s/muster/internal/lib/host"
)

// uiResult is the result of `muster ui`.
type uiResult struct {
	URL string `json:"url"`
}

func newUI(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui [--listen 127.0.0.1:PORT] [--view URL]",
		Short: "Serve the web console to a browser on this machine",
		Long: `The command prints an address that works only once. The browser that opens
the address acts with your credentials until you stop the command.

Guide: docs/how-to/use-the-console.md`,
		Example: `# Start the console on a free port, and print its address.
muster ui

# Start at the view that someone else has copied from their console.
muster ui --view 'http://127.0.0.1:41207/#fleet?grant=paris&member=worker-1'`,
		Args: cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:0",
		"listen on this loopback `HOST:PORT`; port 0 picks a free port")
	view := cmd.Flags().String("view", "", "start at the view, filters and member of this `URL` from any console")
	return a.command(cmd, func(in invocation) error { return serveConsole(in, *listen, *view) })
}

func serveConsole(in invocation, listen, view string) error {
	address, err := console.ParseLoopback(listen)
	if err != nil {
		return err
	}

	ctx, stop := untilSignal(in.cmd)
	defer stop()

	// Any call to the server tests the credentials. Report bad ones now, before the user opens the one-time address.
	if _, err := in.client.Grants(ctx); err != nil {
		return err
	}

	listener, err := host.Listen("--listen", address.String())
	if err != nil {
		return err
	}
	defer listener.Close()

	ui := console.New(in.client, listener)
	result := uiResult{URL: ui.URL(view)}
	if err := show(in.printer, result, func(p *page) { p.line("%s", result.URL) }); err != nil {
		return err
	}
	in.note("Open that address in a browser. It works once. Ctrl-C ends the console.")
	return ui.Serve(ctx)
}
