package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

func newApprove(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve NAME...",
		Short: "Admit a pending member, or let a waiting key take a member's place",
	}
	acceptNode := cmd.Flags().Bool("accept-node", false,
		"confirm that a Node which was registered after the member's last sync is the member's own")

	approve := func(c *client.Client, ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
		request.AcceptNode = *acceptNode
		return c.Approve(ctx, request)
	}
	return decisionCommand(a, cmd, "approved", approve)
}

func newDeny(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deny NAME...",
		Short: "Refuse a pending member, or the keys that wait to take a member's place",
	}
	return decisionCommand(a, cmd, "denied", (*client.Client).Deny)
}

// decideFunc sends an approval or a denial to the server.
type decideFunc = func(*client.Client, context.Context, api.DecisionRequest) (*api.Outcome, error)

// decisionCommand adds what approve and deny share to cmd. pastTense names the action in the output.
func decisionCommand(a *admin, cmd *cobra.Command, pastTense string, decide decideFunc) *cobra.Command {
	cmd.Args = cobra.MinimumNArgs(1)
	fingerprint := cmd.Flags().String("fingerprint", "",
		"act only on the key with this `fingerprint`, which the machine's agent shows")

	return a.command(cmd, func(in invocation) error {
		if cmd.Flags().Changed("fingerprint") && (*fingerprint == "" || len(in.args) > 1) {
			return usageError("--fingerprint needs a value, and works with only one member at a time")
		}
		return in.forEachMember(in.args, pastTense, func(name string) (*api.Outcome, error) {
			return decide(in.client, in.ctx, api.DecisionRequest{Name: name, Fingerprint: *fingerprint})
		})
	})
}
