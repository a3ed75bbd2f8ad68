package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/storage/backup"
)

// saved is what `muster backup` reports.
type saved struct {
	File      string    `json:"file"`
	Pin       api.Pin   `json:"pin"`
	CreatedAt time.Time `json:"createdAt"`
}

func newBackup(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup --out FILE",
		Short: "Save an encrypted copy of the running server's store",
		Long: `Save an encrypted copy of the running server's store, as of one instant.

It opens with the server token, which it does not hold: keep both, apart. FILE is
replaced only by a backup that is whole.`,
		Args: cobra.NoArgs,
	}
	out := cmd.Flags().String("out", "", "`file` to write, or - for standard output")
	return a.command(cmd, func(run invocation) error {
		var header backup.Header
		download := func(w io.Writer) error {
			ctx, cancel := context.WithTimeout(run.ctx, api.BackupTimeout)
			defer cancel()
			body, err := run.client.Backup(ctx)
			if err != nil {
				return err
			}
			defer body.Close()
			if header, err = backup.Check(io.TeeReader(body, w)); err != nil {
				return errors.New("no backup was saved: " + err.Error()) // without its code: the fault is not the user's
			}
			return nil
		}
		switch info, err := os.Stat(*out); {
		case *out == "":
			return usage("--out is missing").WithHint("name the file to write")
		case *out == "-":
			return download(cmd.OutOrStdout())
		case err == nil && !info.Mode().IsRegular():
			return usage("--out %s is not a regular file", *out).WithHint("name a file, or - for standard output")
		}
		if err := atomicfile.Fill(*out, download); err != nil {
			return fmt.Errorf("cannot write %s: %w", *out, err)
		}
		run.note("It opens only with the server token as it is now. Keep a copy of that too, elsewhere.")
		return show(run.printer, saved{*out, header.Pin, header.CreatedAt}, func(p *page) { p.line("saved %s", *out) })
	})
}
