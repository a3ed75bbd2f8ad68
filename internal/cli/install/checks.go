package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const (
	runtimeCheck    = "runtime"
	swapCheck       = "swap"
	forwardingCheck = "forwarding"
)

// SkippableChecks lists the names of the checks that [Root.CheckNode] can skip.
var SkippableChecks = []string{runtimeCheck, swapCheck, forwardingCheck}

// Node describes the Kubernetes software on a machine. A field is empty if that software was not found.
type Node struct {
	// Kubelet is the path of the kubelet program.
	Kubelet string
	// Runtime is the path of the container runtime's socket.
	Runtime string
}

// CheckNode reports every problem that would stop a kubelet from working, each with its fix. It changes nothing. If
// socket is empty, it looks for the container runtime at the default sockets. It returns what it found even if a check
// fails.
func (r Root) CheckNode(ctx context.Context, socket string, skip []string) (Node, error) {
	node := r.findNode(socket)

	errs := []error{r.CheckSystemd()}
	if node.Kubelet == "" {
		errs = append(errs,
			errors.New("kubelet: it is not installed: install the package kubelet, in the cluster's version"))
	}
	if r.isHost() && r.systemctl(ctx, "cat", kubeletService) != nil {
		errs = append(errs,
			errors.New("kubelet: systemd has no kubelet.service: install the package kubelet, which provides it"))
	}

	results := map[string]error{
		runtimeCheck:    checkRuntime(ctx, r, node.Runtime),
		swapCheck:       r.checkSwap(),
		forwardingCheck: r.checkForwarding(),
	}
	for _, name := range SkippableChecks {
		if err := results[name]; err != nil && !slices.Contains(skip, name) {
			errs = append(errs, fmt.Errorf("%s: %w (or pass --skip-check %[1]s)", name, err))
		}
	}

	if err := errors.Join(errs...); err != nil {
		return node, fmt.Errorf("this machine is not ready to be a node, and nothing was changed:\n%w", err)
	}
	return node, nil
}

// findNode looks for the kubelet and the container runtime. A socket that is not empty is used as the runtime's.
func (r Root) findNode(socket string) Node {
	node := Node{Kubelet: r.findProgram("kubelet"), Runtime: strings.TrimPrefix(socket, "unix://")}
	if node.Kubelet == "" {
		if path, err := exec.LookPath("kubelet"); err == nil {
			node.Kubelet = path
		}
	}
	if i := slices.IndexFunc(runtimeSockets, r.exists); i >= 0 {
		node.Runtime = cmp.Or(node.Runtime, r.Path(runtimeSockets[i]))
	}
	return node
}

// checkSwap passes if the root has no /proc.
func (r Root) checkSwap() error {
	table, _ := os.ReadFile(r.Path("/proc/swaps"))
	_, devices, _ := strings.Cut(string(table), "\n") // The first line has the headings.
	if strings.TrimSpace(devices) == "" {
		return nil
	}
	return errors.New("swap is on, so the kubelet will not start unless the cluster sets failSwapOn: false. " +
		"Run `swapoff -a`, and remove swap from /etc/fstab")
}

// checkForwarding passes if the root has no /proc.
func (r Root) checkForwarding() error {
	setting, _ := os.ReadFile(r.Path("/proc/sys/net/ipv4/ip_forward"))
	if strings.TrimSpace(string(setting)) != "0" {
		return nil
	}
	return errors.New("IP forwarding is off, so pods would have no network access. " +
		"Put `net.ipv4.ip_forward = 1` in /etc/sysctl.d/kubernetes.conf, and run `sysctl --system`")
}
