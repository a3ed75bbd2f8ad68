package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/lib/version"
)

func newVersion() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this program's version", Args: cobra.NoArgs}
	p := newPrinter(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return show(p, struct {
			Version  string `json:"version"`
			Platform string `json:"platform"`
		}{version.String(), runtime.GOOS + "/" + runtime.GOARCH}, func(p *page) { p.line("muster %s", version.String()) })
	}
	return cmd
}
