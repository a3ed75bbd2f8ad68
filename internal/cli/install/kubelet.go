package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/agent/kubelet"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
)

// Any edit to these texts, even to a comment, makes the next `muster agent install` restart the kubelet.
const (
	// waitForAgent is a drop-in that starts a service only after the agent has written its files.
	waitForAgent = `# Written by muster agent install.
[Unit]
Wants=muster-agent.service
After=muster-agent.service
`

	// kubeletDropInTemplate keeps the flags that the machine already gives to its kubelet. The flags for the agent's
	// files come after them, and so override them.
	kubeletDropInTemplate = waitForAgent + `
[Service]
EnvironmentFile=-%s
EnvironmentFile=-%s
EnvironmentFile=-%s
EnvironmentFile=%s
ExecStart=
ExecStart=%s $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS %s --hostname-override=${NODE_NAME}
`
)

// healthzTimeout is how long a kubelet has to become healthy. It is the same as kubeadm's default.
const healthzTimeout = 4 * time.Minute

// ErrNoKubelet means that the kubelet's program is not on the machine.
var ErrNoKubelet = errors.New("the kubelet is not installed: install the package kubelet, in the cluster's version")

// KubeletConfig returns the path at which kubeadm writes the kubelet's configuration, and whether the file exists.
func (r Root) KubeletConfig() (path string, exists bool) {
	return r.Path(kubeletConfig), r.exists(kubeletConfig)
}

// AgentWasInstalled reports whether `muster agent install` has written the agent's unit.
func (r Root) AgentWasInstalled() bool { return r.exists(AgentService.unitFile()) }

// KubeletHasOwnCredentials reports whether the kubelet can run without muster, for example after `kubeadm join`.
func (r Root) KubeletHasOwnCredentials() bool { return r.exists(KubeletKubeconfig) }

// KubeletIsRunning reports whether the kubelet's service is active.
func (r Root) KubeletIsRunning(ctx context.Context) bool { return r.isActive(ctx, kubeletService) }

// kubeletIsSetUpByHand reports whether an administrator has pointed the kubelet at an agent's files, without muster's
// drop-in.
func kubeletIsSetUpByHand(r Root, stateDir string) bool {
	if r.exists(kubeletDropIn) {
		return false
	}

	paths := []string{kubeadmFlagsFile, debianFlagsFile, redHatFlagsFile, KubeletKubeconfig}
	for i, path := range paths {
		paths[i] = r.Path(path)
	}
	for _, unitFile := range filesOfUnit(r, kubeletService+".service") {
		paths = append(paths, unitFile)
		text, _ := readText(unitFile)
		for _, file := range allValues(text, "EnvironmentFile") {
			paths = append(paths, r.locate(strings.TrimPrefix(file, "-")))
		}
	}

	return slices.ContainsFunc(paths, func(path string) bool {
		text, _ := readText(path)
		return strings.Contains(text, stateDir+"/")
	})
}

// ClaimKubelet decides, when an agent starts, whether the agent may call [Root.SetUpKubelet]. isNew says that the agent
// has no certificates yet.
//
// The answer is no for a kubelet that was set up by hand. It is also no for an agent that joined without this call, so
// that an upgrade of muster takes no kubelet over.
func (r Root) ClaimKubelet(stateDir string, isNew bool) (bool, error) {
	marker := filepath.Join(stateDir, restartMarker)
	switch {
	case kubeletIsSetUpByHand(r, stateDir):
		return false, nil
	case r.exists(kubeletDropIn) || fileExists(marker):
		return true, nil
	case isNew:
		return true, atomicfile.Write(marker, nil) // The agent may be restarted between its join and the set-up.
	default:
		return false, nil
	}
}

// SetUpKubelet does for a running agent what [Transaction.InstallAgent] does to the kubelet. It leaves a kubelet alone
// that already has the drop-in, so an upgrade of muster restarts no kubelet.
//
// If the kubelet does not stay up, one that had credentials of its own runs on its old files again. Any other keeps the
// drop-in, and starts by itself once the cause is fixed.
func (r Root) SetUpKubelet(ctx context.Context, stateDir string) (Changes, error) {
	if r.exists(kubeletDropIn) && !fileExists(filepath.Join(stateDir, restartMarker)) {
		return nil, nil
	}
	node := findNode(r, NodeOptions{})
	if node.Kubelet == "" {
		return nil, ErrNoKubelet
	}

	t := r.Begin()
	err := t.connectKubelet(ctx, node, stateDir, false)
	if err != nil && r.KubeletHasOwnCredentials() {
		return nil, t.Rollback(ctx, err)
	}
	return t.changes, err
}

