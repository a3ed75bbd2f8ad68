package cli

import "github.com/spf13/cobra"

func newCA(a *admin) *cobra.Command {
	return group("ca", "Work with the server's certificate authorities", newCAExport(a))
}

func newCAExport(a *admin) *cobra.Command {
	cmd := &cobra.Command{Use: "export KEYSET", Short: "Print a keyset's trust bundle, as PEM", Args: cobra.ExactArgs(1)}
	return a.command(cmd, func(in invocation) error {
		k, err := in.client.Keyset(in.ctx, objectName(in.args[0]))
		if err != nil {
			return err
		}
		return show(in.printer, k, func(p *page) { p.lines(k.Bundle) })
	})
}
