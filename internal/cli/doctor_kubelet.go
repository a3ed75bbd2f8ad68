package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/kubelet"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const kubeletLogFix = "see `systemctl status kubelet` and `journalctl -u kubelet`"

// kubeletExamination has the checks of `muster doctor` for the kubelet, its container runtime and its Node.
type kubeletExamination struct {
	found *findings.List
	root  install.Root
	dir   state.Dir
	saved *state.State
	local *kubelet.Local
}

// examineKubelet checks that a member with a kubelet's certificate really works as a node.
func (f *agentFlags) examineKubelet(ctx context.Context, found *findings.List, dir state.Dir, saved *state.State) {
	if _, hasKubelet := saved.Holding(api.ProfileKubelet); !hasKubelet {
		return
	}
	isInstalled := install.KubeletService{Root: f.root}.UsesAgent()
	e := kubeletExamination{found: found, root: f.root, dir: dir, saved: saved}
	e.local = f.localKubelet(dir, f.root, isInstalled)
	status := e.local.Status(ctx)

	if !isInstalled && status.Healthz != nil && !e.kubeletHasRegistered(ctx) {
		found.Warn("kubelet", "no kubelet has used the agent's files yet, so this machine is not a working node",
			"run `muster agent install`, or start the kubelet with the files in "+string(dir))
		return
	}

	e.checkRuntime(ctx)
	if e.checkKubelet(ctx, status) {
		e.checkServedCertificate(ctx)
	}
	e.checkConfiguration()
	e.checkNode(status.Node)
}

func (e kubeletExamination) kubeletHasRegistered(ctx context.Context) bool {
	cluster, err := connectAsNode(e.dir, e.saved)
	if err != nil {
		return false
	}
	registered, _ := cluster.Registered(ctx, e.saved.Member.Name, time.Time{}) // After an error, it is false.
	return registered
}

func (e kubeletExamination) checkRuntime(ctx context.Context) {
	if err := e.root.CheckRuntime(ctx); err != nil {
		e.found.Fail("runtime", err, "see the runtime's log, for example with `journalctl -u containerd`")
		return
	}
	e.found.Pass("runtime", "the container runtime is ready")
}

// checkKubelet reports whether the kubelet is healthy.
func (e kubeletExamination) checkKubelet(ctx context.Context, status kubelet.Status) bool {
	for _, err := range []error{status.Service, status.Healthz} {
		if err == nil || errors.Is(err, kubelet.ErrNotChecked) {
			continue
		}
		if message := e.local.LastError(ctx, time.Now().Add(-time.Hour)); message != "" {
			err = fmt.Errorf("%w; it last exited with: %s", err, message)
		}
		e.found.Fail("kubelet", err, kubeletLogFix)
		return false
	}

	if status.Healthz != nil {
		e.found.Warn("kubelet", "the kubelet's health cannot be checked, because healthzPort is 0",
			"remove healthzPort from the kubelet's configuration")
	} else {
		e.found.Pass("kubelet", "the kubelet passes its health check")
	}
	return true
}

// checkServedCertificate finds a kubelet that still serves the certificate that it started with.
func (e kubeletExamination) checkServedCertificate(ctx context.Context) {
	const name = "serving certificate"
	const fix = "restart the kubelet, and give the agent --restart-kubelet so that it does so after each renewal"
	held, isHeld := e.saved.Holding(api.ProfileKubeletServer)
	if !isHeld {
		return
	}

	served, err := e.local.ServedCertificate(ctx)
	switch {
	case err != nil:
		e.found.Fail(name, err, kubeletLogFix)
	case time.Now().After(served.NotAfter):
		e.found.Fail(name, fmt.Errorf("the kubelet serves a certificate that expired %s, so `kubectl logs` fails",
			display.RelativeTime(served.NotAfter)), fix)
	case pki.Fingerprint(served) != held.Certificate.Fingerprint:
		e.found.Warn(name, "the kubelet does not serve the agent's current certificate, but one that expires "+
			display.RelativeTime(served.NotAfter), fix)
	default:
		e.found.Pass(name, "the kubelet serves the current certificate")
	}
}

func (e kubeletExamination) checkConfiguration() {
	if rejected := e.saved.Kubelet.Rejected; rejected != nil {
		err := errors.New("the new configuration was rolled back: " + rejected.Turn.Failure)
		e.found.Fail("kubelet configuration", err,
			"correct the change; `muster rollout status` shows whether it came from the cluster or from a grant")
	}
}

func (e kubeletExamination) checkNode(err error) {
	if err != nil {
		e.found.Fail("Node", err, "see `kubectl describe node "+e.saved.Member.Name+"`, and `journalctl -u kubelet`")
		return
	}
	e.found.Pass("Node", "Node %s is Ready", e.saved.Member.Name)
}
