package install

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/cri"
)

// Reset decommissions a node. [Root.PlanReset] makes one. It needs neither the muster server nor the cluster.
type Reset struct {
	// Member is the name of the machine's member, or "" if the agent's state does not have it.
	Member string
	// Kubelet and K3s say which program the agent has set up. That program is stopped, and its credentials are removed.
	Kubelet, K3s bool
	// IsEmpty is set if there is no agent on the machine.
	IsEmpty bool

	root  Root
	dir   state.Dir
	saved *state.State
	force bool
	// isAgentsDir is set if dir is known to belong to an agent. Otherwise nothing in it is removed.
	isAgentsDir bool
}

// ResetResult describes what a reset has done.
type ResetResult struct {
	Changes Changes
	// Pods is the number of pods that were removed.
	Pods     int
	Warnings []string
}

// PlanReset finds out what there is to reset, and changes nothing. The kubelet is part of the plan only if its
// systemd service names the agent's files.
//
// With force, the plan may stop a control-plane machine's kubelet, and continues if pods cannot be removed.
func (r Root) PlanReset(ctx context.Context, dir state.Dir, force bool) (*Reset, error) {
	if err := r.CheckSystemd(); err != nil {
		return nil, err
	}

	saved, loadErr := dir.Load() // A damaged state is removed like any other.
	hasState := saved != nil || loadErr != nil
	installedDir := installedStateDir(r)
	if installedDir != "" && installedDir != filepath.Clean(string(dir)) {
		const problem = "this machine's agent uses the directory %s, and not %s, so nothing was changed"
		return nil, api.Errorf(api.CodeInvalid, problem, installedDir, dir).
			WithHint("name that directory with --state-dir")
	}

	reset := &Reset{root: r, dir: dir, saved: saved, force: force, isAgentsDir: hasState || installedDir != ""}
	reset.Kubelet = r.exists(kubeletDropIn)
	reset.K3s = r.exists(k3sDropIn)
	if saved != nil {
		_, hasCertificate := saved.Holding(api.ProfileKubelet)
		reset.Member = saved.Member.Name
		reset.Kubelet = reset.Kubelet || (hasCertificate && kubeletIsSetUpByHand(r, string(dir)))
		reset.K3s = reset.K3s || saved.Plan.Node.Output == api.OutputK3s
	}
	isService := r.isSetUp(ctx, AgentService)
	reset.IsEmpty = !hasState && !isService && !reset.Kubelet && !reset.K3s && !r.exists(packageTicket)

	if dir.Running() && !isService {
		return nil, fmt.Errorf("an agent that systemd did not start is running on %s, so nothing was changed; "+
			"stop it first", dir)
	}
	if (reset.Kubelet || reset.K3s) && isControlPlane(r) && !force {
		const problem = "this is a control-plane machine, and a reset would stop its API server and etcd, " +
			"so nothing was changed"
		const hint = "to remove only the agent, use `muster agent uninstall`; to stop the machine's pods anyway, " +
			"pass --force, which keeps /etc/kubernetes and etcd's data"
		return nil, api.Errorf(api.CodeInvalid, problem).WithHint(hint)
	}
	return reset, nil
}

// installedStateDir returns the state directory that the kubelet's drop-in or the agent's unit names, or "".
func installedStateDir(r Root) string {
	if config := flagValue(dropInArgs(r), "config"); config != "" {
		return filepath.Dir(config)
	}
	if installed, _ := r.Installed(AgentService); installed != nil { // A unit that cannot be parsed names nothing.
		if dir := flagValue(installed.Service, "state-dir"); dir != "" {
			return filepath.Clean(dir)
		}
	}
	return ""
}

// Run carries out the reset. There is no rollback. What marks the machine as a node is removed last, so a reset that
// has failed can be repeated.
func (p *Reset) Run(ctx context.Context) (ResetResult, error) {
	var result ResetResult
	if p.IsEmpty {
		return result, nil
	}

	t := p.root.Begin()
	err := p.run(ctx, t, &result)
	result.Changes = t.changes
	if err != nil {
		err = fmt.Errorf("%w\nThe reset is incomplete. Fix the problem, and run the command again", err)
	}
	return result, err
}

