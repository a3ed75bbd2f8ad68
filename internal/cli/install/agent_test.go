package install

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

var testTicket = api.Ticket{Addresses: []string{"muster.example:7443"}, Pin: api.Pin{1}, Grant: "g", Token: "id.secret"}

// agent returns an agent for a kubelet that uses containerd at its default socket.
func (m machine) agent() Agent {
	return Agent{
		Output:   api.OutputKubelet,
		Node:     Node{Kubelet: "/usr/bin/kubelet", Runtime: m.Path("/run/containerd/containerd.sock")},
		StateDir: m.Path("/state"),
		Ticket:   &testTicket,
	}
}

// installAgent runs with a fake clock, which skips the wait after a restart of the kubelet.
func (m machine) installAgent(agent Agent) (changes Changes, err error) {
	synctest.Test(m.t, func(t *testing.T) {
		changes, err = m.transact(func(tx *Transaction) error { return tx.InstallAgent(t.Context(), agent) })
	})
	return changes, err
}

func TestAgentIsInstalledAsAServiceThatTheKubeletWaitsFor(t *testing.T) {
	m := newMachine(t)
	agent := m.agent()
	agent.Flags.Service = []string{"--name=a"}

	changes := must.Get(m.installAgent(agent))

	m.expectChanges(changes, "/state/ticket", agentUnitPath, agentLinkPath, kubeletDropInPath)
	must.Contain(t, m.read(agentUnitPath),
		"\nType=notify\n",
		"\nExecStart=MUSTER agent --state-dir=ROOT/state --restart-kubelet --root=ROOT "+
			"--ticket-file=ROOT/state/ticket --name=a\n")
	must.Contain(t, m.read(kubeletDropInPath),
		"\nAfter=muster-agent.service\n",
		"\nEnvironmentFile=ROOT/state/node.env\n",
		"\nExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS "+
			"--config=ROOT/state/kubelet.yaml --kubeconfig=ROOT/state/kubelet.kubeconfig "+
			"--hostname-override=${NODE_NAME}\n")

	link := m.Path("/etc/systemd/system/multi-user.target.wants/muster-agent.service")
	must.Equal(t, "link that enables the unit", must.Get(os.Readlink(link)), "../muster-agent.service")
}

func TestAgentsSecretsAreOnlyInPrivateFiles(t *testing.T) {
	m := newMachine(t)
	t.Setenv("HTTPS_PROXY", "http://user:password@proxy.example:3128")
	t.Setenv("NO_PROXY", "internal.example")

	must.Get(m.installAgent(m.agent()))

	must.Equal(t, "ticket", m.read("/state/ticket"), testTicket.Encode()+"\n")
	must.Equal(t, "proxy settings", m.read("/state/proxy.env"),
		"HTTPS_PROXY=\"http://user:password@proxy.example:3128\"\nNO_PROXY=\"internal.example\"\n")
	must.Contain(t, m.read(agentUnitPath), "\nEnvironmentFile=ROOT/state/proxy.env\n")
	m.expectMode("/state/ticket", 0o600)
	m.expectMode("/state/proxy.env", 0o600)
	m.expectMode(agentUnitPath, 0o644)
}

func TestReinstallKeepsTheSavedTicketAndProxy(t *testing.T) {
	m := newMachine(t)
	agent := m.agent()
	t.Setenv("HTTPS_PROXY", "http://proxy.example:3128")
	must.Get(m.installAgent(agent))

	t.Setenv("HTTPS_PROXY", "")
	agent.Ticket = nil

	m.expectChanges(must.Get(m.installAgent(agent)))
}

func TestUsersTextIsQuotedInTheAgentsUnits(t *testing.T) {
	m := newMachine(t)
	agent := m.agent()
	agent.StateDir = m.Path("/100% mine")
	agent.Flags.Service = []string{`--on-change=echo "$HOME"`}

	must.Get(m.installAgent(agent))

	must.Contain(t, m.read(agentUnitPath), ` "--state-dir=ROOT/100%% mine" `, ` "--on-change=echo \"$$HOME\""`+"\n")
	must.Contain(t, m.read(kubeletDropInPath),
		"\nEnvironmentFile=ROOT/100%% mine/node.env\n", ` "--config=ROOT/100%% mine/kubelet.yaml" `)
}

