package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

type lister[T any] = func(*client.Client, context.Context) ([]T, error)

// collection is one kind of thing that `get` lists and `describe` explains.
type collection[T any] struct {
	name     string // in the singular
	list     lister[T]
	get      func(*client.Client, context.Context, string) (*T, error)
	columns  []string
	row      func(T) []string
	describe func(*page, T)
}

var (
	grants = collection[api.Grant]{
		"grant", (*client.Client).Grants, (*client.Client).Grant,
		[]string{"NAME", "ROLE", "EVIDENCE", "CERTIFICATES", "TTL"}, grantRow, describeGrant,
	}
	members = collection[api.Member]{
		"member", (*client.Client).Members, (*client.Client).Member,
		[]string{"NAME", "STATE", "GRANT", "FINGERPRINT", "WAITING", "LINK", "SYNCED", "EXPIRES", "AGE"}, memberRow, describeMember,
	}
	tickets = collection[api.TicketRecord]{
		"ticket", (*client.Client).Tickets, (*client.Client).Ticket,
		[]string{"NAME", "STATE", "GRANT", "USED", "EXPIRES", "AGE"}, ticketRow, describeTicket,
	}
	keysets = collection[api.Keyset]{
		"keyset", (*client.Client).Keysets, (*client.Client).Keyset,
		[]string{"NAME", "SIGNER", "KEYPAIRS", "SIGNING", "EXPIRES"}, keysetRow, describeKeyset,
	}
)

func newGet(a *admin) *cobra.Command {
	return group("get", "List grants, members, tickets, keysets or webhook keys",
		grants.getCommand(a, nil), members.getCommand(a, selectMembers), tickets.getCommand(a, nil),
		keysets.getCommand(a, nil), webhookKeys.getCommand(a, nil))
}

func selectMembers(cmd *cobra.Command) lister[api.Member] {
	grant := cmd.Flags().String("grant", "", "only those of this `grant`")
	state := cmd.Flags().String("state", "", "only those in this `state`: "+joined(api.States()))
	return func(c *client.Client, ctx context.Context) ([]api.Member, error) {
		if *state != "" && !slices.Contains(api.States(), api.State(*state)) {
			return nil, usage("--state %.70q is not one of %s", *state, joined(api.States()))
		}
		return c.MembersWhere(ctx, api.MemberFilter{Grant: *grant, State: api.State(*state)})
	}
}

func (c collection[T]) getCommand(a *admin, selection func(*cobra.Command) lister[T]) *cobra.Command {
	cmd := &cobra.Command{
		Use: c.name + "s [NAME]", Aliases: []string{c.name},
		Short: "List the " + c.name + "s, or show one", Args: cobra.MaximumNArgs(1),
	}
	watch := cmd.Flags().BoolP("watch", "w", false, "go on to show each change; with -o, each is a document of its own")
	list := c.list
	if selection != nil {
		list = selection(cmd)
	}
	return a.command(cmd, func(in invocation) error {
		if *watch {
			return c.watch(in, func(ctx context.Context) ([]T, error) {
				items, err := list(in.client, ctx)
				return slices.DeleteFunc(items, func(item T) bool { return len(in.args) == 1 && c.row(item)[0] != objectName(in.args[0]) }), err
			})
		}
		if len(in.args) == 1 {
			item, err := c.get(in.client, in.ctx, objectName(in.args[0]))
			if err != nil {
				return err
			}
			return show(in.printer, item, func(p *page) { c.table(p, *item) })
		}
		items, err := list(in.client, in.ctx)
		if err != nil {
			return err
		}
		return show(in.printer, api.List[T]{Items: items}, func(p *page) {
			if len(items) == 0 {
				in.note("There are no %ss.", c.name)
			} else {
				c.table(p, items...)
			}
		})
	})
}

func (c collection[T]) table(p *page, items ...T) {
	p.row(c.columns...)
	for _, item := range items {
		p.row(c.row(item)...)
	}
}

func grantRow(g api.Grant) []string {
	var profiles []string
	for _, profile := range g.Spec.Certificates {
		profiles = append(profiles, profile.Name)
	}
	return []string{g.Metadata.Name, string(g.Spec.Role), string(g.Spec.Evidence.Kind()), joined(profiles), g.Spec.TTL.String()}
}

func memberRow(m api.Member) []string {
	var waiting []string
	for _, c := range m.Candidates {
		waiting = append(waiting, c.Fingerprint)
	}
	return []string{
		m.Name, string(m.State), m.Grant, m.Fingerprint, strings.Join(waiting, ","), describeLink(m.Link),
		relative(m.SyncedAt), relative(firstExpiry(m)), age(m.JoinedAt),
	}
}

func describeLink(l *api.Link) string {
	switch {
	case l == nil:
		return "none"
	case l.Relayed:
		return fmt.Sprintf("relayed, %.1f ms", l.RoundTripMs)
	}
	return fmt.Sprintf("direct, %.1f ms", l.RoundTripMs)
}

// firstExpiry is when the member's latest certificates stop being a full set.
func firstExpiry(m api.Member) (first time.Time) {
	seen := map[string]bool{}
	for _, cert := range m.Certificates {
		if !seen[cert.Profile] && (first.IsZero() || cert.NotAfter.Before(first)) {
			first = cert.NotAfter
		}
		seen[cert.Profile] = true
	}
	return first
}

func ticketRow(t api.TicketRecord) []string {
	return []string{t.Name, string(t.State), t.Grant, strconv.Itoa(t.Used) + "/" + strconv.Itoa(t.Uses), relative(t.ExpiresAt), age(t.CreatedAt)}
}

func keysetRow(k api.Keyset) []string {
	var signing api.Keypair
	for _, keypair := range k.Keypairs {
		if keypair.State == api.KeypairSigning {
			signing = keypair
		}
	}
	return []string{k.Name, string(k.Signer), strconv.Itoa(len(k.Keypairs)), signing.ID, relative(signing.NotAfter)}
}
