package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

func newDelete(a *admin) *cobra.Command {
	const deleteGrant = "Delete a grant that has no members, and cancel its tickets"
	return group("delete", "Delete a grant or a webhook key, or cancel a ticket",
		deleteCommand(a, "grant", deleteGrant, (*client.Client).DeleteGrant),
		deleteCommand(a, "ticket", "Cancel a ticket, named by its ID", (*client.Client).CancelTicket),
		newDeleteWebhookKey(a),
	)
}

// deleteFunc deletes the named object on the server.
type deleteFunc = func(*client.Client, context.Context, string) error

// deleteCommand returns a command that deletes one object of a kind.
func deleteCommand(a *admin, kind, short string, remove deleteFunc) *cobra.Command {
	cmd := &cobra.Command{
		Use:     kind + " NAME",
		Aliases: []string{kind + "s"},
		Short:   short,
		Args:    cobra.ExactArgs(1),
	}
	return a.command(cmd, func(in invocation) error {
		name := objectName(in.args[0])
		if err := remove(in.client, in.ctx, name); err != nil {
			return err
		}
		return showChange(in.printer, api.Change{Kind: kind, Name: name, Action: api.ActionDeleted})
	})
}

func newDeleteWebhookKey(a *admin) *cobra.Command {
	var force bool
	remove := func(c *client.Client, ctx context.Context, name string) error {
		return c.DeleteWebhookKey(ctx, api.WebhookKeyDeletion{Name: name, Force: force})
	}

	cmd := deleteCommand(a, webhookKeys.name, "Stop a key from calling the revocation webhook", remove)
	cmd.Long = `Stop a key from calling the revocation webhook, permanently and on every server.

An API server that still uses the key stops enforcing revocation: it accepts
revoked nodes, and its clients see no error. If it was set up with --fail-closed,
it refuses all nodes instead. To avoid both, first run "muster kube setup --new-key"
on its machine, and restart the API server.`
	cmd.Flags().BoolVar(&force, "force", false, "delete the key even if it was used in the last 3 minutes")
	return cmd
}
