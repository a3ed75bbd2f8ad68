package install

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/muster-k8s/muster/internal/lib/command"
)

const (
	versionTimeout = 30 * time.Second
	kubeletAddress = ":10250"
)

// SkippableChecks lists the names of the checks that [Root.CheckNode] can skip.
var SkippableChecks = []string{"runtime", "swap", "forwarding", "cgroups", "port", "programs"}

// NodeOptions are the user's choices for [Root.CheckNode].
type NodeOptions struct {
	// RuntimeEndpoint is the container runtime's socket. If it is empty, the runtime is found as the kubelet finds it.
	RuntimeEndpoint string
	// ForgetRuntime ignores the runtime that an earlier installation gave to the kubelet.
	ForgetRuntime bool
	// Skip lists the checks to skip.
	Skip []string
}

// Node describes the Kubernetes software on a machine. A field is empty if that software was not found.
type Node struct {
	// Kubelet is the path of the kubelet program.
	Kubelet string
	// Runtime is the path of the container runtime's socket.
	Runtime string

	runtimeWasNamed bool
}

// CheckNode reports every problem that would stop a kubelet from working, each with its fix. It changes nothing. It
// returns what it found even if a check fails.
func (r Root) CheckNode(ctx context.Context, options NodeOptions) (Node, error) {
	node := findNode(r, options)

	errs := []error{r.CheckSystemd()}
	if node.Kubelet == "" {
		errs = append(errs, ErrNoKubelet)
	}
	if r.isHost() && r.RunsSystemd() && r.property(ctx, kubeletService, "LoadState") == "not-found" {
		errs = append(errs,
			errors.New("systemd has no kubelet.service: install the package kubelet, which provides it"))
	}

	checks := map[string]func() error{
		"runtime":    func() error { return checkRuntime(ctx, r, node.Runtime) },
		"swap":       func() error { return checkSwap(r) },
		"forwarding": func() error { return checkForwarding(r) },
		"cgroups":    func() error { return checkCgroups(ctx, r, node) },
		"port":       func() error { return checkKubeletPort(ctx, r) },
		"programs":   func() error { return checkPrograms(r) },
	}
	for _, name := range SkippableChecks {
		if slices.Contains(options.Skip, name) {
			continue
		}
		if err := checks[name](); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w (or pass --skip-check %[1]s)", name, err))
		}
	}

	if err := errors.Join(errs...); err != nil {
		return node, fmt.Errorf("this machine is not ready to be a node:\n%w", err)
	}
	return node, nil
}

// findNode looks for the kubelet and the container runtime.
func findNode(r Root, options NodeOptions) Node {
	node := Node{Kubelet: r.findProgram("kubelet")}
	if node.Kubelet == "" {
		if path, err := exec.LookPath("kubelet"); err == nil {
			node.Kubelet = path
		}
	}

	if options.RuntimeEndpoint != "" {
		node.Runtime, _ = filepath.Abs(socketOf(options.RuntimeEndpoint)) // This needs only a working directory.
		node.runtimeWasNamed = true
		return node
	}

	var dropIn []string
	if !options.ForgetRuntime {
		dropIn = dropInArgs(r)
	}
	node.Runtime = findRuntime(r, dropIn)
	return node
}

// kubeletVersion returns the version of the node's kubelet, or nil if the kubelet does not report one.
func (n Node) kubeletVersion(ctx context.Context) *version.Version {
	if n.Kubelet == "" {
		return nil
	}
	output, _ := command.Command{n.Kubelet, "--version"}.Run(ctx, versionTimeout)
	parsed, _ := version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(string(output)), "Kubernetes "))
	return parsed
}

// checkSwap passes if the root has no /proc.
func checkSwap(r Root) error {
	table, _ := os.ReadFile(r.Path("/proc/swaps"))
	_, devices, _ := strings.Cut(string(table), "\n") // The first line has the headings.
	if strings.TrimSpace(devices) == "" {
		return nil
	}
	return errors.New("swap is on, so the kubelet will not start unless the cluster sets failSwapOn: false. " +
		"Run `swapoff -a`, and remove swap from /etc/fstab")
}

// checkForwarding passes if the root has no /proc.
func checkForwarding(r Root) error {
	setting, _ := os.ReadFile(r.Path("/proc/sys/net/ipv4/ip_forward"))
	if strings.TrimSpace(string(setting)) != "0" {
		return nil
	}
	return errors.New("IP forwarding is off, so pods would have no network access. " +
		"Put `net.ipv4.ip_forward = 1` in /etc/sysctl.d/kubernetes.conf, and run `sysctl --system`")
}

// checkCgroups passes if the root has no /sys.
func checkCgroups(ctx context.Context, r Root, node Node) error {
	if controllers, err := os.ReadFile(r.Path("/sys/fs/cgroup/cgroup.controllers")); err == nil {
		for _, name := range []string{"cpu", "cpuset", "memory", "pids"} {
			if !slices.Contains(strings.Fields(string(controllers)), name) {
				return fmt.Errorf("the kubelet needs the cgroup controller %s, which is off. "+
					"Add `cgroup_enable=%[1]s` to the kernel's command line, and reboot", name)
			}
		}
		return nil
	}

	if !r.exists("/sys/fs/cgroup/memory") {
		return nil
	}
	if v := node.kubeletVersion(ctx); v == nil || v.LessThan(version.MajorMinor(1, 35)) {
		return nil
	}
	return errors.New("the machine uses cgroup v1, on which a kubelet of 1.35 or later does not start unless the " +
		"cluster sets failCgroupV1: false. Boot with `systemd.unified_cgroup_hierarchy=1`")
}

// checkKubeletPort looks for a kubelet that systemd's kubelet.service did not start, such as that of k3s.
func checkKubeletPort(ctx context.Context, r Root) error {
	if !r.isHost() || r.KubeletIsRunning(ctx) {
		return nil
	}

	listener, err := net.Listen("tcp", kubeletAddress) //nolint:gosec // The kubelet listens on every address.
	if err == nil {
		return listener.Close()
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return errors.New("another program uses the kubelet's port, 10250. Find it with `ss -ltnp`, and stop it")
	}
	return nil
}

// checkPrograms looks for the programs that the kubelet runs to set up volumes.
func checkPrograms(r Root) error {
	if !r.isHost() {
		return nil
	}
	for _, name := range []string{"mount", "losetup"} {
		_, err := exec.LookPath(name)
		if err != nil && !fileExists("/usr/sbin/"+name) && !fileExists("/sbin/"+name) {
			return fmt.Errorf("the kubelet needs %s for volumes. Install the package mount or util-linux", name)
		}
	}
	return nil
}