func (p *Reset) run(ctx context.Context, t *Transaction, result *ResetResult) error {
	r := p.root

	// The agent is stopped first, so that it cannot restart the kubelet.
	if r.isSetUp(ctx, AgentService) {
		if err := t.stop(ctx, AgentService.unitName()); err != nil {
			return err
		}
	}
	if p.Kubelet {
		if err := p.resetKubelet(ctx, t, result); err != nil {
			return err
		}
	}
	if p.K3s {
		if err := p.resetK3s(ctx, t, result); err != nil {
			return err
		}
	}

	if err := p.removeState(t, result); err != nil {
		return err
	}
	if err := t.remove(r.Path(packageTicket), r.Path(kubeletDropIn), r.Path(k3sDropIn)); err != nil {
		return err
	}
	if err := t.RemoveService(ctx, AgentService); err != nil {
		return err
	}
	return r.systemctl(ctx, "daemon-reload")
}

func (p *Reset) resetKubelet(ctx context.Context, t *Transaction, result *ResetResult) error {
	r := p.root
	if err := stopIfPresent(ctx, r, kubeletService); err != nil {
		return err
	}
	if err := p.removePods(ctx, result); err != nil {
		if !p.force {
			return fmt.Errorf("%w; to continue without removing the pods, pass --force", err)
		}
		result.Warnings = append(result.Warnings, err.Error())
	}

	changed, err := emptyDir(r, kubeletDir)
	if changed {
		t.changes = append(t.changes, r.Path(kubeletDir))
	}
	if err != nil {
		return err
	}

	if isControlPlane(r) {
		result.Warnings = append(result.Warnings, "the control plane's files in /etc/kubernetes and etcd's data "+
			"were kept; `kubeadm reset` removes them, and takes the machine out of etcd")
		return t.remove(r.Path(fallbackDropIn))
	}
	return t.remove(r.Path(fallbackDropIn), r.Path(KubeletKubeconfig), r.Path(bootstrapKubeconfig), r.Path(clusterCA))
}

func (p *Reset) removePods(ctx context.Context, result *ResetResult) error {
	socket := findRuntime(p.root, dropInArgs(p.root))
	if socket == "" {
		result.Warnings = append(result.Warnings,
			"no pod was removed, because no container runtime was found; reboot to stop any pod that still runs")
		return nil
	}

	runtime := cri.Runtime(socket)
	pods, err := runtime.Pods(ctx)
	if errors.Is(err, cri.ErrUnreachable) || errors.Is(err, cri.ErrNotServed) {
		result.Warnings = append(result.Warnings,
			fmt.Sprintf("no pod was removed, because %v at %s; reboot to stop any pod that still runs", err, socket))
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot list the pods of the runtime at %s: %w", socket, err)
	}

	var errs []error
	for _, id := range pods {
		if err := runtime.RemovePod(ctx, id); err != nil {
			errs = append(errs, fmt.Errorf("cannot remove pod %.13s: %w", id, err))
			continue
		}
		result.Pods++
	}
	return errors.Join(errs...)
}

// resetK3s does not remove pods, because k3s has its own runtime, which stops when k3s does.
func (p *Reset) resetK3s(ctx context.Context, t *Transaction, result *ResetResult) error {
	if err := stopIfPresent(ctx, p.root, k3sService); err != nil {
		return err
	}
	for _, path := range k3sFiles {
		if err := t.remove(p.root.Path(path)); err != nil {
			return err
		}
	}
	result.Warnings = append(result.Warnings,
		"k3s is stopped, but it keeps its pods and its own certificates; `k3s-agent-uninstall.sh` removes them")
	return nil
}

// stopIfPresent stops another package's service. It also succeeds if that package has been removed.
func stopIfPresent(ctx context.Context, r Root, unit string) error {
	if err := r.systemctl(ctx, "stop", unit); err != nil && r.isActive(ctx, unit) {
		return err
	}
	return nil
}

func (p *Reset) removeState(t *Transaction, result *ResetResult) error {
	dir := string(p.dir)
	if !p.isAgentsDir || !fileExists(dir) {
		return nil
	}

	// Without a readable state, there is no list of the agent's files.
	saved := p.saved
	if saved == nil {
		saved = new(state.State)
	}
	files := append(p.dir.FindOutput(), ticketFile, restartMarker, proxyFile)
	if err := p.dir.Remove(saved, files...); err != nil {
		return err
	}

	if p.saved != nil || !fileExists(dir) {
		t.changes = append(t.changes, dir)
	}
	if fileExists(dir) {
		result.Warnings = append(result.Warnings, dir+" was kept, because it is a mount point or has other files")
	}
	return nil
}
