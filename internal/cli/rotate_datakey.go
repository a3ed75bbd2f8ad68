package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
)

func newRotateDataKey(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "data-key",
		Short: "Replace the data key, which encrypts and authenticates the store",
		Long: `The servers keep running. They rewrite every record under the new key, and then
drop the old key. If the command is interrupted, the servers finish by
themselves. Run the command again to wait for them.

The server token opens the new data key too. If the token may be known to
someone else, first write a new token into every server's token file, and add
--new-token.

Guide: docs/how-to/rotate-the-data-key.md`,
		Example: `# Replace the data key.
muster rotate data-key

# Also change to the token that is now in the servers' token files.
muster rotate data-key --new-token`,
		Args: cobra.NoArgs,
	}
	var request api.DataKeyRequest
	cmd.Flags().BoolVar(&request.NewToken, "new-token", false,
		"make the token that is now in the servers' token files the store's token")
	wait := newRewriteWait(cmd)

	return a.command(cmd, func(in invocation) error {
		status, err := wait.run(in, func() (*api.StoreStatus, error) {
			return in.client.Store.RotateDataKey(in.ctx, request)
		})
		if err != nil {
			return err
		}
		err = show(in.printer, status, func(p *page) { p.line("the store uses data key %s", status.DataKey) })

		switch {
		case status.NewToken:
			in.note("The new token opens the store. Earlier backups need the old token.")
		case status.SealKey == "":
			in.note("This rotation kept the server token, which also opens the new key. If the token may be known to " +
				"someone else, write a new one into every server's token file, and run this again with --new-token.")
		}
		in.note("next: make a new backup")
		return err
	})
}
