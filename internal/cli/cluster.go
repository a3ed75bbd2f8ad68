package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/spoke"
	"github.com/muster-k8s/muster/internal/lib/names"
)

func newCluster() *cobra.Command {
	return group("cluster", "Register a cluster with a hub", newClusterAgent())
}

func newClusterAgent() *cobra.Command {
	var f memberFlags
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Join this cluster to a hub, and keep its credentials current",
		Long: `Join this cluster to a hub, and keep its credentials current.

The agent keeps its state in Secret ` + spoke.StateSecret + `, and publishes Secret
` + api.HubSecret + `. Of several replicas, one is at work. --expose apiserver,
without an address, lets the hub reach this cluster's API server.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.StringVar(&f.name, "name", "", "the cluster's `name`, unless the grant takes it from the evidence (default: the one that it has, or one from the UID of kube-system)")
	flags.StringVar(&f.evidence.kubeconfig, "kubeconfig", "", "kubeconfig `file` of this cluster (default: $KUBECONFIG, or the pod's service account)")
	namespace := flags.String("namespace", "", "`name` of the namespace for its Secrets (default: the pod's, or the kubeconfig's)")
	flags.Lookup("kubelet-kubeconfig").Hidden = true
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := f.load(cmd)
		if err != nil {
			return err
		}
		s, err := spoke.Open(f.evidence.kubeconfig, *namespace, log)
		if err != nil {
			return err
		}
		if i := slices.Index(f.expose, api.ServiceAPIServer); i >= 0 {
			f.expose[i] += "=" + s.Address()
		}
		config, err := f.baseConfig(log)
		if err != nil {
			return err
		} else if err := names.CheckLabel(config.Name); err != nil && f.name != "" {
			return usage("--name: %v", err)
		}
		return f.runAndReport(cmd, p, &config, "namespace "+s.Namespace, func(ctx context.Context) (agent.Result, error) {
			return s.Run(ctx, spoke.Config{Config: config, Complete: f.complete, Forwards: f.forwards, Exposes: f.exposes})
		})
	}
	return cmd
}
