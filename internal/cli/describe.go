package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/display"
)

func newDescribe(a *admin) *cobra.Command {
	return group("describe", "Show the details of one grant, member, ticket, keyset, webhook key or AdminRule",
		grants.describeCommand(a),
		newDescribeMember(a),
		tickets.describeCommand(a),
		keysets.describeCommand(a),
		webhookKeys.describeCommand(a),
		adminRules.describeCommand(a),
	)
}

// newDescribeCommand returns the subcommand of describe for this kind, without the function that it runs.
func (c collection[T]) newDescribeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     c.name + " NAME",
		Aliases: []string{c.name + "s"},
		Short:   "Show the details of one " + c.noun(),
		Example: fmt.Sprintf("# Show everything about the %s %s.\nmuster describe %s %[2]s",
			c.noun(), c.example, c.name),
		Args: cobra.ExactArgs(1),
	}
}

// describeCommand returns the subcommand of describe for this kind.
func (c collection[T]) describeCommand(a *admin) *cobra.Command {
	return a.command(c.newDescribeCommand(), func(in invocation) error {
		item, err := c.get(in.client, in.ctx, objectName(in.args[0]))
		if err != nil {
			return err
		}
		return show(in.printer, item, func(p *page) { c.describe(p, *item) })
	})
}

func describeGrant(p *page, g api.Grant) {
	document, _ := yaml.Marshal(g) // This cannot fail, because the grant was decoded from JSON.
	p.lines(string(document))
}

func describeMember(p *page, m api.Member) { p.sections(describe.Member(m)...) }

func describeTicket(p *page, t api.TicketRecord) {
	p.field("Name", t.Name)
	p.field("State", string(t.State))
	p.field("Grant", t.Grant)
	p.field("For member", t.Member)
	p.field("Used", fmt.Sprintf("%d of %d", t.Used, t.Uses))
	p.field("Created", display.TimeWithAge(t.CreatedAt))
	p.field("Created by", t.CreatedBy)
	p.field("Expires", display.TimeWithAge(t.ExpiresAt))
}

func describeKeyset(p *page, k api.Keyset) {
	p.field("Name", k.Name)
	p.field("Signer", describeSigner(k.Signer))

	p.blank()
	p.row("KEYPAIR", "STATE", "SUBJECT", "EXPIRES")
	for _, keypair := range k.Keypairs {
		p.row(keypair.ID, string(keypair.State), keypair.Subject, display.RelativeTime(keypair.NotAfter))
	}
	for _, keypair := range k.Keypairs {
		if keypair.KeyURI != "" {
			p.blank()
			p.line("The key of keypair %s is %s", keypair.ID, keypair.KeyURI)
		}
	}
}

func describeWebhookKey(p *page, k api.WebhookKey) {
	p.field("Name", k.Name)
	p.field("Key", string(k.Key))
	p.field("Host", k.Host)
	p.field("Allowed", display.TimeWithAge(k.AllowedAt))
	p.field("Allowed by", k.AllowedBy)
	p.field("Last used", display.TimeWithAge(k.LastUsedAt))
	p.field("Last used from", k.LastUsedFrom)
	p.field("Trusted roots", strings.Join(k.Roots, ", "))
}
