// Package lab runs real programs on one machine, for the tests, the benchmarks and the demo: muster, a Kubernetes
// control plane, nodes, etcd, Vault and software TPMs.
//
// [Main] builds muster and runs the tests in a sandbox, which leaves no process or file behind. As root, the sandbox
// has its own network, mounts and process IDs. Each [Node] then gets its own namespaces inside the sandbox.
//
// Everything is built on [Command], which describes a program to run, and [Process], which is a running program.
// [Muster], [Cluster], [Etcd], [Vault] and [TPM] start one kind of program each, and stop it when the test ends.
// [Front], [Wire] and [Disk] inject failures into HTTP requests, TCP connections and file systems.
// A [Network] puts a server and an agent behind routers of several kinds.
//
// A test names the programs that it requires with [Need]. It waits for a condition with [Await], and never for a
// fixed time.
package lab

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/test/lab/skip"
)

// Timeout bounds every wait. It is far longer than anything should take, so
// that a slow machine fails no test.
const Timeout = 2 * time.Minute

// T is the part of [testing.TB] that the lab uses. The demo implements it too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
	TempDir() string
	Failed() bool
}

// These lists name what a part of the lab needs. Pass them to [Missing] or [Need].
var (
	ControlPlane = []string{"etcd", "kubeadm", "kube-apiserver", "kube-controller-manager", "kubectl"}
	Nodes        = append([]string{
		Root, "kubelet", "containerd", "ctr", "runc", "busybox", "nsenter", "ip", "nft", cniPlugins + "/bridge",
	}, ControlPlane...)
)

// Root is a need that is not a program. It stands for the right to create namespaces.
const Root = "root"

// Missing returns the needs that this machine does not meet.
func Missing(needs ...string) []string {
	var missing []string
	for _, need := range needs {
		if !isAvailable(need) {
			missing = append(missing, need)
		}
	}
	return missing
}

func isAvailable(need string) bool {
	if need == Root {
		return Isolated()
	}
	_, err := exec.LookPath(need)
	return err == nil
}

// Need skips a test if the machine lacks one of its needs, and `make test` then names the test in its summary.
// With CI=true, the test fails instead.
func Need(t testing.TB, needs ...string) {
	t.Helper()
	missing := Missing(needs...)
	if missing == nil {
		return
	}
	message := skip.Missing + strings.Join(missing, ", ")
	if os.Getenv("CI") == "true" {
		t.Fatal(message)
	}
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		fmt.Printf("SKIPPED %s: %s\n", t.Name(), message) // Benchmarks have no summary.
	}
	t.Skip(message)
}

// FullOnly leaves a test out of `make test`, which passes -short. `make test-full` and a plain `go test` run it.
// Call it before [Need], so that `make test` does not require the test's programs.
func FullOnly(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip(skip.FullOnly)
	}
}

// ByTier returns core in `make test`, which passes -short, and full otherwise. Use it for the number of rounds in a
// test, or for a span of simulated time, if a smaller value still checks the behaviour.
func ByTier[V any](core, full V) V {
	if testing.Short() {
		return core
	}
	return full
}

// Await calls check until it returns nil, and gives up after [Timeout].
func Await(t T, what string, check func() error) {
	t.Helper()
	AwaitWithin(t, Timeout, what, check)
}

// AwaitWithin is like [Await], with another time limit.
func AwaitWithin(t T, limit time.Duration, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// WriteFile writes a private file, creates its parent directories, and returns its path.
func WriteFile(t T, path, content string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// ReadFile returns a file's content.
func ReadFile(t T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

// FreePort returns a TCP port that nothing listens on, and reserves it until the test ends. The port is below the range
// from which Linux picks ports for outgoing connections, so it stays free while a program restarts.
func FreePort(t T) string {
	t.Helper()
	for range portCount {
		port := fmt.Sprint(firstPort + (int64(os.Getpid())*97+portsTaken.Add(1))%portCount*portStep)
		// Other test processes pick from the same range. Only one process in a network namespace can hold
		// the name of an abstract socket, so the name serves as the reservation.
		reservation, err := net.Listen("unix", "@muster-lab-port-"+port)
		if err != nil {
			continue
		}
		t.Cleanup(func() { check(t, reservation.Close()) })
		if isFree(port) {
			return port
		}
	}
	t.Fatalf("no port is free")
	return ""
}

// isFree reports whether a port on loopback can be listened on.
func isFree(port string) bool {
	// A child that another goroutine forks now would keep a copy of the listener until it calls exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	return err == nil && listener.Close() == nil
}

// Only every second port is handed out, because Vault also listens on the port after the one that it is given.
const firstPort, portStep, portCount = 20000, 2, 5000

var portsTaken atomic.Int64

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
