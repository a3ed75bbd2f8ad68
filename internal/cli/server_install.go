package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/integration/kube"
)

func newServerInstall() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Set the server up as a systemd service",
		Long: `Set the server up as a systemd service, with these flags. It can be repeated.

--kubeconfig is an administrator's, by default ` + install.AdminKubeconfig + `. It is
used once, to give the server a ServiceAccount with only the rights that it needs.`,
		Args: cobra.NoArgs,
	}
	f.register(cmd)
	var rights kube.Rights
	cmd.Flags().BoolVar(&rights.Hub, "hub", false,
		"the cluster is a hub: let the server give other clusters a namespace and rights in it")
	cmd.Flags().StringSliceVar(&rights.HubRoles, "hub-role", nil,
		"a `ClusterRole` that grants may give them, besides "+api.DefaultClusterRole+
			"; implies --hub, and may be repeated")
	cmd.Flags().BoolVar(&rights.K3s, "k3s", false,
		"the cluster is k3s: let the server mint bootstrap tokens, and use "+install.K3sKubeconfig)
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.load(cmd); err != nil {
			return err
		}
		rights.Hub = rights.Hub || len(rights.HubRoles) > 0

		defaultKubeconfig := f.root.Path(install.AdminKubeconfig)
		if rights.K3s {
			defaultKubeconfig = f.root.Path(install.K3sKubeconfig)
		}
		if _, err := os.Stat(defaultKubeconfig); err == nil && !cmd.Flags().Changed("kubeconfig") {
			f.Kubeconfig = defaultKubeconfig
		}
		if f.Kubeconfig == "" {
			p.note("warning: without --kubeconfig, the server will not see the cluster")
		}

		unitFlags := serviceFlags(cmd, "data-dir", "kubeconfig", "k3s", "hub", "hub-role")
		changes, err := f.root.InstallServer(cmd.Context(), f.Config, rights, unitFlags)
		if err != nil {
			return err
		}
		return showChangedFiles(p, f.root, changes)
	}
	return cmd
}
