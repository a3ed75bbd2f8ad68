package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const dialTimeout = 5 * time.Second

// runtimeSockets are those of containerd, CRI-O and cri-dockerd.
var runtimeSockets = []string{"/run/containerd/containerd.sock", "/run/crio/crio.sock", "/run/cri-dockerd.sock"}

// Checks names what [Root.CheckNode] checks, and can skip.
var Checks = []string{"runtime", "swap", "forwarding"}

// Node is what the checks found on a machine.
type Node struct {
	// Kubelet is the program's path, and Runtime the container runtime's socket.
	Kubelet, Runtime string
}

// CheckNode reports all that would keep a kubelet from working, each with its
// fix, and changes nothing. An empty socket means the usual ones.
func (r Root) CheckNode(ctx context.Context, socket string, skip []string) (Node, error) {
	node := Node{Kubelet: r.program("kubelet"), Runtime: strings.TrimPrefix(socket, "unix://")}
	errs := []error{r.CheckSystemd()}
	if node.Kubelet == "" {
		var err error
		if node.Kubelet, err = exec.LookPath("kubelet"); err != nil {
			errs = append(errs, errors.New("kubelet: it is not installed: install the package kubelet, of the cluster's version"))
		}
	}
	if r == "" && r.Live() && r.systemctl(ctx, "cat", "kubelet") != nil {
		errs = append(errs, errors.New("kubelet: systemd has no kubelet.service: install the package kubelet, which has one"))
	}
	if i := slices.IndexFunc(runtimeSockets, r.exists); i >= 0 {
		node.Runtime = cmp.Or(node.Runtime, r.Path(runtimeSockets[i]))
	}
	for i, err := range []error{r.checkRuntime(ctx, node.Runtime), r.checkSwap(), r.checkForwarding()} {
		if err != nil && !slices.Contains(skip, Checks[i]) {
			errs = append(errs, fmt.Errorf("%s: %w (or pass --skip-check %[1]s)", Checks[i], err))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return node, fmt.Errorf("this machine is not ready to be a node, and nothing was changed:\n%w", err)
	}
	return node, nil
}

func (r Root) checkRuntime(ctx context.Context, socket string) error {
	const fix = "install one, and run `systemctl enable --now containerd`; or name its socket with --runtime-endpoint"
	if socket == "" {
		return fmt.Errorf("no container runtime has a socket at %s: %s", r.Path(runtimeSockets[0]), fix)
	}
	if r != "" && !r.Live() {
		return nil // nothing runs in a tree of files
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "unix", socket)
	if err != nil {
		return fmt.Errorf("no container runtime answers at %s: %s", socket, fix)
	}
	return conn.Close()
}

// The next two pass in a tree of files that has no /proc.

func (r Root) checkSwap() error {
	swaps, _ := os.ReadFile(r.Path("/proc/swaps"))
	if _, devices, _ := strings.Cut(string(swaps), "\n"); strings.TrimSpace(devices) != "" {
		return errors.New("it is on, and a kubelet does not start then unless the cluster sets failSwapOn: false: run `swapoff -a`, and take it out of /etc/fstab")
	}
	return nil
}

func (r Root) checkForwarding() error {
	if setting, _ := os.ReadFile(r.Path("/proc/sys/net/ipv4/ip_forward")); strings.TrimSpace(string(setting)) == "0" {
		return errors.New("it is off, so pods would reach nothing: put `net.ipv4.ip_forward = 1` in /etc/sysctl.d/kubernetes.conf, and run `sysctl --system`")
	}
	return nil
}
