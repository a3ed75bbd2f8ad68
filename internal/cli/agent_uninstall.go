package cli

import "github.com/spf13/cobra"

func newAgentUninstall() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Have the kubelet renew through the cluster again, and remove the agent",
		Long: `Have the kubelet renew through the cluster again, and remove the agent's
service and state. Run muster release first. Pods keep running.`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	f.register(cmd.Flags())
	force := cmd.Flags().Bool("force", false, "go on even if the node was not released")
	hideFlagsExcept(cmd, "state-dir", "root", "config", "output", "force")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, log, err := f.load(cmd)
		if err != nil {
			return err
		}

		changes, err := f.root.UninstallAgent(cmd.Context(), dir, *force, log)
		if err != nil {
			return err
		}
		return showChangedFiles(p, f.root, changes)
	}
	return cmd
}
