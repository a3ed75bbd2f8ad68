package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
)

// Any edit to these texts, even to a comment, makes the next `muster agent install` restart the service.
const (
	agentSettings = `# It is ready once it has its certificates, which may wait for a person's approval.
TimeoutStartSec=infinity
Restart=always
RestartSec=10
`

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

// ExistingKubeletConfig returns the path of the kubelet configuration that the machine already has, for example from
// `kubeadm join`. It returns "" if there is none.
func (r Root) ExistingKubeletConfig() string {
	if r.exists(kubeletConfig) {
		return r.Path(kubeletConfig)
	}
	return ""
}

// Agent describes an agent that has joined, and is ready to be installed as a service.
type Agent struct {
	// Output says whether the node runs a kubelet or k3s.
	Output api.Output
	// Node is the result of [Root.CheckNode]. It is not used for k3s.
	Node Node
	// StateDir is the absolute path of the agent's state directory.
	StateDir string
	// Ticket, if set, is saved so that the agent can join again after the server forgets the member.
	Ticket *api.Ticket
	// NewFiles reports that the join changed the agent's files, so a running kubelet must be restarted.
	NewFiles bool
	// Flags are the service's flags, except those for the state directory, the root and the ticket.
	Flags []string
}

// InstallAgent installs the agent as a service and starts it. It then makes the kubelet, or k3s, use the agent's files.
func (r Root) InstallAgent(ctx context.Context, a Agent) (Changes, error) {
	var changes Changes
	if err := r.writeAgentService(&changes, a); err != nil {
		return changes, err
	}
	agentChanged := len(changes) > 0

	var err error
	if a.Output == api.OutputK3s {
		err = r.startWithK3s(ctx, &changes, agentChanged)
	} else {
		err = r.startWithKubelet(ctx, &changes, a, agentChanged)
	}
	return changes, err
}

// writeAgentService writes the agent's unit and the private files that the unit refers to.
func (r Root) writeAgentService(changes *Changes, a Agent) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{self, "agent", "--state-dir=" + a.StateDir, "--restart-kubelet"}
	if !r.isHost() {
		args = append(args, "--root="+string(r))
	}

	// Without a new ticket, the ticket from an earlier installation stays in use.
	ticketPath := filepath.Join(a.StateDir, ticketFile)
	if a.Ticket != nil {
		if err := changes.writePrivate(ticketPath, a.Ticket.Encode()+"\n"); err != nil {
			return err
		}
	}
	if fileExists(ticketPath) {
		args = append(args, "--ticket-file="+ticketPath)
	}
	args = append(args, a.Flags...)

	proxySetting, err := saveProxy(changes, a.StateDir)
	if err != nil {
		return err
	}
	return r.enableUnit(changes, agentUnit, unitText("agent", args, agentSettings+proxySetting))
}

// startWithK3s starts the agent, and makes k3s wait for it. K3s may be installed before or after the agent.
func (r Root) startWithK3s(ctx context.Context, changes *Changes, agentChanged bool) error {
	dropInIsNew := !hasContent(r.Path(k3sDropIn), waitForAgent)
	if err := changes.writePublic(r.Path(k3sDropIn), waitForAgent); err != nil {
		return err
	}
	if err := r.startUnit(ctx, agentUnit, agentChanged); err != nil {
		return err
	}

	if dropInIsNew && r.isEnabled(ctx, k3sService) {
		return r.systemctl(ctx, "restart", "--no-block", k3sService)
	}
	return nil
}

// startWithKubelet starts the agent, and then starts the kubelet with the agent's files.
func (r Root) startWithKubelet(ctx context.Context, changes *Changes, a Agent, agentChanged bool) error {
	dropIn := r.kubeletDropInText(a)

	// The need for a restart is recorded on disk before the drop-in is written. Otherwise, after an interruption, the
	// next run would find an unchanged drop-in, and would leave the kubelet running with its old files.
	marker := filepath.Join(a.StateDir, restartMarker)
	needsRestart := a.NewFiles || !hasContent(r.Path(kubeletDropIn), dropIn)
	if needsRestart && r.RunsSystemd() {
		if err := atomicfile.Write(marker, nil); err != nil {
			return err
		}
	}
	if err := changes.writePublic(r.Path(kubeletDropIn), dropIn); err != nil {
		return err
	}

	if err := r.startUnit(ctx, agentUnit, agentChanged); err != nil {
		return err
	}
	if err := r.systemctl(ctx, "enable", kubeletService); err != nil {
		return err
	}
	if !fileExists(marker) {
		return r.systemctl(ctx, "start", kubeletService)
	}

	// An adopted Node stays Ready for a while even if its kubelet has crashed. So waiting for Ready would not detect a
	// crash, and this check of the service is needed.
	if err := r.RestartNode(ctx, api.OutputKubelet); err != nil {
		return fmt.Errorf("the kubelet does not stay up: %w; see `journalctl -u kubelet`", err)
	}
	return os.Remove(marker)
}

func (r Root) kubeletDropInText(a Agent) string {
	node := a.Node
	if r.ExistingKubeletConfig() != "" {
		// This kubelet is already set up for a runtime, which may differ from the runtime that CheckNode found first.
		node.Runtime = ""
	}

	config := filepath.Join(a.StateDir, "kubelet.yaml")
	kubeconfig := filepath.Join(a.StateDir, "kubelet.kubeconfig")
	command := append([]string{node.Kubelet}, node.runtimeFlags(config)...)

	return fmt.Sprintf(kubeletDropInTemplate,
		escapePath(r.Path(kubeadmFlagsFile)),
		escapePath(r.Path(debianFlagsFile)),
		escapePath(r.Path(redHatFlagsFile)),
		escapePath(filepath.Join(a.StateDir, "node.env")),
		quoteArgs(command...),
		quoteArgs("--config="+config, "--kubeconfig="+kubeconfig),
	)
}

// runtimeFlags returns the kubelet's flag for the node's container runtime. No flag is needed if the kubelet's
// configuration file names a runtime, or if the runtime is the kubelet's default.
func (n Node) runtimeFlags(configFile string) []string {
	var config struct {
		Runtime string `json:"containerRuntimeEndpoint"`
	}
	// A file that cannot be read or parsed counts as naming no runtime.
	content, _ := os.ReadFile(configFile)
	_ = yaml.Unmarshal(content, &config)

	if config.Runtime != "" || n.Runtime == "" || n.Runtime == containerdSocket {
		return nil
	}
	return []string{"--container-runtime-endpoint=unix://" + n.Runtime}
}
