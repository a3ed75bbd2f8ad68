package guest

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/muster-k8s/muster/test/lab"
)

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %s
certificatesDir: %s
networking: {podSubnet: 10.244.0.0/16}
`

// Cluster is a control plane in the sandbox, with the objects that `kubeadm init` creates.
type Cluster struct {
	*lab.Cluster
	// Muster signs with the cluster's CA, and the API server asks its webhook.
	Muster *lab.Muster

	kubeadmConfig string
}

// StartCluster starts a control plane and a muster server. Unlike the other clusters of the lab, this one has kubeadm's
// own kubelet configuration, accepts `kubeadm join`, and runs Deployments and DaemonSets.
func StartCluster(t lab.T) *Cluster {
	t.Helper()
	c := &Cluster{Cluster: lab.NewCluster(t)}
	c.APIServerFlags = []string{"--allow-privileged"}
	c.ControllerFlags = []string{
		"--controllers", "bootstrapsigner,daemonset,deployment,replicaset,endpointslice", // These add to the lab's.
		"--node-monitor-grace-period", "3m", // An emulated kubelet can be slow to renew its lease.
	}
	c.Muster = c.StartEnforced(t, c.CAFlags()...)
	lab.Cmd("kube-scheduler", "--kubeconfig", c.Kubeconfig, "--secure-port", "0", "--leader-elect=false").Start(t)

	version := lab.Cmd("kubeadm", "version", "-o", "short").Run(t)
	config := fmt.Sprintf(kubeadmConfig, lab.APIServerIP, version, strings.TrimPrefix(c.URL, "https://"), c.PKI(""))
	c.kubeadmConfig = lab.WriteFile(t, filepath.Join(c.Dir, "kubeadm.yaml"), config)
	c.initPhase("upload-config", "all").Run(t)
	c.initPhase("bootstrap-token").Run(t)
	return c
}

// initPhase returns the command for a phase of `kubeadm init`.
func (c *Cluster) initPhase(phase ...string) lab.Command {
	return lab.Cmd("kubeadm", "init", "phase").With(phase...).
		With("--config", c.kubeadmConfig, "--kubeconfig", c.Kubeconfig)
}
