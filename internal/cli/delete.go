package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

func newDelete(a *admin) *cobra.Command {
	return group("delete", "Delete a grant or a webhook key, or cancel a ticket",
		deleteCommand(a, "grant", "Delete a grant that has no members, and cancel its tickets", (*client.Client).DeleteGrant),
		deleteCommand(a, "ticket", "Cancel a ticket, named by its ID", (*client.Client).CancelTicket),
		newDeleteWebhookKey(a))
}

func deleteCommand(a *admin, kind, short string, remove func(*client.Client, context.Context, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: kind + " NAME", Aliases: []string{kind + "s"}, Short: short, Args: cobra.ExactArgs(1)}
	return a.command(cmd, func(in invocation) error {
		change := api.Change{Kind: kind, Name: objectName(in.args[0]), Action: api.ActionDeleted}
		if err := remove(in.client, in.ctx, change.Name); err != nil {
			return err
		}
		return show(in.printer, change, func(p *page) { describeChanges(p, []api.Change{change}, false) })
	})
}
