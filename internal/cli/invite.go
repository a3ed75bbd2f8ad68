package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
)

func newInvite(a *admin) *cobra.Command {
	var request api.InviteRequest
	var ttl duration
	cmd := &cobra.Command{
		Use:   "invite NAME --grant GRANT",
		Short: "Reserve a name, and print a ticket that is good for that name alone",
		Long: `Reserve a name, and print a ticket that is good for that name alone.

Under a token grant the ticket has one use. Under any other, the name is for
one --subject. The invited machine needs no approval.`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Grant, "grant", "", "the `grant` that the machine joins under")
	flags.StringVar(&request.Subject, "subject", "", "the machine's `subject`, unless the grant takes a token")
	flags.BoolVar(&request.Replace, "replace", false, "give the name even though a member or a Node holds it")
	flags.Var(&ttl, "ttl", "how long the ticket lasts, for a token grant (default 24h)")
	addressFlag(cmd, &request.Addresses)
	return a.command(cmd, func(in invocation) error {
		if request.Grant == "" {
			return usage("invite needs --grant").WithHint("list them with `muster get grants`")
		}
		request.Name, request.TTL = objectName(in.args[0]), api.Duration(ttl)
		response, err := in.client.Invite(in.ctx, request)
		if err != nil {
			return err
		}
		return showTicket(in.printer, response)
	})
}
