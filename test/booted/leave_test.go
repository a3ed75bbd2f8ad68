package booted

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

func TestNodeIsRevokedAndResetAndThenJoinsAgainAndIsReleased(t *testing.T) {
	guest.Need(t)
	c := guest.StartCluster(t)
	n := bootNode(t, c)
	n.Install(t, guest.Package(t))

	var installLog string
	step(t, "Join", func(t *testing.T) {
		n.WriteFile(t, "ticket", n.newTicket(t))
		installLog = n.Run(t, "muster agent install --ticket-file ticket 2>&1")
		n.startPod(t, "web", "Default")
	})
	t.Run("HealthyJoinLogsNoWarning", func(t *testing.T) {
		must.Contain(t, n.journal(t, "muster-agent", "info"), "msg=ready")
		must.Equal(t, "the agent's warnings", n.journal(t, "muster-agent", "warning"), "")
		must.Equal(t, "the first warning of install", warningLine.FindString(installLog), "")
		must.Equal(t, "the server's first warning", warningLine.FindString(c.Muster.Log()), "")
	})

	step(t, "RevokedNodeIsRefused", n.checkRevocation)
	step(t, "RevokedAgentStaysStopped", func(t *testing.T) {
		// A service that systemd is going to restart has the substate auto-restart instead.
		n.Await(t, "systemctl show --value --property SubState muster-agent | grep -c -x -e failed -e dead", "1")
		must.Equal(t, "restarts of the agent", n.property(t, "muster-agent", "NRestarts"), "0")
	})
	t.Run("JournalHasPriorities", func(t *testing.T) {
		errorsOnly := n.journal(t, "muster-agent", "err")
		must.Contain(t, errorsOnly, "revoked")
		if strings.Contains(errorsOnly, "level=INFO") {
			t.Errorf("information is logged with the priority of an error:\n%s", errorsOnly)
		}
	})

	step(t, "UninstallRefuses", func(t *testing.T) {
		n.mustFail(t, "muster agent uninstall", "revoked", "--force")
		n.Run(t, "test -e "+agentState+"/state.json")
		must.Contain(t, n.kubeletCommandLine(t), musterKubeconfigFlag)
	})
	step(t, "ResetLeavesNoCredentialsAndNoPods", func(t *testing.T) {
		t.Log(n.Run(t, "muster agent reset 2>&1"))
		must.Equal(t, "files with private keys",
			n.Try("grep -r -l -s 'PRIVATE KEY' /var/lib/muster /var/lib/kubelet /etc/kubernetes").Stdout, "")
		must.Equal(t, "the kubelet's state", n.property(t, "kubelet", "ActiveState"), "inactive")
		must.Equal(t, "running containers", n.Run(t, "ctr -n k8s.io tasks list --quiet"), "")
	})

	step(t, "MachineJoinsAgain", func(t *testing.T) {
		c.Muster.Admin("forget", n.Name).Run(t)
		c.Kubectl("delete", "pod", "web", "--force").Run(t)
		c.Kubectl("delete", "node", n.Name, "--ignore-not-found").Run(t)
		n.join(t)
		n.awaitReady(t)
	})
	step(t, "UninstallWorksRightAfterRelease", func(t *testing.T) {
		n.startPod(t, "web", "Default")
		podBefore := n.webServerPID(t)

		c.Muster.Admin("release", n.Name).Run(t)
		n.Run(t, "muster agent uninstall")
		n.awaitReady(t)
		n.checkRunsWithoutMuster(t)
		must.Equal(t, "the pod's process", n.webServerPID(t), podBefore)
	})
	step(t, "NodeWorksWithoutThePackage", func(t *testing.T) {
		n.Run(t, "dpkg --purge muster && kubeadm upgrade node")
		n.Reboot(t)
		n.awaitReady(t)
	})
}

// checkRevocation revokes the member, and checks that the API server then refuses a copy of the kubelet's certificate.
func (n node) checkRevocation(t *testing.T) {
	c := n.cluster
	credential := n.Run(t, "cat "+agentState+"/pki/kubelet.pem")
	file := lab.WriteFile(t, filepath.Join(t.TempDir(), "kubelet.pem"), credential)
	getNode := c.KubectlAs("/dev/null", "--server", c.URL, "--certificate-authority", c.CACert,
		"--client-certificate", file, "--client-key", file, "get", "node", n.Name)
	getNode.Run(t)

	c.Muster.Admin("revoke", n.Name).Run(t)
	var refusal string
	lab.Await(t, "the API server to refuse the node", func() error {
		result := getNode.Try()
		refusal = result.Stderr
		if result.Err == nil {
			return errors.New("the request succeeded")
		}
		return nil
	})
	must.Contain(t, refusal, "Forbidden", "revoked")
}

// journal returns the messages from and about a unit that have the given priority or a more severe one.
func (n node) journal(t *testing.T, unit, priority string) string {
	t.Helper()
	return n.Run(t, "journalctl --sync && journalctl --quiet --output cat --unit "+unit+" --priority "+priority)
}

// warningLine matches a warning or an error in a service's log, and a warning from a command.
var warningLine = regexp.MustCompile(`(?im)^.*(level=WARN|level=ERROR|warning:).*$`)
