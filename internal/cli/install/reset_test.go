package install

import (
	"os"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/test/must"
)

// The end-to-end tests reset a node that has pods and mounts.

func (m machine) reset(force bool) (ResetResult, error) {
	plan, err := m.PlanReset(m.t.Context(), state.Dir(m.Path("/state")), force)
	if err != nil {
		return ResetResult{}, err
	}
	return plan.Run(m.t.Context())
}

func TestResetRemovesEveryCredentialAndCanBeRepeated(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		m := newMachine(t)
		m.join(api.StateRevoked)
		m.startSystemd()
		if damaged {
			m.write("/state/state.json", "{")
		}
		removed := []string{"/state/secrets/a", "/etc/muster/ticket", kubeconfigPath, clusterCAPath, currentCertPath}
		for _, path := range removed {
			m.write(path, "secret")
		}

		must.Get(m.reset(false))

		m.expectAgentRemoved()
		for _, path := range removed {
			must.Equal(t, path+" exists", m.has(path), false)
		}
		m.expectCalls("stop muster-agent.service", "stop kubelet", "stop muster-agent.service")
		m.expectChanges(must.Get(m.reset(false)).Changes)
		m.expectCalls()
	}
}

func TestResetLeavesAKubeletThatMusterNeverRan(t *testing.T) {
	m := newMachine(t)
	m.join(api.StatePending)
	must.Do(os.Remove(m.Path(kubeletDropInPath)))
	m.startSystemd()
	m.write(kubeconfigPath, "from kubeadm")

	must.Get(m.reset(false))

	m.expectAgentRemoved()
	must.Equal(t, "kubeconfig", m.read(kubeconfigPath), "from kubeadm")
	m.expectCalls("stop muster-agent.service", "stop muster-agent.service")
}

func TestResetLeavesAKubeletThatDoesNotNameTheAgentsFiles(t *testing.T) {
	m := newMachine(t)
	saved := m.join(api.StateActive)
	saved.Held = []state.Held{{Profile: api.Profile{Name: api.ProfileKubelet}}}
	must.Do(state.Dir(m.Path("/state")).Save(saved))
	must.Do(os.Remove(m.Path(kubeletDropInPath)))
	m.write("/var/lib/kubelet/kubeconfig", "its own")

	must.Get(m.reset(false))

	m.expectAgentRemoved()
	must.Equal(t, "the kubelet's file", m.read("/var/lib/kubelet/kubeconfig"), "its own")
}

func TestResetWithAnotherDirectoryDeletesNothingInIt(t *testing.T) {
	m := newMachine(t)
	m.join(api.StateActive)
	m.write("/etc/kubernetes/pki/sa.key", "another program's")
	other := state.Dir(m.Path("/etc/kubernetes"))

	for _, leftOut := range []string{"", kubeletDropInPath} {
		if leftOut != "" {
			must.Do(os.Remove(m.Path(leftOut)))
		}
		_, err := m.PlanReset(t.Context(), other, true)
		must.Fail(t, err, api.CodeInvalid, "uses the directory "+m.Path("/state"), "nothing was changed")
	}

	// The package's unit names no directory.
	must.Do(os.Remove(m.Path(agentUnitPath)))
	m.write("/etc/muster/ticket", "secret")
	must.Get(must.Get(m.PlanReset(t.Context(), other, true)).Run(t.Context()))
	must.Equal(t, "the ticket exists", m.has("/etc/muster/ticket"), false)
	must.Equal(t, "the other program's key", m.read("/etc/kubernetes/pki/sa.key"), "another program's")
}

func TestControlPlaneMachineIsResetOnlyByForceAndKeepsItsFiles(t *testing.T) {
	m := newMachine(t)
	m.join(api.StateActive)
	kept := []string{"/etc/kubernetes/manifests/kube-apiserver.yaml", clusterCAPath, "/var/lib/etcd/member/db"}
	for _, path := range kept {
		m.write(path, "from kubeadm")
	}
	before := m.snapshot()

	_, err := m.reset(false)
	must.Fail(t, err, api.CodeInvalid, "control-plane machine", "nothing was changed")
	must.Equal(t, "files", m.snapshot(), before)

	must.Get(m.reset(true))
	m.expectAgentRemoved()
	for _, path := range kept {
		must.Equal(t, path, m.read(path), "from kubeadm")
	}
}

func TestResetFollowsNoLinkOutOfTheRoot(t *testing.T) {
	m, outside := newMachine(t), newMachine(t)
	m.join(api.StateActive)
	outside.write("/file", "kept")
	must.Do(os.MkdirAll(m.Path("/var/lib"), 0o700))
	must.Do(os.Symlink(outside.Path("/"), m.Path("/var/lib/kubelet")))

	_, err := m.reset(false)

	must.Fail(t, err, "", "is not below")
	must.Equal(t, "file", outside.read("/file"), "kept")
}
