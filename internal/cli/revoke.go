package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
)

func newRevoke(a *admin) *cobra.Command {
	cmd := &cobra.Command{Use: "revoke NAME...", Short: "Shut a member out, and bar its name, key and subject"}
	return removal(a, cmd, "revoked", (*client.Client).Revoke)
}

func newForget(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget NAME...", Short: "Remove a member, and free its name, key and subject",
		Long: `Remove a member, and free its name, key and subject. This lifts a revocation.

Its certificates stay refused, but a machine that has evidence can join again.`,
	}
	return removal(a, cmd, "forgotten", (*client.Client).Forget)
}

func removal(a *admin, cmd *cobra.Command, done string, remove func(*client.Client, context.Context, api.RemovalRequest) (*api.Outcome, error)) *cobra.Command {
	cmd.Args = cobra.MinimumNArgs(1)
	deleteNode := cmd.Flags().Bool("delete-node", false, "delete the member's Node too")
	return a.command(cmd, func(in invocation) error {
		return in.forEach(in.args, done, func(name string) (*api.Outcome, error) {
			return remove(in.client, in.ctx, api.RemovalRequest{Name: name, DeleteNode: *deleteNode})
		})
	})
}
