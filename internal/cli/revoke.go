package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

func newRevoke(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME...",
		Short: "End a member's access, and block its name, key and subject from joining again",
	}
	return removalCommand(a, cmd, "revoked", (*client.Client).Revoke)
}

func newForget(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget NAME...",
		Short: "Remove a member, and free its name, key and subject",
		Long: `Remove a member, and free its name, key and subject. This ends a revocation.

The member's certificates are still refused, but a machine that has valid
evidence can join again.`,
	}
	return removalCommand(a, cmd, "forgotten", (*client.Client).Forget)
}

// removeFunc asks the server to revoke or to forget a member.
type removeFunc = func(*client.Client, context.Context, api.RemovalRequest) (*api.Outcome, error)

// removalCommand adds what revoke and forget share to cmd. pastTense names the action in the output.
func removalCommand(a *admin, cmd *cobra.Command, pastTense string, remove removeFunc) *cobra.Command {
	cmd.Args = cobra.MinimumNArgs(1)
	deleteNode := cmd.Flags().Bool("delete-node", false, "delete the member's Node too")

	return a.command(cmd, func(in invocation) error {
		return in.forEachMember(in.args, pastTense, func(name string) (*api.Outcome, error) {
			return remove(in.client, in.ctx, api.RemovalRequest{Name: name, DeleteNode: *deleteNode})
		})
	})
}
