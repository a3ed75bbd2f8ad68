package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/display"
)

func newGet(a *admin) *cobra.Command {
	return group("get", "List grants, members, tickets, keysets, servers, webhook keys or AdminRules",
		grants.getCommand(a, nil),
		members.getCommand(a, addMemberFilters),
		tickets.getCommand(a, nil),
		keysets.getCommand(a, nil),
		servers.getCommand(a, nil),
		webhookKeys.getCommand(a, nil),
		adminRules.getCommand(a, nil),
	)
}

// addMemberFilters adds the flags that select members, and makes the collection list only those members.
func addMemberFilters(cmd *cobra.Command, c *collection[api.Member]) {
	var selection memberSelection
	// Scripts rely on an empty --grant to list every member, so this command does not use [memberSelection.register].
	cmd.Flags().StringVar((*string)(&selection.grant), "grant", "", "list only the members of this `grant`")
	selection.labels.register(cmd, "list only the members whose labels match this `selector`, "+selectorExample)
	state := cmd.Flags().String("state", "", "list only the members in this `state`: "+commaList(api.States()))
	unhealthy := cmd.Flags().Bool("unhealthy", false,
		"list only the members that have a problem, with the reason")
	needsAttention := cmd.Flags().Bool("needs-attention", false,
		"list only the members that are locked, unhealthy or overdue, or that hold up a rotation or a rollout, "+
			"with the reason and the fix")
	var attention attentionFilter

	cmd.Example += `

# List the members of a site, with their health, versions, IDs and labels.
muster get members -l site=paris -o wide

# List the members that need attention, with the reason and the fix.
muster get members --needs-attention

# List the members that are waiting for approval, and print each change.
muster get members --state pending --watch`

	cmd.PreRun = func(*cobra.Command, []string) {
		if *unhealthy {
			c.columns = []string{"NAME", "STATE", "GRANT", "SYNCED", "REASON"}
			c.row = unhealthyMemberRow
			c.adjective = "unhealthy "
		}
		if *needsAttention {
			c.columns = []string{"NAME", "STATE", "GRANT", "REASON", "FIX"}
			c.row = attentionRow
			attention.warn = func(message string) { fmt.Fprintln(cmd.ErrOrStderr(), "warning:", message) }
		}
	}
	c.list = func(admin *client.Client, ctx context.Context) ([]api.Member, error) {
		if *state != "" && !slices.Contains(api.States(), api.State(*state)) {
			return nil, usageError("--state %.70q is not one of %s", *state, commaList(api.States()))
		}
		if *unhealthy {
			if err := requireHealthReports(ctx, admin); err != nil {
				return nil, err
			}
		}
		filter := selection.filter()
		filter.State = api.State(*state)
		filter.Unhealthy = *unhealthy
		filter.NeedsAttention = *needsAttention
		listed, err := admin.MembersWhere(ctx, filter)
		if *needsAttention {
			lacksHealth := func() bool { return errors.Is(requireHealthReports(ctx, admin), errNoHealthReports) }
			listed = attention.apply(listed, time.Now(), lacksHealth)
		}
		return listed, err
	}
	c.whyEmpty = func(in invocation) string {
		noun := strings.TrimSpace(strings.TrimSpace(c.adjective+*state) + " member")
		switch {
		case !selection.isSet() && *needsAttention:
			return fmt.Sprintf("No %s needs attention.", noun)
		case !selection.isSet():
			return ""
		case api.CodeOf(selection.checkGrant(in.ctx, in.client)) == api.CodeNotFound:
			return fmt.Sprintf("There is no grant %.70q, so no member matches.", selection.grant.name())
		case *needsAttention:
			return fmt.Sprintf("No %s that matches %s needs attention.", noun, &selection)
		}
		return fmt.Sprintf("No %s matches %s.", noun, &selection)
	}
}

// addLabelFilter adds the flag -l for a kind that has few objects, so that the command can filter them itself.
func addLabelFilter[T any](cmd *cobra.Command, c *collection[T]) {
	var wanted labelRestriction
	wanted.register(cmd, "list only the "+c.noun()+"s whose labels match this `selector`, "+selectorExample)

	listAll := c.list
	c.list = func(admin *client.Client, ctx context.Context) ([]T, error) {
		items, err := listAll(admin, ctx)
		isOther := func(item T) bool { return !wanted.selector.Matches(c.labels(item).Map()) }
		return slices.DeleteFunc(items, isOther), err
	}
	c.whyEmpty = func(invocation) string {
		if !wanted.isSet() {
			return ""
		}
		return fmt.Sprintf("No %s matches -l %s.", c.noun(), display.ShellQuote(wanted.String()))
	}
}

var errNoHealthReports = errors.New(
	"the server is too old to take health reports from agents: upgrade it to use --unhealthy")

