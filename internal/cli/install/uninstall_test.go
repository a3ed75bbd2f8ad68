package install

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

const (
	agentCredential   = "the certificate and key from muster"
	currentCertPath   = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	kubeconfigPath    = "/etc/kubernetes/kubelet.conf"
	clusterCAPath     = "/etc/kubernetes/pki/ca.crt"
	kubeadmFlagsPath  = "/var/lib/kubelet/kubeadm-flags.env"
	clusterDropInPath = "/etc/systemd/system/kubelet.service.d/05-cluster.conf"
)

// join installs an agent that has joined as node-1, and returns its state. The state directory has no kubeconfig, so
// the node cannot get a certificate from the cluster. The end-to-end tests cover a node that can.
func (m machine) join(memberState api.State) *state.State {
	ca := must.Get(pki.NewCA("cluster", time.Now()))
	saved := &state.State{
		Key:       "the member key",
		Addresses: testTicket.Addresses,
		Member:    api.Identity{Name: "node-1", State: memberState},
		Plan:      api.Plan{Node: api.Node{APIServer: "https://cluster.example:6443"}},
		Trust:     []api.Trust{{Keyset: api.KeysetKubernetes, Bundle: pki.EncodeCerts(ca.Cert())}},
		Files:     []state.File{{Path: "pki/kubelet.pem"}},
	}
	must.Do(state.Dir(m.Path("/state")).Save(saved))
	m.write("/state/pki/kubelet.pem", agentCredential)
	must.Get(m.installAgent(m.agent()))
	return saved
}

// uninstallOptions are for a server that answers the question about revocation with isRevoked.
func (m machine) uninstallOptions(isRevoked bool) Uninstall {
	ask := func(context.Context, *state.State) (bool, error) { return isRevoked, nil }
	return Uninstall{Dir: state.Dir(m.Path("/state")), IsRevoked: ask, Log: quietLog}
}

func (m machine) uninstall(force bool) (Changes, error) {
	options := m.uninstallOptions(false)
	options.Force = force
	return m.UninstallAgent(m.t.Context(), options)
}

func (m machine) expectAgentRemoved() {
	m.t.Helper()
	const link = "/etc/systemd/system/multi-user.target.wants/muster-agent.service"
	for _, path := range []string{agentUnitPath, link, kubeletDropInPath, "/state"} {
		must.Equal(m.t, path+" exists", m.has(path), false)
	}
}

func TestUninstallLeavesTheFilesThatAKubeletNeeds(t *testing.T) {
	m := newMachine(t)
	saved := m.join(api.StateActive)

	must.Get(m.uninstall(false))

	m.expectAgentRemoved()
	must.Equal(t, "credential", m.read(currentCertPath), agentCredential)
	m.expectMode(currentCertPath, 0o600)
	must.Contain(t, must.Get(os.Readlink(m.Path(currentCertPath))), "kubelet-client-2")
	must.Contain(t, m.read(kubeconfigPath), "https://cluster.example:6443", "ROOT"+currentCertPath)
	must.Equal(t, "cluster's CA", m.read(clusterCAPath), saved.Trust[0].Bundle)
	must.Contain(t, m.read("/var/lib/kubelet/config.yaml"), "rotateCertificates: true")
	must.Contain(t, m.read(clusterDropInPath),
		"\nExecStart=/usr/bin/kubelet --hostname-override=node-1 $KUBELET_EXTRA_ARGS "+
			"--config=ROOT/var/lib/kubelet/config.yaml --kubeconfig=ROOT"+kubeconfigPath+"\n")

	m.expectChanges(must.Get(m.uninstall(false)))
}

func TestUninstallUsesKubeadmsDropInIfThereIsOne(t *testing.T) {
	m := newMachine(t)
	m.join(api.StateActive)
	m.write("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", "")

	must.Get(m.uninstall(false))

	must.Equal(t, "flags", m.read(kubeadmFlagsPath), "KUBELET_KUBEADM_ARGS=\"--hostname-override=node-1\"\n")
	must.Equal(t, "muster wrote a drop-in", m.has(clusterDropInPath), false)
}

func TestUninstallKeepsWhatKubeadmWroteOnAControlPlaneMachine(t *testing.T) {
	m := newMachine(t)
	m.join(api.StateActive)
	kept := []string{"/etc/kubernetes/pki/ca.key", clusterCAPath, "/var/lib/kubelet/config.yaml"}
	for _, path := range kept {
		m.write(path, "from kubeadm")
	}
	const flags = "# From kubeadm.\nKUBELET_KUBEADM_ARGS=--hostname-override=node-1"
	m.write(kubeadmFlagsPath, flags)
	m.write("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", "")
	m.write(kubeconfigPath, `
current-context: local
contexts: [{name: local, context: {cluster: local}}]
clusters: [{name: local, cluster: {server: "https://own.example:6443"}}]
`)

	must.Get(m.uninstall(false))

	for _, path := range kept {
		must.Equal(t, path, m.read(path), "from kubeadm")
	}
	must.Equal(t, "flags", m.read(kubeadmFlagsPath), flags)
	must.Contain(t, m.read(kubeconfigPath), "https://own.example:6443", "ROOT"+currentCertPath)
}