// connectKubelet starts the kubelet with the files in an agent's state directory.
func (t *Transaction) connectKubelet(ctx context.Context, node Node, stateDir string, newFiles bool) error {
	r := t.root
	dropIn := kubeletDropInText(r, node, stateDir)

	// The need for a restart is recorded on disk before the drop-in is written. Otherwise, after an interruption, the
	// next run would find an unchanged drop-in, and would leave the kubelet running with its old files.
	marker := filepath.Join(stateDir, restartMarker)
	if (newFiles || !hasContent(r.Path(kubeletDropIn), dropIn)) && r.RunsSystemd() {
		if err := t.rememberFile(marker); err != nil {
			return err
		}
		if err := atomicfile.Write(marker, nil); err != nil {
			return err
		}
	}
	if err := t.writePublic(r.Path(kubeletDropIn), dropIn); err != nil {
		return err
	}
	if err := t.removeObsoleteKubeletFlags(); err != nil {
		return err
	}

	if err := t.enable(ctx, kubeletService); err != nil {
		return err
	}
	if !fileExists(marker) {
		return t.start(ctx, kubeletService, r.KubeletIsRunning(ctx), false)
	}
	if err := t.restartKubelet(ctx, filepath.Join(stateDir, agentKubeletConfig)); err != nil {
		return err
	}
	return os.Remove(marker)
}

// restartKubelet restarts the kubelet, and checks that it stays up. An existing Node stays Ready for a while even if
// its kubelet has crashed, so waiting for Ready would not be enough.
func (t *Transaction) restartKubelet(ctx context.Context, configFile string) error {
	r := t.root
	if !r.RunsSystemd() {
		return nil
	}
	restartedAt := time.Now()
	if err := t.start(ctx, kubeletService, r.KubeletIsRunning(ctx), true); err != nil {
		return err
	}

	started := r.invocation(ctx, kubeletService)
	err := r.checkStaysUp(ctx, kubeletService)
	if err == nil && started != "" {
		err = awaitHealthz(ctx, r, configFile, started)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}

	if message := (KubeletService{Root: r}).LastError(ctx, restartedAt); message != "" {
		err = errors.New(message)
	}
	return fmt.Errorf("the kubelet does not stay up: %w; see `journalctl -u kubelet`", err)
}

// awaitHealthz waits until the kubelet that systemd started as the given invocation reports that it is healthy. On a
// busy machine, a kubelet can run for a minute before it finds a mistake in its settings.
func awaitHealthz(ctx context.Context, r Root, configFile, invocation string) error {
	args := argsInFlagFiles(r)
	if flagValue(args, "healthz-port") != "" || flagValue(args, "healthz-bind-address") != "" {
		return nil // The configuration file does not say where the endpoint is.
	}

	local := kubelet.Local{ConfigFile: configFile}
	deadline := time.Now().Add(healthzTimeout)
	for {
		err := local.CheckHealthz(ctx)
		if err == nil || errors.Is(err, kubelet.ErrNotChecked) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s, %w", healthzTimeout, err)
		}
		if err := r.checkStillRuns(ctx, kubeletService, invocation); err != nil {
			return err
		}
	}
}

func kubeletDropInText(r Root, node Node, stateDir string) string {
	config := filepath.Join(stateDir, agentKubeletConfig)
	command := []string{node.Kubelet}

	// The flag is needed only if the kubelet would otherwise use another runtime. A runtime that the user did not name
	// does not override one that the configuration names.
	configured := cmp.Or(runtimeInFlagFiles(r), runtimeInConfig(config))
	isInUse := node.Runtime == "" || node.Runtime == r.locate(cmp.Or(configured, containerdSocket))
	if !isInUse && (configured == "" || node.runtimeWasNamed) {
		command = append(command, runtimeArg(node.Runtime))
	}

	return fmt.Sprintf(kubeletDropInTemplate,
		escapePath(r.Path(kubeadmFlagsFile)),
		escapePath(r.Path(debianFlagsFile)),
		escapePath(r.Path(redHatFlagsFile)),
		escapePath(filepath.Join(stateDir, agentNodeEnv)),
		quoteArgs(command...),
		quoteArgs("--config="+config, "--kubeconfig="+filepath.Join(stateDir, agentKubeconfig)),
	)
}

func runtimeArg(socket string) string { return "--" + runtimeFlag + "=unix://" + socket }
