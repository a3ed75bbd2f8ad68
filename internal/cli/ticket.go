package cli

import (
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
		Long: `Print a ticket that machines can join with.

For a token grant, the ticket holds a new secret. For any other grant, the ticket
holds no secret, and does not expire.`,
		Args: cobra.ExactArgs(1),
	}
	var f mintFlags
	f.register(cmd)

	return a.command(cmd, func(in invocation) error {
		response, err := f.mint(in)
		if err != nil {
			return err
		}
		return showTicket(in.printer, response)
	})
}

// mintFlags are the flags of the commands that create a ticket: ticket and cloud-init.
type mintFlags struct {
	uses      int
	ttl       duration
	addresses []string
}

func (f *mintFlags) register(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.uses, "uses", 0, "how many machines may join with the ticket, for a token grant (default 1)")
	cmd.Flags().Var(&f.ttl, "ttl", "how long the ticket is valid, for a token grant (default 24h)")
	addTicketAddressFlag(cmd, &f.addresses)
}

func addTicketAddressFlag(cmd *cobra.Command, addresses *[]string) {
	cmd.Flags().StringSliceVar(addresses, "address", nil,
		"`HOST:PORT` to use in place of the server's advertised addresses; may be repeated")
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

// showTicket prints the ticket to standard output, and how to use it to standard error. Standard error often goes to a
// log, so the advice never includes a ticket that holds a secret.
func showTicket(p *printer, response *api.TicketResponse) error {
	if err := show(p, response, func(p *page) { p.line("%s", response.Ticket) }); err != nil {
		return err
	}

	ticketFlag := "--ticket-file FILE"
	if record := response.Record; record != nil {
		uses := display.Count(record.Uses, "use")
		p.note("Ticket %s holds a secret. It has %s, and expires %s.",
			record.Name, uses, relativeTime(record.ExpiresAt))
		p.note("Save it in a file on the node, and run there:")
	} else {
		p.note("This ticket holds no secret, and does not expire. On the node, run:")
		ticketFlag = "--ticket " + response.Ticket
	}

	command := "muster agent"
	if response.Evidence == api.EvidenceKubelet {
		// An adopted kubelet can no longer renew its own certificate, so it must be switched to the agent's files.
		command = "muster agent install"
	}
	p.note("  %s", strings.TrimSpace(command+" "+ticketFlag+" "+kinds.AgentFlags(response.Evidence)))
	return nil
}
