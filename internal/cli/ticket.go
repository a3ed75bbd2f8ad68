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
		Short: "Print a ticket with which machines join",
		Long: `Print a ticket with which machines join.

For a token grant the ticket holds a new secret. For any other it holds nothing
secret, and does not expire.`,
		Args: cobra.ExactArgs(1),
	}
	mint := ticketFlags(cmd)
	return a.command(cmd, func(in invocation) error {
		response, err := mint(in)
		if err != nil {
			return err
		}
		return showTicket(in.printer, response)
	})
}

// ticketFlags adds a ticket's flags, and returns what mints one for the grant in the first argument.
func ticketFlags(cmd *cobra.Command) func(invocation) (*api.TicketResponse, error) {
	var request api.TicketRequest
	var ttl duration
	flags := cmd.Flags()
	flags.IntVar(&request.Uses, "uses", 0, "how many machines may join with it, for a token grant (default 1)")
	flags.Var(&ttl, "ttl", "how long it lasts, for a token grant (default 24h)")
	addressFlag(cmd, &request.Addresses)
	return func(in invocation) (*api.TicketResponse, error) {
		if flags.Changed("uses") && request.Uses < 1 || flags.Changed("ttl") && ttl == 0 {
			return nil, usage("--uses and --ttl must be more than zero: a secret that never runs out is what muster is there to replace")
		}
		request.Grant, request.TTL = objectName(in.args[0]), api.Duration(ttl)
		return in.client.MintTicket(in.ctx, request)
	}
}

// showTicket prints the ticket alone, and on standard error how to use it.
// That advice may end up in a log, so it never holds a secret.
func showTicket(p *printer, response *api.TicketResponse) error {
	if err := show(p, response, func(p *page) { p.line("%s", response.Ticket) }); err != nil {
		return err
	}
	command := "muster agent --ticket " + response.Ticket
	if record := response.Record; record != nil {
		p.note("Ticket %s holds a secret. It has %s, and expires %s.", record.Name, display.Count(record.Uses, "use"), relative(record.ExpiresAt))
		p.note("Save it in a file on the node, and run there:")
		command = "muster agent --ticket-file FILE"
	} else {
		p.note("This ticket holds no secret, and does not expire. On the node, run:")
	}
	if response.Evidence == api.EvidenceKubelet {
		// An adopted kubelet can no longer renew for itself, so it must move to the agent's files.
		command = strings.Replace(command, "agent", "agent install", 1)
	}
	p.note("  %s", strings.TrimSpace(command+" "+kinds.AgentFlags(response.Evidence)))
	return nil
}

func addressFlag(cmd *cobra.Command, addresses *[]string) {
	cmd.Flags().StringSliceVar(addresses, "address", nil, "`HOST:PORT` to use in place of the server's advertised addresses; may be repeated")
}
