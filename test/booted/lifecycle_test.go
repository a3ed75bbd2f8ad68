package booted

import (
	"flag"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

var upgradeFrom = flag.String("upgrade-from", "", "the `.deb` of an earlier release, to start the upgrade test with")

func TestNodeSurvivesARebootWithoutItsServerAndAnUpgrade(t *testing.T) {
	guest.Need(t)
	c := guest.StartCluster(t)
	c.AddKubeProxy(t)
	n := bootNode(t, c)

	step(t, "Join", func(t *testing.T) {
		n.Install(t, olderPackage(t))
		n.join(t)
		n.awaitReady(t)
	})

	var web pod
	var serviceURL string
	step(t, "PodReachesAClusterIP", func(t *testing.T) {
		web = n.startPod(t, "web", "ClusterFirst")
		serviceURL = web.expose(t)
		web.awaitPage(t, serviceURL)
	})

	step(t, "RebootWithTheServerDown", func(t *testing.T) {
		c.Muster.Stop(t, syscall.SIGTERM)
		n.Reboot(t)
		n.awaitReady(t)
		web.awaitPage(t, serviceURL)
	})

	c.Muster.Restart(t)
	step(t, "AgentReconnects", n.awaitLink)

	step(t, "UpgradeRestartsOnlyTheAgent", func(t *testing.T) {
		agentBefore, kubeletBefore := n.property(t, "muster-agent", "MainPID"), n.property(t, "kubelet", "MainPID")
		podBefore := n.webServerPID(t)

		n.Install(t, guest.Package(t))
		// /proc/PID/exe is the same file as /usr/bin/muster only in a process that started after the upgrade.
		n.Await(t, `pid=$(systemctl show --value --property MainPID muster-agent)
			test "/proc/$pid/exe" -ef /usr/bin/muster
			systemctl is-active muster-agent`, "active")
		if n.property(t, "muster-agent", "MainPID") == agentBefore {
			t.Error("the agent was not restarted")
		}
		n.awaitLink(t)
		n.awaitReady(t)

		if *upgradeFrom == "" { // A later release may change the kubelet's configuration.
			must.Equal(t, "the kubelet's process", n.property(t, "kubelet", "MainPID"), kubeletBefore)
		}
		must.Equal(t, "the pod's process", n.webServerPID(t), podBefore)
		web.awaitPage(t, serviceURL)
	})
}

var versionField = regexp.MustCompile(`(?m)^Version: .*$`)

// olderPackage returns the package that -upgrade-from names. Without that flag, it returns the current package with a
// lower version number.
func olderPackage(t *testing.T) string {
	t.Helper()
	if *upgradeFrom != "" {
		return *upgradeFrom
	}
	files, older := filepath.Join(t.TempDir(), "files"), filepath.Join(t.TempDir(), "older.deb")
	lab.Cmd("dpkg-deb", "--raw-extract", guest.Package(t), files).Run(t)
	control := filepath.Join(files, "DEBIAN", "control")
	lab.WriteFile(t, control, versionField.ReplaceAllString(lab.ReadFile(t, control), "Version: 0~older"))
	lab.Cmd("dpkg-deb", "-Znone", "--build", files, older).Run(t)
	return older
}
