package cli

// This file holds what `server install`, `agent install` and `agent uninstall` share.

import (
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/cli/install"
)

// serviceFlags returns the flags that are set, except the named ones, as arguments for a systemd service.
//
// The service starts in another directory and with another environment. So the result includes the flags that came from
// the environment or from --config, and every path in it is absolute.
func serviceFlags(cmd *cobra.Command, except ...string) []string {
	except = append(except, "config", "root", "output")

	var args []string
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || slices.Contains(except, flag.Name) {
			return
		}
		for _, value := range valuesOfFlag(flag) {
			if isPathFlag(flag) && value != "" {
				value, _ = filepath.Abs(value) // This fails only if the process has no working directory.
			}
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	return args
}

func valuesOfFlag(flag *pflag.Flag) []string {
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{flag.Value.String()}
}

// isPathFlag reports whether a flag's help text calls its value a `file` or a `directory`.
func isPathFlag(flag *pflag.Flag) bool {
	placeholder, _ := pflag.UnquoteUsage(flag)
	return placeholder == "file" || placeholder == "directory"
}

// changedFiles is the result of a command that installs or uninstalls a service.
type changedFiles struct {
	Changed bool     `json:"changed"`
	Files   []string `json:"files"`
}

// showChangedFiles prints the files that were written or removed under root.
func showChangedFiles(p *printer, root install.Root, changes install.Changes) error {
	if !root.RunsSystemd() {
		p.note("No systemd runs under %s, so no service was started or stopped.", root.Path("/"))
	}

	result := changedFiles{
		Changed: len(changes) > 0,
		Files:   append([]string{}, changes...), // An empty list is [] in JSON, and not null.
	}
	return show(p, result, func(p *page) {
		for _, path := range changes {
			p.line("changed %s", path)
		}
		if len(changes) == 0 {
			p.line("nothing to change")
		}
	})
}
