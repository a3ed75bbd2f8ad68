package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/server"
)

func newBackupVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify --from FILE --token-file FILE",
		Short: "Check that a backup is complete, and that a token opens it",
		Long: `The command decrypts every record, as a restore would. It writes nothing, and it
needs no running server.

Guide: docs/how-to/back-up-a-server.md`,
		Example: `# Test a backup with the copy of the token that you keep elsewhere.
muster backup verify --from muster.backup --token-file token-copy`,
		Args: cobra.NoArgs,
	}

	var f serverFlags
	f.registerForStore(cmd)
	for _, name := range []string{"datastore", "datastore-ca", "datastore-cert", "datastore-key"} {
		cmd.Flags().Lookup(name).Hidden = true
	}
	cmd.Flags().Lookup("data-dir").Usage = "without --token-file, use the token in this `directory`"
	from := cmd.Flags().String("from", "", "read the backup from this `file`")
	p := newPrinter(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.load(cmd); err != nil {
			return err
		}
		if *from == "" {
			return usageError("--from is missing").WithHint("name a file that `muster backup` wrote")
		}
		summary, err := server.VerifyBackup(cmd.Context(), f.Config, *from)
		if err != nil {
			return err
		}

		return show(p, summary, func(p *page) {
			p.line("verified %d records in the backup of %s, with pin %s",
				summary.Records, display.Timestamp(summary.CreatedAt), summary.Pin)
		})
	}
	return cmd
}