func TestRevokedNodeIsUninstalledOnlyByForceAndGetsNoCredential(t *testing.T) {
	for name, known := range map[string]api.State{"heard": api.StateRevoked, "not heard": api.StateActive} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.join(known)
			options := m.uninstallOptions(known != api.StateRevoked)
			before := m.snapshot()

			_, err := m.UninstallAgent(t.Context(), options)
			must.Fail(t, err, api.CodeRevoked, "node-1 is revoked", "nothing was changed")
			must.Equal(t, "files", m.snapshot(), before)

			options.Force = true
			must.Get(m.UninstallAgent(t.Context(), options))
			m.expectAgentRemoved()
			must.Equal(t, "the kubelet has a credential", m.has(currentCertPath), false)
		})
	}
}

func TestUninstallKeepsTheSettingsThatTheKubeletRanWith(t *testing.T) {
	for name, own := range map[string]string{"joined by muster": "", "adopted": "maxPods: 110\n"} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			saved := m.join(api.StateActive)
			saved.Plan.Node.KubeletConfig = "serverTLSBootstrap: true"
			must.Do(state.Dir(m.Path("/state")).Save(saved))
			if own != "" {
				m.write("/var/lib/kubelet/config.yaml", own+"serverTLSBootstrap: true")
			}
			m.write("/state/kubelet.yaml", `
authentication: {x509: {clientCAFile: /state/pki/ca.crt}}
tlsCertFile: /state/pki/kubelet-server.pem
tlsPrivateKeyFile: /state/pki/kubelet-server.pem
rotateCertificates: false
serverTLSBootstrap: false
resolvConf: /run/systemd/resolve/resolv.conf
maxPods: 60
`)

			must.Get(m.uninstall(false))

			config := m.read("/var/lib/kubelet/config.yaml")
			must.Contain(t, config, "maxPods: 60", "resolvConf: /run/systemd/resolve/resolv.conf",
				"rotateCertificates: true", "serverTLSBootstrap: true", "clientCAFile: ROOT"+clusterCAPath)
			must.Equal(t, "refers to the agent's files", strings.Contains(config, "/state"), false)
		})
	}
}

func TestUninstallWritesTheRuntimeWhereEachKubeadmLooks(t *testing.T) {
	const endpoint = "unix:///run/crio/crio.sock"
	for kubeletVersion, wantFlag := range map[string]bool{"v1.33.4": true, "v1.34.3": false} {
		m := newMachine(t)
		m.join(api.StateActive)
		m.writeProgram("/usr/bin/kubelet", "#!/bin/sh\necho Kubernetes "+kubeletVersion)
		m.write("/state/kubelet.yaml", "maxPods: 60")
		m.write(kubeletDropInPath, "ExecStart=kubelet --container-runtime-endpoint="+endpoint)

		must.Get(m.uninstall(false))

		must.Contain(t, m.read("/var/lib/kubelet/instance-config.yaml"), `containerRuntimeEndpoint: "`+endpoint)
		must.Contain(t, m.read("/var/lib/kubelet/config.yaml"), "containerRuntimeEndpoint: "+endpoint)
		must.Equal(t, kubeletVersion+" has the flag", strings.Contains(m.read(kubeadmFlagsPath), endpoint), wantFlag)
	}
}

func TestRunningNodeWithoutACertificateFromTheClusterIsUninstalledOnlyByForce(t *testing.T) {
	m := newMachine(t)
	m.join(api.StateActive)
	m.startSystemd()
	before := m.snapshot()

	_, err := m.uninstall(false)
	must.Fail(t, err, "", "node-1", "nothing was changed", "--force")
	must.Equal(t, "files", m.snapshot(), before)

	must.Get(m.uninstall(true))
	m.expectAgentRemoved()
	m.expectCalls("stop muster-agent.service", "restart kubelet")
	must.Equal(t, "credential", m.read(currentCertPath), agentCredential)
}

func TestUninstallRefusesAStateDirectoryThatTheServiceDoesNotUse(t *testing.T) {
	m := newMachine(t)
	m.join(api.StateActive)
	before := m.snapshot()

	options := m.uninstallOptions(false)
	options.Dir = state.Dir(m.Path("/elsewhere"))
	_, err := m.UninstallAgent(t.Context(), options)

	must.Fail(t, err, api.CodeInvalid, "no state", "nothing was changed")
	must.Equal(t, "files", m.snapshot(), before)
}

func TestDamagedStateIsUninstalledOnlyByForce(t *testing.T) {
	m := newMachine(t)
	m.join(api.StateActive)
	m.write("/state/state.json", "{")
	before := m.snapshot()

	_, err := m.uninstall(false)
	must.Fail(t, err, "", "state.json")
	must.Equal(t, "files", m.snapshot(), before)

	must.Get(m.uninstall(true))
	must.Equal(t, "the agent's unit exists", m.has(agentUnitPath), false)
}
