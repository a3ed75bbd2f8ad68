package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/spoke"
	"github.com/muster-k8s/muster/internal/lib/names"
)

func newCluster() *cobra.Command {
	return group("cluster", "Register a cluster with a hub", newClusterAgent())
}

// clusterAgentFlags are the flags of `muster cluster agent`.
type clusterAgentFlags struct {
	memberFlags
	namespace string
}

func newClusterAgent() *cobra.Command {
	var f clusterAgentFlags
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Join this cluster to a hub, and keep its credentials current",
		Long: `Join this cluster to a hub, and keep its credentials current.

The agent keeps its state in Secret ` + spoke.StateSecret + `, and publishes Secret
` + api.HubSecret + `. Of several replicas, one is at work. --expose apiserver,
without an address, lets the hub reach this cluster's API server.`,
		Args: cobra.NoArgs,
	}
	f.register(cmd.Flags())
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd, p) }
	return cmd
}

func (f *clusterAgentFlags) register(flags *pflag.FlagSet) {
	f.memberFlags.register(flags)
	flags.StringVar(&f.name, "name", "",
		"the cluster's `name`, unless the grant takes it from the evidence "+
			"(default: the one that it has, or one from the UID of kube-system)")
	flags.StringVar(&f.evidence.kubeconfig, "kubeconfig", "",
		"kubeconfig `file` of this cluster (default: $KUBECONFIG, or the pod's service account)")
	flags.StringVar(&f.namespace, "namespace", "",
		"`name` of the namespace for its Secrets (default: the pod's, or the kubeconfig's)")
	flags.Lookup("kubelet-kubeconfig").Hidden = true
}

func (f *clusterAgentFlags) run(cmd *cobra.Command, p *printer) error {
	log, err := f.load(cmd)
	if err != nil {
		return err
	}
	cluster, err := spoke.Open(f.evidence.kubeconfig, f.namespace, log)
	if err != nil {
		return err
	}

	// Without an address, --expose apiserver means this cluster's own API server.
	if i := slices.Index(f.expose, api.ServiceAPIServer); i >= 0 {
		f.expose[i] += "=" + cluster.Address()
	}
	config, err := f.baseConfig(log)
	if err != nil {
		return err
	}

	// A cluster's name becomes the name of a namespace on the hub, so it must be a single label.
	if f.name != "" {
		if err := names.CheckLabel(config.Join.Name); err != nil {
			return usageError("--name: %v", err)
		}
	}

	run := func(ctx context.Context, config agent.Config) (agent.Result, error) {
		return cluster.Run(ctx, spoke.Config{
			Agent:    config,
			Complete: f.completeConfig,
			Forwards: f.forwards,
			Exposes:  f.exposes,
		})
	}
	return f.runAndReport(cmd, p, config, "namespace "+cluster.Namespace, run)
}
