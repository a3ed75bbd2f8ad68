package install

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

// makeUnfit turns swap on and IP forwarding off.
func (m machine) makeUnfit() {
	m.write("/proc/swaps", "Filename Type\n/swapfile file\n")
	m.write("/proc/sys/net/ipv4/ip_forward", "0\n")
}

func TestCheckNodeReportsEveryProblemWithItsFix(t *testing.T) {
	m := newMachine(t)
	m.makeUnfit()
	before := m.snapshot()

	_, err := m.CheckNode(t.Context(), NodeOptions{})

	must.Fail(t, err, "",
		"install the package kubelet",
		"enable --now containerd", "--skip-check runtime",
		"swapoff -a", "--skip-check swap",
		"net.ipv4.ip_forward = 1", "--skip-check forwarding")
	must.Equal(t, "files", m.snapshot(), before)
}

func TestSkippedChecksDoNotFail(t *testing.T) {
	m := newMachine(t)
	m.makeUnfit()
	m.writeProgram("/usr/bin/kubelet", "")

	_, err := m.CheckNode(t.Context(), NodeOptions{Skip: []string{"runtime", "forwarding"}})
	must.Fail(t, err, "", "swapoff -a")

	_, err = m.CheckNode(t.Context(), NodeOptions{Skip: SkippableChecks})
	must.Equal(t, "error with every check skipped", err, nil)
}

func TestCheckNodeFindsTheKubeletAndTheRuntime(t *testing.T) {
	m := newMachine(t)
	m.writeProgram("/opt/bin/kubelet", "")
	m.write("/run/crio/crio.sock", "")
	m.write("/proc/swaps", "Filename Type\n")
	m.write("/proc/sys/net/ipv4/ip_forward", "1\n")

	node := must.Get(m.CheckNode(t.Context(), NodeOptions{}))
	must.Equal(t, "kubelet", node.Kubelet, m.Path("/opt/bin/kubelet"))
	must.Equal(t, "runtime", node.Runtime, m.Path("/run/crio/crio.sock"))

	node = must.Get(m.CheckNode(t.Context(), NodeOptions{RuntimeEndpoint: "unix://" + m.Path("/given.sock")}))
	must.Equal(t, "runtime that the user named", node.Runtime, m.Path("/given.sock"))
}

func TestRuntimeMustAnswerOnARunningMachine(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.writeProgram("/usr/bin/kubelet", "")

	// A socket's path is limited to about 100 bytes, and t.TempDir puts the test's name in the path.
	dir := must.Get(os.MkdirTemp("", "runtime"))
	t.Cleanup(func() { must.Do(os.RemoveAll(dir)) })
	socket := filepath.Join(dir, "sock")

	_, err := m.CheckNode(t.Context(), NodeOptions{RuntimeEndpoint: socket})
	must.Fail(t, err, "", "no container runtime answers at "+socket)
}

func TestRuntimeIsFoundAsTheKubeletFindsIt(t *testing.T) {
	m := newMachine(t)
	steps := []struct{ file, content, want string }{
		{"/run/crio/crio.sock", "", m.Path("/run/crio/crio.sock")},
		{"/var/lib/kubelet/config.yaml", "containerRuntimeEndpoint: unix:///config.sock", m.Path("/config.sock")},
		{kubeletDropInPath, "ExecStart=kubelet --container-runtime-endpoint=unix:///named.sock", "/named.sock"},
		{kubeadmFlagsPath, `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=/a.sock"`, m.Path("/a.sock")},
		{"/etc/default/kubelet", `KUBELET_EXTRA_ARGS=--container-runtime-endpoint /b.sock`, m.Path("/b.sock")},
	}
	for _, step := range steps {
		m.write(step.file, step.content)
		must.Equal(t, "runtime with "+step.file, findNode(m.Root, NodeOptions{}).Runtime, step.want)
	}
}

func TestCgroupsThatTheKubeletCannotUseAreReported(t *testing.T) {
	m := newMachine(t)
	check := func(kubeletVersion string) error {
		m.writeProgram("/usr/bin/kubelet", "#!/bin/sh\necho Kubernetes "+kubeletVersion)
		return checkCgroups(t.Context(), m.Root, findNode(m.Root, NodeOptions{}))
	}

	m.write("/sys/fs/cgroup/memory/tasks", "")
	must.Do(check("v1.34.3"))
	must.Fail(t, check("v1.35.0"), "", "cgroup v1")

	m.write("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu io pids\n")
	must.Fail(t, check("v1.35.0"), "", "cgroup_enable=memory")
	m.write("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory pids\n")
	must.Do(check("v1.35.0"))
}
