package cli

import (
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// What the commands that install and uninstall have in common.

func rootFlag(flags *pflag.FlagSet, root *string) {
	flags.StringVar(root, "root", "", "`directory` that stands for / in every path that is not given")
}

func findRoot(path string) (install.Root, error) {
	if path == "" {
		return "", nil
	}
	abs, err := absolute("--root", path)
	if abs == "/" {
		return "", err
	}
	return install.Root(abs), err
}

// absolute returns a path that can stand in a unit or an environment file.
func absolute(flag, path string) (string, error) {
	abs, err := filepath.Abs(path)
	if path == "" || abs != display.Printable(abs) {
		return "", usage("%s must be a path without control characters", flag)
	}
	return abs, err
}

// serviceFlags returns the flags that were set, from whichever source, for a
// service that starts in another directory and environment.
func serviceFlags(cmd *cobra.Command, except ...string) (args []string) {
	except = append(except, "config", "root", "output")
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || slices.Contains(except, flag.Name) {
			return
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if kind, _ := pflag.UnquoteUsage(flag); (kind == "file" || kind == "directory") && value != "" {
				value, _ = filepath.Abs(value) // it fails only without a working directory
			}
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	return args
}

// installed is what those commands report.
type installed struct {
	Changed bool     `json:"changed"`
	Files   []string `json:"files"`
}

func showChanges(p *printer, root install.Root, changes install.Changes) error {
	if !root.Live() {
		p.note("No systemd runs under %s, so no service was started or stopped.", root.Path("/"))
	}
	return show(p, installed{len(changes) > 0, append([]string{}, changes...)}, func(p *page) {
		for _, path := range changes {
			p.line("changed %s", path)
		}
		if len(changes) == 0 {
			p.line("nothing to change")
		}
	})
}
