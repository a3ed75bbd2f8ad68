package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func unitPath(root, service string) string {
	return filepath.Join(root, "etc/systemd/system/muster-"+service+".service")
}

func execStart(t *testing.T, root, service string) string {
	return regexp.MustCompile(`(?m)^ExecStart=.*`).FindString(lab.ReadFile(t, unitPath(root, service)))
}

func mustLack(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, part := range unwanted {
		if strings.Contains(text, part) {
			t.Errorf("found %q in:\n%s", part, text)
		}
	}
}

// imageRoot returns a root that has a kubelet and a runtime's socket, and in which nothing runs.
func imageRoot(t *testing.T) string {
	root := t.TempDir()
	lab.WriteFile(t, filepath.Join(root, "run/containerd/containerd.sock"), "")
	lab.Cmd("chmod", "700", lab.WriteFile(t, filepath.Join(root, "usr/bin/kubelet"), "#!/bin/sh\n")).Run(t)
	return root
}

func TestRepeatedServerInstallKeepsSettingsAndRights(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c, root, data := lab.SharedCluster(t), t.TempDir(), t.TempDir()
	admin := tempFile(t, lab.ReadFile(t, c.Kubeconfig))
	install := lab.Cmd("muster", "server", "install", "--root", root)
	canI := func(ask ...string) string {
		return c.KubectlAs(filepath.Join(data, "kubeconfig"), "auth", "can-i").With(ask...).Try().Stdout
	}

	install.With("--data-dir", data, "--kubeconfig", admin, "--k3s", "--hub-role", "view",
		"--webhook-listen", "127.0.0.1:7444", "--advertise", "a.example:1,b.example:1").Run(t)
	must.Equal(t, "a run without flags", install.Run(t), "nothing to change")

	// An earlier version recorded only the service's own flags.
	oldCommand := execStart(t, root, "server")
	lab.WriteFile(t, unitPath(root, "server"), "[Service]\n"+oldCommand+" \\\n  --max-restarts 7\n")
	printed := install.With("--kubeconfig", admin, "--max-restarts", "5").Run(t)
	must.Contain(t, printed, "setting --max-restarts: 7 -> 5", "changed "+unitPath(root, "server"))
	must.Equal(t, "changed settings", strings.Count(printed, "setting --"), 1)
	must.Contain(t, execStart(t, root, "server"), "--data-dir="+data, "--kubeconfig="+data+"/kubeconfig",
		"--webhook-listen=127.0.0.1:7444", "--advertise=a.example:1 --advertise=b.example:1", "--max-restarts=5")
	must.Equal(t, "the right of --k3s", canI("create", "secrets", "-n", "kube-system"), "yes\n")
	must.Equal(t, "the right of --hub-role", canI("bind", "clusterroles/view"), "yes\n")

	var result struct {
		Changed  bool
		Settings []struct{ Flag string }
	}
	must.Do(json.Unmarshal([]byte(install.With("--unset", "k3s", "-o", "json").Run(t)), &result))
	must.Equal(t, "changed", result.Changed, true)
	must.Equal(t, "setting", result.Settings[0].Flag, "k3s")
	must.Equal(t, "the right of --k3s", canI("create", "secrets", "-n", "kube-system"), "no\n")

	// A failed run takes back the rights that it gave.
	must.Do(os.Mkdir(filepath.Join(data, "proxy.env"), 0o700))
	failing := install.With("--k3s")
	failing.Env = []string{"HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=*"}
	fails(t, failing, 1, "proxy.env")
	must.Equal(t, "the right of --k3s", canI("create", "secrets", "-n", "kube-system"), "no\n")
	must.Do(os.Remove(filepath.Join(data, "proxy.env")))

	must.Do(os.Remove(admin))
	must.Equal(t, "a run without an administrator", install.Run(t), "nothing to change")
	fails(t, install.With("--k3s"), 2, "--kubeconfig", "nothing was changed")
	must.Contain(t, install.With("--webhook-listen", "127.0.0.1:7445").Try().Stderr, "no longer enforces revocation")
	fails(t, install.With("--unset", "webhok-listen"), 2, `"webhook-listen"`)
	fails(t, install.With("--unset", "listen", "--listen", ":1"), 2, "both set and unset")

	uninstall := lab.Cmd("muster", "server", "uninstall", "--root", root)
	must.Contain(t, uninstall.Try().Stderr, data+" was kept", "webhook")
	must.Get(os.Stat(filepath.Join(data, "muster.db")))
	must.Equal(t, "a second uninstall", uninstall.Run(t), "nothing to change")
}

