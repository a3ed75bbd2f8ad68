package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

func newApprove(a *admin) *cobra.Command {
	cmd := &cobra.Command{Use: "approve NAME...", Short: "Admit a pending member, or let a waiting key take a member's place"}
	acceptNode := cmd.Flags().Bool("accept-node", false,
		"confirm that a Node which was registered after the member's last sync is the member's own")
	approve := func(c *client.Client, ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
		request.AcceptNode = *acceptNode
		return c.Approve(ctx, request)
	}
	return decision(a, cmd, "approved", approve)
}

func newDeny(a *admin) *cobra.Command {
	cmd := &cobra.Command{Use: "deny NAME...", Short: "Turn away a pending member, or the keys that wait on a member"}
	return decision(a, cmd, "denied", (*client.Client).Deny)
}

func decision(a *admin, cmd *cobra.Command, done string, decide func(*client.Client, context.Context, api.DecisionRequest) (*api.Outcome, error)) *cobra.Command {
	cmd.Args = cobra.MinimumNArgs(1)
	fingerprint := cmd.Flags().String("fingerprint", "", "only the key with this `fingerprint`, which its agent shows")
	return a.command(cmd, func(in invocation) error {
		if cmd.Flags().Changed("fingerprint") && (*fingerprint == "" || len(in.args) > 1) {
			return usage("--fingerprint names one key, of one member")
		}
		return in.forEach(in.args, done, func(name string) (*api.Outcome, error) {
			return decide(in.client, in.ctx, api.DecisionRequest{Name: name, Fingerprint: *fingerprint})
		})
	})
}
