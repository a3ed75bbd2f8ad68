package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/lib/display"
)

func newTicket(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ticket GRANT",
		Short: "Print a ticket that machines can join with",
		Long: `A ticket is one line of text that holds the server's addresses, the server's pin
and the grant's name.

For a token grant, the ticket also holds a new secret, so keep it private. For
any other grant, the ticket holds no secret and does not expire.`,
		Example: `# Save a ticket for the grant workers.
muster ticket workers > ticket

# With a token grant, let 10 machines join in the next 2 hours.
muster ticket workers --uses 10 --ttl 2h > ticket`,
		Args: cobra.ExactArgs(1),
	}
	var f mintFlags
	f.register(cmd)

	return a.command(cmd, func(in invocation) error {
		response, err := f.mint(in)
		if err != nil {
			return err
		}
		return showTicketOfGrant(in, objectName(in.args[0]), response)
	})
}

const ticketTTLUsage = "for a token grant, how long the ticket is valid " +
	"(default: 24h, or the grant's maxTicketTTL if that is shorter)"

// mintFlags are the flags of the commands that create a ticket: ticket and cloud-init.
type mintFlags struct {
	uses      int
	ttl       duration
	addresses []string
}

func (f *mintFlags) register(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.uses, "uses", 0,
		"for a token grant, the `number` of machines that may join with the ticket (default: 1)")
	cmd.Flags().Var(&f.ttl, "ttl", ticketTTLUsage)
	addTicketAddressFlag(cmd, &f.addresses)
}

func addTicketAddressFlag(cmd *cobra.Command, addresses *[]string) {
	cmd.Flags().StringSliceVar(addresses, "address", nil,
		"put this `HOST:PORT` in the ticket instead of the server's advertised addresses (repeatable)")
}

// mint asks the server for a ticket of the grant that the first argument names.
func (f *mintFlags) mint(in invocation) (*api.TicketResponse, error) {
	// The server reads zero as "use the default", but a user who types zero probably means "no limit".
	flags := in.cmd.Flags()
	if (flags.Changed("uses") && f.uses < 1) || (flags.Changed("ttl") && f.ttl == 0) {
		return nil, usageError("--uses and --ttl must be more than zero: " +
			"a ticket that holds a secret always has limits")
	}

	return in.client.MintTicket(in.ctx, api.TicketRequest{
		Grant:     objectName(in.args[0]),
		Uses:      f.uses,
		TTL:       api.Duration(f.ttl),
		Addresses: f.addresses,
	})
}

// showTicketOfGrant prints a new ticket, with the command that suits its grant.
func showTicketOfGrant(in invocation, grantName string, response *api.TicketResponse) error {
	// The server cannot show the ticket again, so the ticket is printed even if the grant cannot be read.
	grant, err := in.client.Grant(in.ctx, grantName)
	if err != nil {
		return showTicket(in.printer, response)
	}
	return showTicketAndCommand(in.printer, response, joinCommandFor(grant.Spec))
}

// showTicket prints a new ticket whose grant is not known. It assumes that the grant is for nodes.
func showTicket(p *printer, response *api.TicketResponse) error {
	return showTicketAndCommand(p, response, nodeJoinCommand)
}

// nodeJoinCommand makes a machine a node.
const nodeJoinCommand = "muster agent install"

// joinCommandFor returns the command with which a member of the grant joins, without the flags for its ticket and its
// evidence.
func joinCommandFor(spec api.GrantSpec) string {
	isKubelet := func(profile api.ProfileSpec) bool { return profile.Name == api.ProfileKubelet }
	hasKubelet := len(spec.Certificates) == 0 || slices.ContainsFunc(spec.Certificates, isKubelet)

	switch {
	case spec.Role == api.RoleCluster:
		return "muster cluster agent"
	case spec.Role == api.RoleControlPlane:
		return "muster agent --once --controlplane-dir DIR"
	case hasKubelet || spec.Output == api.OutputK3s:
		return nodeJoinCommand
	default:
		return "muster agent" // The machine gets certificates, but it does not become a node.
	}
}

// showTicketAndCommand prints the ticket to standard output, and how to use it to standard error. Standard error often
// goes to a log, so the advice never includes a ticket that holds a secret.
func showTicketAndCommand(p *printer, response *api.TicketResponse, command string) error {
	if err := show(p, response, func(p *page) { p.line("%s", response.Ticket) }); err != nil {
		return err
	}

	ticketFlag := "--ticket-file FILE"
	if record := response.Record; record != nil {
		uses := display.Count(record.Uses, "use")
		p.note("Ticket %s holds a secret. It has %s, and expires %s.",
			record.Name, uses, display.RelativeTime(record.ExpiresAt))
		p.note("Save it in a file on the machine that joins, and run there:")
	} else {
		p.note("This ticket holds no secret, and does not expire. On the machine that joins, run:")
		ticketFlag = "--ticket " + response.Ticket
	}

	p.note("  %s", strings.TrimSpace(command+" "+ticketFlag+" "+kinds.AgentFlags(response.Evidence)))
	return nil
}
