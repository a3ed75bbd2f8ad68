package lab

import (
	"fmt"
	"path/filepath"
)

// Workloads lists what a test needs to run a Helm chart.
var Workloads = append([]string{"helm", "kube-scheduler"}, Nodes...)

// StartWorkloadCluster starts a control plane that also runs Deployments.
func StartWorkloadCluster(t T) *Cluster {
	t.Helper()
	c := NewCluster(t)
	c.ControllerFlags = []string{"--controllers", "deployment,replicaset"} // These are added to the default list.
	c.StartAPIServer(t)
	c.StartController(t)
	Cmd("kube-scheduler", "--kubeconfig", c.Kubeconfig, "--secure-port", "0", "--leader-elect=false").Start(t)
	return c
}

const podRules = `table ip pods {
	chain in { type nat hook prerouting priority dstnat; ip daddr 10.96.0.1 tcp dport 443 dnat to %s:%s; }
	chain out { type nat hook postrouting priority srcnat; ip saddr 10.244.0.0/16 oifname "eth0" masquerade; }
}
`

// RoutePods stands in for kube-proxy and a pod network. The node's pods can then reach the kubernetes Service, and
// every address that the node can reach.
func (n *Node) RoutePods(t T, c *Cluster) {
	t.Helper()
	n.Cmd("nft", "-f", "-").Input(fmt.Sprintf(podRules, c.host, c.port)).Run(t)
}

// Helm returns helm, run as an administrator, without the user's own settings.
func (c *Cluster) Helm(args ...string) Command {
	helm := Cmd("helm", "--kubeconfig", c.Kubeconfig).With(args...)
	for _, variable := range []string{"HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"} {
		helm.Env = append(helm.Env, variable+"="+filepath.Join(c.Dir, "helm"))
	}
	return helm
}