func TestKubeletGetsARuntimeFlagOnlyIfNothingElseNamesTheRuntime(t *testing.T) {
	tests := []struct{ name, file, content, want string }{
		{"no configuration names it", "/state/kubelet.yaml", "maxPods: 5",
			"kubelet --container-runtime-endpoint=unix:///run/crio/crio.sock $KUBELET"},
		{"the agent's configuration names it", "/state/kubelet.yaml", "containerRuntimeEndpoint: unix:///run/a.sock",
			"kubelet $KUBELET"},
		{"kubeadm's flags name it", kubeadmFlagsPath, `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///a"`,
			"kubelet $KUBELET"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			m := newMachine(t)
			m.write(test.file, test.content)
			agent := m.agent()
			agent.Node.Runtime = "/run/crio/crio.sock"

			must.Get(m.installAgent(agent))

			must.Contain(t, m.read(kubeletDropInPath), test.want)
		})
	}
}

func TestInstallRestartsOnlyTheServicesWhoseFilesChanged(t *testing.T) {
	const startAgent, restartAgent = "start muster-agent.service", "restart muster-agent.service"
	m := newMachine(t)
	m.startSystemd()
	agent := m.agent()

	must.Get(m.installAgent(agent))
	m.expectCalls(restartAgent, "enable kubelet", "restart kubelet")

	m.expectChanges(must.Get(m.installAgent(agent)))
	m.expectCalls(startAgent, "enable kubelet", "start kubelet")

	agent.Flags.Service = []string{"--log-level=debug"}
	m.expectChanges(must.Get(m.installAgent(agent)), agentUnitPath)
	m.expectCalls(restartAgent, "enable kubelet", "start kubelet")

	must.Do(os.Remove(m.Path(agentLinkPath)))
	m.expectChanges(must.Get(m.installAgent(agent)), agentLinkPath)
	m.expectCalls(startAgent, "enable kubelet", "start kubelet")

	agent.NewFiles = true
	m.expectChanges(must.Get(m.installAgent(agent)))
	m.expectCalls(startAgent, "enable kubelet", "restart kubelet")
}

const flagsFromKubeadm = `KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.1 --pod-infra-container-image=pause:3.10"` + "\n"

func TestAdoptedKubeletThatDoesNotStayUpRunsOnItsOldFilesAgain(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.write(kubeadmFlagsPath, flagsFromKubeadm)
	m.write("/run/crash-loop", "")
	before := m.snapshot()

	_, err := m.installAgent(m.agent())

	must.Fail(t, err, "", "does not stay up", "journalctl -u kubelet", "rolled back")
	must.Equal(t, "files", m.snapshot(), before)
	m.expectCalls("restart muster-agent.service", "enable kubelet", "restart kubelet",
		"stop muster-agent.service", "restart kubelet")
}

func TestKubeletThatRunsButNeverBecomesHealthyFailsTheInstall(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.write("/run/same-process", "")
	m.write("/state/kubelet.yaml", "healthzBindAddress: 127.0.0.1\nhealthzPort: 1\n")

	_, err := m.installAgent(m.agent())

	must.Fail(t, err, "", "health endpoint", "rolled back")
}

func TestKubeletThatWasOffIsOffAgainAfterAFailedInstall(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.failCalls("is-active --quiet kubelet", "is-enabled --quiet kubelet", "is-active kubelet")

	_, err := m.installAgent(m.agent())

	must.Fail(t, err, "", "does not stay up")
	m.expectCalls("restart muster-agent.service", "enable kubelet", "restart kubelet",
		"stop kubelet", "stop muster-agent.service", "disable kubelet")
}

func TestInterruptedInstallStillRestartsTheKubelet(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.failCalls("enable kubelet")
	must.Fail(t, m.Begin().InstallAgent(t.Context(), m.agent()), "", "enable kubelet") // There is no rollback.

	m.failCalls()
	m.forgetCalls()
	m.expectChanges(must.Get(m.installAgent(m.agent())))

	must.Contain(t, m.read("/run/calls"), "restart kubelet")
}