// requireHealthReports fails for a server that is too old to know whether a member is healthy.
func requireHealthReports(ctx context.Context, admin *client.Client) error {
	_, err := admin.Rollout().Status(ctx)
	if api.CodeOf(err) == api.CodeNotFound {
		return errNoHealthReports
	}
	if api.CodeOf(err) == api.CodeForbidden {
		return nil // The server has the route, which an administrator who is limited to grants may not call.
	}
	return err
}

// getCommand returns the subcommand of get for this kind. If addFilters is not nil, it adds the kind's filter flags.
func (c collection[T]) getCommand(a *admin, addFilters func(*cobra.Command, *collection[T])) *cobra.Command {
	cmd := &cobra.Command{
		Use:     c.name + "s [NAME]",
		Aliases: []string{c.name},
		Short:   "List the " + c.noun() + "s, or show one",
		Example: fmt.Sprintf(`# List the %[1]ss.
muster get %[2]ss

# Print one %[1]s as YAML.
muster get %[2]s %[3]s -o yaml`, c.noun(), c.name, c.example),
		Args: cobra.MaximumNArgs(1),
	}
	watch := cmd.Flags().BoolP("watch", "w", false,
		"keep running, and print each change; with -o, each change is a separate document")
	if addFilters != nil {
		addFilters(cmd, &c)
	} else if c.labels != nil {
		addLabelFilter(cmd, &c)
	}

	var format wideFormat
	a.command(cmd, func(in invocation) error {
		if format.isWide {
			c = c.widened()
		}

		switch {
		case len(in.args) == 1 && cmd.Flags().Changed("selector"):
			return usageError("get takes either a name or -l, but not both")
		case *watch:
			return c.watch(in)
		case len(in.args) == 1:
			return c.showOne(in, objectName(in.args[0]))
		default:
			return c.showAll(in)
		}
	})
	allowWide(cmd, &format)
	return cmd
}

func (c collection[T]) showOne(in invocation, name string) error {
	item, err := c.get(in.client, in.ctx, name)
	if err != nil {
		return err
	}
	return show(in.printer, item, func(p *page) { c.writeTable(p, *item) })
}

func (c collection[T]) showAll(in invocation) error {
	items, err := c.list(in.client, in.ctx)
	if err != nil {
		return err
	}

	isExplained := len(items) == 0 && c.explainEmpty(in)
	return show(in.printer, api.List[T]{Items: items}, func(p *page) {
		if len(items) > 0 {
			c.writeTable(p, items...)
		} else if !isExplained {
			in.note("There are no %s%ss.", c.adjective, c.name)
		}
	})
}

// explainEmpty says that a selection matches nothing. It reports false if the command has no selection.
func (c collection[T]) explainEmpty(in invocation) bool {
	if c.whyEmpty == nil {
		return false
	}
	why := c.whyEmpty(in)
	if why != "" {
		in.note("%s", why)
	}
	return why != ""
}

func grantRow(g api.Grant) []string {
	var profiles []string
	for _, profile := range g.Spec.Certificates {
		profiles = append(profiles, profile.Name)
	}

	return []string{
		g.Metadata.Name,
		string(g.Spec.Role),
		string(g.Spec.Evidence.Kind()),
		commaList(profiles),
		g.Spec.TTL.String(),
	}
}

func memberRow(m api.Member) []string {
	var waiting []string
	for _, candidate := range m.Candidates {
		waiting = append(waiting, candidate.Fingerprint)
	}

	return []string{
		m.Name,
		string(m.State),
		m.Grant,
		m.Fingerprint,
		strings.Join(waiting, ","),
		describe.Link(m.Link),
		display.RelativeTime(m.SyncedAt),
		display.RelativeTime(condition.Of(m, time.Now()).ExpiresAt),
		display.Age(m.JoinedAt),
	}
}

func unhealthyMemberRow(m api.Member) []string {
	var reasons []string
	for _, problem := range m.Problems {
		reasons = append(reasons, problem.Reason)
	}
	return []string{m.Name, string(m.State), m.Grant, display.RelativeTime(m.SyncedAt), strings.Join(reasons, "; ")}
}

func ticketRow(t api.TicketRecord) []string {
	used := fmt.Sprintf("%d/%d", t.Used, t.Uses)
	return []string{t.Name, string(t.State), t.Grant, used, display.RelativeTime(t.ExpiresAt), display.Age(t.CreatedAt)}
}

func keysetRow(k api.Keyset) []string {
	var signing api.Keypair
	for _, keypair := range k.Keypairs {
		if keypair.State == api.KeypairSigning {
			signing = keypair
		}
	}
	expires := display.RelativeTime(signing.NotAfter)
	return []string{k.Name, string(k.Signer), strconv.Itoa(len(k.Keypairs)), signing.ID, expires}
}

func webhookKeyRow(k api.WebhookKey) []string {
	return []string{k.Name, k.Host, display.RelativeTime(k.LastUsedAt), k.LastUsedFrom, display.Age(k.AllowedAt)}
}
