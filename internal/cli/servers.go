package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/display"
)

var servers = collection[api.ServerStatus]{
	name:    "server",
	example: "yb34wt4d6gjg",
	list: func(c *client.Client, ctx context.Context) ([]api.ServerStatus, error) {
		return c.Servers.List(ctx)
	},
	get: func(c *client.Client, ctx context.Context, id string) (*api.ServerStatus, error) {
		return c.Servers.Get(ctx, id)
	},
	columns: []string{"ID", "STATE", "ADDRESSES", "VERSION", "ADMIN KEY", "SEEN"},
	row:     serverRow,
}

func serverRow(s api.ServerStatus) []string {
	adminKey := ""
	if s.AdminKey != "" {
		adminKey = s.AdminKey.Short()
	}
	return []string{s.ID, string(s.State), commaList(s.Addresses), s.Version, adminKey, display.RelativeTime(s.SeenAt)}
}

func newDeleteServer(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "server ID",
		Aliases: []string{"servers"},
		Short:   "Retire a server that has stopped, with its addresses and its administrator key",
		Long: `ID is the ID that "muster get servers" shows. Stop the server first. Afterwards,
its admin.yaml and all copies of that file are refused, and its data directory
no longer starts.

The server's token and its credentials for etcd still open the store.

Guide: docs/how-to/replace-a-server.md`,
		Example: `# Retire a server whose machine is gone.
muster delete server yb34wt4d6gjg`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: servers.completion(a),
	}
	return a.command(cmd, func(in invocation) error {
		id := objectName(in.args[0])
		if err := in.client.Servers.Delete(in.ctx, id); err != nil {
			return err
		}
		in.note("The server's disk and token still open the store. Erase them, or see docs/how-to/replace-a-server.md.")
		return showChange(in.printer, api.Change{Kind: servers.name, Name: id, Action: api.ActionDeleted})
	})
}