func TestRepeatedAgentInstallKeepsSettingsAndPrintsNoSecret(t *testing.T) {
	t.Parallel()
	m, root, state := lab.StartMuster(t), imageRoot(t), filepath.Join(t.TempDir(), "state")
	m.Apply(t, "g", lab.Token)
	own := lab.WriteFile(t, filepath.Join(root, "var/lib/kubelet/config.yaml"), "maxPods: 77\n")
	install := lab.Cmd("muster", "agent", "install", "--root", root)
	dropIn := func() string { return lab.ReadFile(t, root+"/etc/systemd/system/kubelet.service.d/20-muster.conf") }
	ticket := m.Admin("ticket", "g").Run(t)

	fails(t, install.With("--state-dir", state, "--ticket", ticket, "--name", "kubernetes"), 3, "nothing was changed")
	must.Equal(t, "what a refusal left", lab.Cmd("sh", "-c", `ls -d "$0" 2>/dev/null; true`, state).Run(t), "")

	printed := install.With("--state-dir", state, "--ticket", ticket, "--name", "a",
		"--runtime-endpoint", "/run/other.sock",
		"--on-change", `echo "100% $HOME" https://me:password@a.example`).Run(t)
	mustLack(t, printed, ticket, "password")
	must.Equal(t, "a run without flags", install.Run(t), "nothing to change")
	must.Contain(t, dropIn(), "unix:///run/other.sock")
	must.Contain(t, execStart(t, root, "agent"), "--kubelet-config="+own)

	install.With("--unset", "on-change", "--unset", "runtime-endpoint", "--unset", "kubelet-config").Run(t)
	must.Equal(t, "a run after --unset", install.Run(t), "nothing to change")
	mustLack(t, execStart(t, root, "agent")+dropIn(), "--on-change", "other.sock", "--kubelet-config")

	fails(t, install.With("--kubelet-patch", tempFile(t, "maxPod: 5")), 2, "maxPod", "nothing was changed")

	// This agent is not running, so it has not heard of the revocation.
	m.Admin("revoke", "a").Run(t)
	fails(t, lab.Cmd("muster", "agent", "uninstall", "--root", root), 3, "is revoked", "--force")
}

func TestAgentInAUnitExitsWithThreeOnlyWhenItsMembershipHasEnded(t *testing.T) {
	t.Parallel()
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	state := join(t, m, "g", "a")
	nameTaken := lab.Agent(t.TempDir(), "--ticket-file", m.TicketFile(t, "g"), "--name", "a")
	inUnit := func(command lab.Command) lab.Command {
		command.Env = []string{"MUSTER_RETRY_REFUSALS=true"}
		return command
	}

	fails(t, nameTaken, 3, "member")
	fails(t, inUnit(nameTaken), 1, "member")
	m.Admin("revoke", "a").Run(t)
	fails(t, inUnit(lab.Agent(state)), 3, "revoked")
}

func TestInstalledRelayReportsItsHealthAndItsServers(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	address, metrics := "127.0.0.1:"+lab.FreePort(t), "127.0.0.1:"+lab.FreePort(t)
	m := lab.NewMuster(t, "--relay", address)
	pin := lab.Cmd("muster", "server", "init", "--data-dir", m.DataDir).Run(t)

	install := lab.Cmd("muster", "relay", "install", "--root", root)
	fails(t, install, 2, "--allow-server", "nothing was changed")
	install.With("--listen", address, "--allow-server", pin+","+api.Pin{1}.String()).Run(t)
	must.Contain(t, install.With("--metrics-listen", metrics).Run(t), "(not set) -> "+metrics)

	startAndAwaitReady(t, lab.Cmd(strings.Fields(strings.TrimPrefix(execStart(t, root, "relay"), "ExecStart="))...))

	awaitPage(t, metrics, "/healthz", http.StatusOK, "ok")
	awaitPage(t, metrics, "/readyz", http.StatusServiceUnavailable, "no server is registered")
	_, err := tls.Dial("tcp", address, &tls.Config{ServerName: "unknown.example", MinVersion: tls.VersionTLS13})
	must.Fail(t, err, "")
	awaitPage(t, metrics, "/metrics", http.StatusOK, `muster_relay_connections_total{result="no_server"} 1`)

	m.Restart(t)
	awaitPage(t, metrics, "/readyz", http.StatusOK, "ok")
	awaitPage(t, metrics, "/metrics", http.StatusOK, `muster_relay_servers{pin="`+pin+`"} 1`)
}

func TestPackagedAgentIsStartedWhileItAwaitsApprovalAndThenSetsUpTheKubelet(t *testing.T) {
	t.Parallel()
	m, root := lab.StartMuster(t, "--kube-server", "https://127.0.0.1:1"), imageRoot(t)
	m.Apply(t, "g", lab.Token, "approval: manual")
	lab.WriteFile(t, filepath.Join(root, "var/lib/kubelet/config.yaml"), "maxPods: 77\n")
	lab.WriteFile(t, filepath.Join(root, "etc/kubernetes/kubelet.conf"), "")
	dropIn := lab.Cmd("cat", filepath.Join(root, "etc/systemd/system/kubelet.service.d/20-muster.conf"))

	agent := lab.Cmd("muster", "agent", "--setup-kubelet", "--root", root,
		"--name", "a", "--ticket-file", m.TicketFile(t, "g"))
	startAndAwaitReady(t, agent)
	must.Fail(t, dropIn.Try().Err, "")

	m.Admin("approve", "a").Run(t)
	dropIn.Await(t, "--kubeconfig="+root+"/var/lib/muster/agent/kubelet.kubeconfig")
	must.Contain(t, lab.ReadFile(t, filepath.Join(root, "var/lib/muster/agent/kubelet.yaml")), "maxPods: 77")
}

// startAndAwaitReady starts a program as a unit of Type=notify, and waits until it reports that it has started.
func startAndAwaitReady(t *testing.T, program lab.Command) {
	t.Helper()
	socket := "@muster-test-" + rand.Text()
	systemd := must.Get(net.ListenPacket("unixgram", socket))
	t.Cleanup(func() { must.Do(systemd.Close()) })
	must.Do(systemd.SetDeadline(time.Now().Add(lab.Timeout)))

	program.Env = []string{"NOTIFY_SOCKET=" + socket}
	program.Start(t)
	for message := make([]byte, 4096); ; {
		length, _, err := systemd.ReadFrom(message)
		if err != nil {
			t.Fatalf("the program did not report READY=1: %v", err)
		}
		if string(message[:length]) == "READY=1" {
			return
		}
	}
}
