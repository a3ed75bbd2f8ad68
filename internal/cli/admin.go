package cli

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/server"
)

// admin finds an administrator's credentials.
type admin struct{ file string }

func (a *admin) register(root *cobra.Command) {
	root.PersistentFlags().StringVar(&a.file, "admin", "", "an administrator's credentials `file` (default: $MUSTER_ADMIN, or admin.yaml in the default data directory)")
}

func (a *admin) path() string {
	dataDir := cmp.Or(os.Getenv("MUSTER_DATA_DIR"), defaultDir("server"))
	return cmp.Or(a.file, os.Getenv("MUSTER_ADMIN"), filepath.Join(dataDir, server.AdminFile))
}

func (a *admin) open() (*client.Client, error) {
	path := a.path()
	c, err := client.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, usage("there are no admin credentials at %s", path).
			WithHint("`muster server` writes admin.yaml into its data directory: name that file with --admin or MUSTER_ADMIN")
	} else if err != nil {
		return nil, usage("cannot use the admin credentials: %v", err)
	}
	return c, nil
}

// invocation is what a command of an administrator runs with.
type invocation struct {
	*printer
	ctx    context.Context
	client *client.Client
	args   []string
}

// command completes cmd with the flag -o and a connection to the server.
func (a *admin) command(cmd *cobra.Command, run func(invocation) error) *cobra.Command {
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if slices.ContainsFunc(args, func(arg string) bool { return objectName(arg) == "" }) {
			return usage("a name is empty").WithHint("is a shell variable unset?")
		}
		c, err := a.open()
		if err != nil {
			return err
		}
		defer c.Close()
		return run(invocation{printer: p, ctx: cmd.Context(), client: c, args: args})
	}
	return cmd
}
