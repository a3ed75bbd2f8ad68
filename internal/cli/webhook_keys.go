package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

var webhookKeys = collection[api.WebhookKey]{
	"webhook-key", (*client.Client).WebhookKeys, (*client.Client).WebhookKey,
	[]string{"NAME", "HOST", "LAST USED", "FROM", "AGE"}, webhookKeyRow, describeWebhookKey,
}

func webhookKeyRow(k api.WebhookKey) []string {
	return []string{k.Name, k.Host, relative(k.LastUsedAt), k.LastUsedFrom, age(k.AllowedAt)}
}

func describeWebhookKey(p *page, k api.WebhookKey) {
	p.field("Name", k.Name)
	p.field("Key", string(k.Key))
	p.field("Host", k.Host)
	p.field("Allowed", moment(k.AllowedAt))
	p.field("Allowed by", k.AllowedBy)
	p.field("Last used", moment(k.LastUsedAt))
	p.field("Last used from", k.LastUsedFrom)
}

func newDeleteWebhookKey(a *admin) *cobra.Command {
	var force bool
	cmd := deleteCommand(a, webhookKeys.name, "Stop a key from asking the revocation webhook",
		func(c *client.Client, ctx context.Context, name string) error {
			return c.DeleteWebhookKey(ctx, api.WebhookKeyDeletion{Name: name, Force: force})
		})
	cmd.Long = `Stop a key from asking the revocation webhook, permanently and on every server.

An API server that still uses the key stops enforcing revocation: it accepts
revoked nodes, and its clients see no error. If it was set up with --fail-closed,
it refuses all nodes instead. To avoid both, first run "muster kube setup --new-key"
on its machine, and restart the API server.`
	cmd.Flags().BoolVar(&force, "force", false, "delete the key even if it was used in the last 3 minutes")
	return cmd
}
