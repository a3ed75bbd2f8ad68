package install

import (
	"os"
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
		Node:     Node{Kubelet: "/usr/bin/kubelet", Runtime: "/run/containerd/containerd.sock"},
		StateDir: m.Path("/state"),
		Ticket:   &testTicket,
	}
}

// installAgent runs with a fake clock, which skips the wait after a restart of the kubelet.
func (m machine) installAgent(agent Agent) (changes Changes, err error) {
	synctest.Test(m.t, func(t *testing.T) { changes, err = m.InstallAgent(t.Context(), agent) })
	return changes, err
}

func TestAgentIsInstalledAsAServiceThatTheKubeletWaitsFor(t *testing.T) {
	m := newMachine(t)
	agent := m.agent()
	agent.Flags = []string{"--name=a"}

	changes := must.Get(m.installAgent(agent))

	m.expectChanges(changes, "/state/ticket", agentUnitPath, kubeletDropInPath)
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
	agent.Flags = []string{`--on-change=echo "$HOME"`}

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
		{"the node was set up before", "/var/lib/kubelet/config.yaml", "maxPods: 5",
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
	m.expectCalls("daemon-reload", restartAgent, "enable kubelet",
		"is-enabled --quiet kubelet", "restart kubelet", "is-active kubelet")

	m.expectChanges(must.Get(m.installAgent(agent)))
	m.expectCalls("daemon-reload", startAgent, "enable kubelet", "start kubelet")

	agent.Flags = []string{"--log-level=debug"}
	m.expectChanges(must.Get(m.installAgent(agent)), agentUnitPath)
	m.expectCalls("daemon-reload", restartAgent, "enable kubelet", "start kubelet")

	agent.NewFiles = true
	m.expectChanges(must.Get(m.installAgent(agent)))
	m.expectCalls("daemon-reload", startAgent, "enable kubelet",
		"is-enabled --quiet kubelet", "restart kubelet", "is-active kubelet")
}

func TestNextInstallRestartsAKubeletThatDidNotStayUp(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.failCalls("is-active kubelet")
	_, err := m.installAgent(m.agent())
	must.Fail(t, err, "", "does not stay up", "journalctl -u kubelet")

	m.failCalls()
	m.forgetCalls()
	m.expectChanges(must.Get(m.installAgent(m.agent())))

	must.Contain(t, m.read("/run/calls"), "restart kubelet")
}

func TestK3sIsRestartedOnlyByTheFirstInstall(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	agent := Agent{Output: api.OutputK3s, StateDir: m.Path("/state")}

	m.expectChanges(must.Get(m.installAgent(agent)), agentUnitPath, k3sDropInPath)
	must.Contain(t, m.read(k3sDropInPath), "\nAfter=muster-agent.service\n")
	m.expectCalls("daemon-reload", "restart muster-agent.service",
		"is-enabled --quiet k3s-agent", "restart --no-block k3s-agent")

	m.expectChanges(must.Get(m.installAgent(agent)))
	m.expectCalls("daemon-reload", "start muster-agent.service")
}
