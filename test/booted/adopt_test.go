package booted

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

// These are the kubelet's flags for the credentials of kubeadm and of muster.
const (
	kubeadmKubeconfigFlag = "--kubeconfig=/etc/kubernetes/kubelet.conf"
	musterKubeconfigFlag  = "--kubeconfig=/var/lib/muster/agent/kubelet.kubeconfig"
)

// kubeletCommandLine returns the arguments of the running kubelet.
func (n node) kubeletCommandLine(t *testing.T) string {
	t.Helper()
	return n.Run(t, "ps -o args= -p "+n.property(t, "kubelet", "MainPID"))
}

func TestNodeOfKubeadmJoinIsAdoptedAndHandedBack(t *testing.T) {
	guest.Need(t)
	c := guest.StartCluster(t)
	n := bootNode(t, c)
	n.Install(t, guest.Package(t))
	nodeUID := c.Kubectl("get", "node", n.Name, "-o", "jsonpath={.metadata.uid}")

	var web pod
	var uidBefore, podBefore string
	step(t, "KubeadmJoin", func(t *testing.T) {
		n.Run(t, lab.Cmd("kubeadm", "token", "create", "--print-join-command", "--kubeconfig", c.Kubeconfig).Run(t))
		n.awaitReady(t)
		must.Contain(t, n.kubeletCommandLine(t), kubeadmKubeconfigFlag)
		web = n.startPod(t, "web", "Default")
		uidBefore, podBefore = nodeUID.Run(t), n.webServerPID(t)
	})
	checkNodeAndPodAreKept := func(t *testing.T) {
		t.Helper()
		n.awaitReady(t)
		must.Equal(t, "the Node's UID", nodeUID.Run(t), uidBefore)
		must.Equal(t, "the pod's process", n.webServerPID(t), podBefore)
	}

	step(t, "Adopt", func(t *testing.T) {
		c.Muster.Admin("apply", "-f", "../../examples/adopt.yaml").Run(t)
		n.WriteFile(t, "ticket", c.Muster.Admin("ticket", "adopt").Run(t))
		n.Run(t, "muster agent install --ticket-file ticket")

		checkNodeAndPodAreKept(t)
		must.Contain(t, n.kubeletCommandLine(t), musterKubeconfigFlag)
		// This works only with muster's serving certificate, because kubeadm's is self-signed.
		awaitOutput(t, web.exec("cat", "/etc/resolv.conf"), "nameserver "+guest.GatewayIP)
	})

	step(t, "HandBack", func(t *testing.T) {
		c.Muster.Admin("release", "--grant", "adopt").Run(t)
		n.Run(t, "muster agent uninstall")

		checkNodeAndPodAreKept(t)
		n.checkRunsWithoutMuster(t)
	})

	step(t, "KubeadmUpgradesTheNode", func(t *testing.T) {
		n.Run(t, "kubeadm upgrade node && systemctl restart kubelet")
		checkNodeAndPodAreKept(t)
	})
}

// checkRunsWithoutMuster checks that the agent is gone, and that the kubelet uses none of the agent's files.
func (n node) checkRunsWithoutMuster(t *testing.T) {
	t.Helper()
	commandLine := n.kubeletCommandLine(t)
	must.Contain(t, commandLine, kubeadmKubeconfigFlag)
	if strings.Contains(commandLine, "muster") {
		t.Errorf("the kubelet still uses the agent's files: %s", commandLine)
	}
	must.Equal(t, "the agent's state", n.property(t, "muster-agent", "ActiveState"), "inactive")
	n.Run(t, "test ! -e /var/lib/muster/agent/state.json")
}
