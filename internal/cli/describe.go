package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/names"
)

func newDescribe(a *admin) *cobra.Command {
	return group("describe", "Show all about one grant, member, ticket, keyset or webhook key",
		grants.describeCommand(a), members.describeCommand(a), tickets.describeCommand(a), keysets.describeCommand(a),
		webhookKeys.describeCommand(a))
}

func (c collection[T]) describeCommand(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use: c.name + " NAME", Aliases: []string{c.name + "s"},
		Short: "Show all about one " + c.name, Args: cobra.ExactArgs(1),
	}
	return a.command(cmd, func(in invocation) error {
		item, err := c.get(in.client, in.ctx, objectName(in.args[0]))
		if err != nil {
			return err
		}
		return show(in.printer, item, func(p *page) { c.describe(p, *item) })
	})
}

// objectName returns the name that an argument stands for. A whole ticket
// stands for its ID, so that its secret is never sent or repeated as a name.
func objectName(arg string) string {
	if ticket, err := api.ParseTicket(arg); err == nil && ticket.ID() != "" {
		return ticket.ID()
	}
	return names.Normalize(arg)
}

func describeGrant(p *page, g api.Grant) {
	document, _ := yaml.Marshal(g) // it was JSON a moment ago
	p.lines(string(document))
}

func describeMember(p *page, m api.Member) {
	p.field("Name", m.Name)
	p.field("ID", m.ID)
	p.field("State", string(m.State))
	p.field("Reason", m.Reason)
	p.field("Grant", m.Grant)
	p.field("Role", string(m.Role))
	p.field("Agent name", m.Agent)
	p.field("Kubernetes", m.KubernetesVersion)
	p.field("Evidence", string(m.Evidence))
	p.field("Issuer", m.Issuer)
	p.field("Subject", m.Subject)
	p.field("Key", string(m.Key))
	p.field("Fingerprint", m.Fingerprint)
	p.field("Link", describeLink(m.Link))
	p.field("Addresses", joined(m.Addresses))
	p.field("Released", moment(m.ReleasedAt))
	p.field("Agent", m.Version)
	p.field("Joined", moment(m.JoinedAt))
	p.field("Last sync", moment(m.SyncedAt))
	describeVault(p, m.Vault)
	if i := m.Invitation; i != nil && i.Ticket != "" {
		p.field("Invited", "the holder of ticket "+i.Ticket+" of grant "+i.Grant)
	} else if i != nil {
		p.field("Invited", "subject "+i.Subject+" of grant "+i.Grant)
	}
	describeClaims(p, "CLAIM", m.Claims)
	if len(m.Candidates) > 0 {
		p.blank()
		p.row("WAITING", "AS", "GRANT", "SUBJECT", "AGE")
	}
	for _, c := range m.Candidates {
		as := "a replacement, named " + c.Name
		if c.Copy {
			as = "a holder of the locked key"
		}
		p.row(c.Fingerprint, as, c.Grant, c.Subject, age(c.Since))
	}
	for _, c := range m.Candidates {
		if !c.Copy {
			describeClaims(p, "CLAIM OF "+c.Fingerprint, c.Claims)
		}
	}
	if len(m.Certificates) > 0 {
		p.blank()
		p.row("PROFILE", "FINGERPRINT", "KEYPAIR", "EXPIRES")
	}
	for _, cert := range m.Certificates {
		p.row(cert.Profile, cert.Fingerprint, cert.Keypair, relative(cert.NotAfter))
	}
}

func describeVault(p *page, v *api.VaultStatus) {
	if v == nil {
		return
	}
	switch p.field("Vault path", v.Path); {
	case v.Login == nil:
	case v.Login.Usable:
		p.field("Vault login", strings.TrimSuffix("usable; "+v.Login.Reason, "; "))
	default:
		p.field("Vault login", "not usable: "+v.Login.Reason)
	}
}

func describeClaims(p *page, heading string, object json.RawMessage) {
	claims, _ := rule.ParseClaims(object) // an invited member has none
	for i, reading := range claims.Readings() {
		if i == 0 {
			p.blank()
			p.row(heading, "VALUE")
		}
		p.row(reading.Claim, reading.Value)
	}
}

func describeTicket(p *page, t api.TicketRecord) {
	p.field("Name", t.Name)
	p.field("State", string(t.State))
	p.field("Grant", t.Grant)
	p.field("For member", t.Member)
	p.field("Used", fmt.Sprintf("%d of %d", t.Used, t.Uses))
	p.field("Created", moment(t.CreatedAt))
	p.field("Expires", moment(t.ExpiresAt))
}

func describeKeyset(p *page, k api.Keyset) {
	p.field("Name", k.Name)
	p.field("Signer", describeSigner(k.Signer))
	p.blank()
	p.row("KEYPAIR", "STATE", "SUBJECT", "EXPIRES")
	for _, keypair := range k.Keypairs {
		p.row(keypair.ID, string(keypair.State), keypair.Subject, relative(keypair.NotAfter))
	}
}
