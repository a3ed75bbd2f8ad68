package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// inspected is a ticket without its secret.
type inspected struct {
	api.Ticket
	// Secret is whether it holds one, and ID is then how the server lists it.
	Secret bool   `json:"secret"`
	ID     string `json:"id,omitempty"`
}

func newInspect() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect TICKET|FILE|-",
		Short: "Show what a ticket holds, but for its secret",
		Args:  cobra.MinimumNArgs(1),
	}
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ticket, err := ticketArgument(cmd, strings.Join(args, " ")) // a wrapped ticket arrives in pieces
		if err != nil {
			return err
		}
		return show(p, inspected{Ticket: ticket, Secret: ticket.Token != "", ID: ticket.ID()}, func(p *page) {
			p.field("Grant", ticket.Grant)
			p.field("Addresses", joined(ticket.Addresses))
			p.field("Pin", ticket.Pin.String())
			p.field("For member", ticket.Name)
			p.field("ID", ticket.ID())
			if ticket.Token == "" {
				p.field("Secret", "none: this ticket may be public")
			} else {
				p.field("Secret", "yes (not shown)")
			}
		})
	}
	return cmd
}

func ticketArgument(cmd *cobra.Command, arg string) (api.Ticket, error) {
	if arg == "-" {
		content, err := textfile.Read(cmd.InOrStdin(), "standard input", 2*api.MaxTicketLength)
		if err != nil {
			return api.Ticket{}, usage("cannot read the ticket: %v", err)
		}
		return api.ParseTicket(textfile.Word(content))
	}
	if _, err := os.Stat(arg); err == nil {
		return readTicket(arg)
	}
	return api.ParseTicket(arg)
}
