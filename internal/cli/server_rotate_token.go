package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/server"
)

func newServerRotateToken() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "rotate-token --new-token-file FILE | --new-seal-key URI",
		Short: "Change the server token, which encrypts the keys and secrets in the store",
		Long: `If the store is in the data directory, stop the server first. Servers that use
etcd keep running, and need the new token at their next start. The command is
safe to repeat.

Earlier backups still need the old token, so make a new backup afterwards.

Guide: docs/how-to/change-the-server-token.md`,
		Example: `# Change the token of a stopped server that uses the default data directory.
muster server rotate-token --new-token-file new-token`,
		Args: cobra.NoArgs,
	}
	f.registerForStore(cmd)
	newTokenFile := cmd.Flags().String("new-token-file", "", "read the new token from this `file`")
	newSealKey := cmd.Flags().String("new-seal-key", "", "change to the seal key at this `URI`, and not to a token")
	cmd.MarkFlagsMutuallyExclusive("new-token-file", "new-seal-key")
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.load(cmd); err != nil {
			return err
		}
		if *newSealKey != "" {
			return changeSealKey(cmd.Context(), p, f.Config, *newSealKey)
		}
		if *newTokenFile == "" {
			return usageError("--new-token-file is missing").
				WithHint("make a token with `head -c 32 /dev/urandom | base64`")
		}
		changed, err := server.RotateToken(cmd.Context(), f.Config, *newTokenFile)
		if err != nil {
			return err
		}

		if f.TokenFile != "" {
			p.note("Put the new token in each server's --token-file before its next start.")
		}
		if f.SealKey != "" {
			p.note("Remove --seal-key from each server before its next start, and give it the token with --token-file.")
			p.note("Earlier backups open only with the seal key, so make a new backup.")
		} else {
			p.note("Earlier backups open only with the old token, so make a new backup.")
		}
		return show(p, lockChange{Changed: changed}, func(p *page) { p.line("the new token opens the store") })
	}
	return cmd
}

// lockChange is the result of `muster server rotate-token`.
type lockChange struct {
	Changed bool `json:"changed"`
}

func changeSealKey(ctx context.Context, p *printer, config server.Config, uri string) error {
	changed, err := server.ChangeSealKey(ctx, config, uri)
	if err != nil {
		return err
	}

	p.note("Give each server the new --seal-key before its next start.")
	p.note("Earlier backups open only with the old token or seal key, so make a new backup.")
	return show(p, lockChange{Changed: changed}, func(p *page) { p.line("the new seal key opens the store") })
}
