package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
)

func newRelease(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release NAME... | --grant GRANT",
		Short: "Hand nodes back to the cluster",
		Long: `Hand nodes back to the cluster: they may ask it for certificates again.

muster goes on renewing each until it has got one, as it does in muster agent
uninstall, and then forgets it.`,
	}
	grant := cmd.Flags().String("grant", "", "release every active member of this `grant`")
	return a.command(cmd, func(in invocation) error {
		names := in.args
		if (*grant == "") == (len(names) == 0) {
			return usage("release needs names or --grant, and not both")
		}
		if *grant != "" {
			all, err := in.membersOf(*grant)
			if err != nil {
				return err
			}
			for _, m := range all {
				if m.State == api.StateActive {
					names = append(names, m.Name)
				} else {
					in.note("Leaving %s, which is %s.", m.Name, m.State)
				}
			}
		}
		err := in.forEach(names, "released", func(name string) (*api.Outcome, error) {
			return in.client.Release(in.ctx, api.RemovalRequest{Name: name})
		})
		if err == nil && len(names) > 0 {
			in.note("next: run `muster agent uninstall` on each node")
		}
		return err
	})
}