func TestFlagThatANewerKubeletRejectsIsRemoved(t *testing.T) {
	for _, flags := range []string{
		flagsFromKubeadm,
		`KUBELET_KUBEADM_ARGS="--pod-infra-container-image pause:3.10 --node-ip=10.0.0.1"` + "\r\n",
	} {
		m := newMachine(t)
		m.write(kubeadmFlagsPath, flags)
		m.expectChanges(must.Get(m.RemoveObsoleteKubeletFlags())) // This kubelet is not muster's yet.

		must.Get(m.installAgent(m.agent()))

		must.Equal(t, "flags", strings.TrimSpace(m.read(kubeadmFlagsPath)), `KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.1"`)
	}
}

func TestPackagedAgentSetsTheKubeletUpOnlyOnce(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	setUp := func() (changes Changes, err error) {
		synctest.Test(t, func(t *testing.T) { changes, err = m.SetUpKubelet(t.Context(), m.Path("/state")) })
		return changes, err
	}
	_, err := setUp()
	must.Equal(t, "error without a kubelet", err, ErrNoKubelet)

	m.writeProgram("/usr/bin/kubelet", "")
	m.expectChanges(must.Get(setUp()), kubeletDropInPath)
	m.expectCalls("enable kubelet", "restart kubelet")

	m.write(kubeletDropInPath, "from another version")
	m.expectChanges(must.Get(setUp()))
	m.expectCalls()
}

func TestPackagedAgentTakesOverAWorkingKubeletOnlyForANewJoin(t *testing.T) {
	m := newMachine(t)
	claim := func(isNew bool) bool { return must.Get(m.ClaimKubelet(m.Path("/state"), isNew)) }
	must.Equal(t, "an agent that joined earlier", claim(false), false)
	must.Equal(t, "a new agent", claim(true), true)
	must.Equal(t, "that agent after its join", claim(false), true)

	m.write("/etc/systemd/system/kubelet.service.d/15-own.conf", "ExecStart=kubelet --config="+m.Path("/state/a"))
	must.Equal(t, "a kubelet that was set up by hand", claim(true), false)

	m.write("/etc/systemd/system/kubelet.service.d/15-own.conf", "")
	m.write("/usr/lib/systemd/system/kubelet.service.d/15-own.conf", "EnvironmentFile=-"+m.Path("/etc/kubelet.env"))
	m.write("/etc/kubelet.env", "ARGS=--config="+m.Path("/state/a"))
	must.Equal(t, "a kubelet whose flags are in an environment file", claim(true), false)
}

func TestK3sIsRestartedOnlyByTheFirstInstall(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	agent := Agent{Output: api.OutputK3s, StateDir: m.Path("/state")}

	m.expectChanges(must.Get(m.installAgent(agent)), agentUnitPath, agentLinkPath, k3sDropInPath)
	must.Contain(t, m.read(k3sDropInPath), "\nAfter=muster-agent.service\n")
	must.Contain(t, m.read(agentUnitPath), `ReadWritePaths="-ROOT/etc/rancher"`)
	m.expectCalls("restart muster-agent.service", "restart --no-block k3s-agent")

	m.expectChanges(must.Get(m.installAgent(agent)))
	m.expectCalls("start muster-agent.service")
}

func TestInstallWarnsOfHandEditsThatItDropsOrThatOverrideIt(t *testing.T) {
	m := newMachine(t)
	must.Get(m.installAgent(m.agent()))
	m.write(agentUnitPath+".d/limits.conf", "[Service]\nEnvironment=KEPT=1\n")
	must.Equal(t, "warnings about an unedited unit", len(m.HandEditWarnings(AgentService)), 0)

	m.write(agentUnitPath, m.read(agentUnitPath)+"[Service]\nEnvironment=\"MUSTER_TICKET=secret\"\n")
	m.write(agentUnitPath+".d/override.conf", "[Service]\nExecStart=\nExecStart=/bin/true\n")
	warnings := strings.Join(m.HandEditWarnings(AgentService), "\n")
	must.Contain(t, warnings, "the variable MUSTER_TICKET,", "override.conf replaces")
	must.Equal(t, "the value is shown", strings.Contains(warnings, "=secret"), false)
}
