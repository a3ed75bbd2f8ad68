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

	_, err := m.CheckNode(t.Context(), "", nil)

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

	_, err := m.CheckNode(t.Context(), "", []string{"runtime", "forwarding"})
	must.Fail(t, err, "", "swapoff -a")

	_, err = m.CheckNode(t.Context(), "", SkippableChecks)
	must.Equal(t, "error with every check skipped", err, nil)
}

func TestCheckNodeFindsTheKubeletAndTheRuntime(t *testing.T) {
	m := newMachine(t)
	m.writeProgram("/opt/bin/kubelet", "")
	m.write("/run/crio/crio.sock", "")
	m.write("/proc/swaps", "Filename Type\n")
	m.write("/proc/sys/net/ipv4/ip_forward", "1\n")

	node := must.Get(m.CheckNode(t.Context(), "", nil))
	must.Equal(t, "kubelet", node.Kubelet, m.Path("/opt/bin/kubelet"))
	must.Equal(t, "runtime", node.Runtime, m.Path("/run/crio/crio.sock"))

	node = must.Get(m.CheckNode(t.Context(), "unix://"+m.Path("/given.sock"), nil))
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

	_, err := m.CheckNode(t.Context(), socket, nil)
	must.Fail(t, err, "", "no container runtime answers at "+socket)
}
