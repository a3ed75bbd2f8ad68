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
networking: {podSubnet: 10.244.0.0/16}
`

// Cluster is a control plane in the sandbox, with the objects that `kubeadm init` creates. Unlike the other clusters of
// the lab, it has kubeadm's own kubelet configuration, accepts `kubeadm join`, and runs Deployments and DaemonSets.
type Cluster struct {
	*lab.Cluster
	// Muster is the server that [StartCluster] started.
	Muster *lab.Muster

	kubeadmConfig string
}

// StartCluster starts a control plane and a muster server. The server signs with the cluster's CA. The API server asks
// the server's webhook, and verifies the kubelets' serving certificates.
func StartCluster(t lab.T) *Cluster {
	t.Helper()
	c := newCluster(t)
	c.Muster = c.StartEnforced(t, c.CAFlags()...)
	c.finishInit(t)
	return c
}

// StartPlainCluster starts a control plane without a muster server. As in a new kubeadm cluster, the API server does
// not verify the kubelets' serving certificates.
func StartPlainCluster(t lab.T) *Cluster {
	t.Helper()
	c := newCluster(t)
	c.APIServerFlags = append(c.APIServerFlags, "--kubelet-certificate-authority=")
	c.StartAPIServer(t)
	c.StartController(t)
	c.finishInit(t)
	return c
}

func newCluster(t lab.T) *Cluster {
	t.Helper()
	c := &Cluster{Cluster: lab.NewCluster(t)}
	c.APIServerFlags = []string{"--allow-privileged"}
	c.ControllerFlags = []string{
		"--controllers", "bootstrapsigner,daemonset,deployment,replicaset,endpointslice", // These add to the lab's.
		"--node-monitor-grace-period", "3m", // An emulated kubelet can be slow to renew its lease.
	}
	return c
}

// finishInit starts the scheduler, and runs the phases of `kubeadm init` that come after the control plane's start.
func (c *Cluster) finishInit(t lab.T) {
	t.Helper()
	lab.Cmd("kube-scheduler", "--kubeconfig", c.Kubeconfig, "--secure-port", "0", "--leader-elect=false").Start(t)

	version := lab.Cmd("kubeadm", "version", "-o", "short").Run(t)
	config := fmt.Sprintf(kubeadmConfig, lab.APIServerIP, version, c.endpoint())
	c.kubeadmConfig = lab.WriteFile(t, filepath.Join(c.Dir, "kubeadm.yaml"), config)
	c.initPhase("upload-config", "all").Run(t)
	c.initPhase("bootstrap-token").Run(t)
}

// AdminKubeconfig returns the content of a control-plane machine's /etc/kubernetes/admin.conf.
func (c *Cluster) AdminKubeconfig(t lab.T) string {
	t.Helper()
	dir := t.TempDir()
	lab.Kubeadm(t, "kubeconfig", "admin", "--kubeconfig-dir", dir, "--cert-dir", c.PKI(""),
		"--apiserver-advertise-address", lab.APIServerIP, "--control-plane-endpoint", c.endpoint()).Run(t)
	return lab.ReadFile(t, filepath.Join(dir, "admin.conf"))
}

// initPhase returns the command for a phase of `kubeadm init`.
func (c *Cluster) initPhase(phase ...string) lab.Command {
	return lab.Cmd("kubeadm", "init", "phase").With(phase...).
		With("--config", c.kubeadmConfig, "--kubeconfig", c.Kubeconfig)
}

func (c *Cluster) endpoint() string { return strings.TrimPrefix(c.URL, "https://") }
