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

const (
	agentUnit = "muster-agent.service"
	// kubeletDropIn sorts after kubeadm's, whose command line it replaces.
	kubeletDropIn = unitDir + "/kubelet.service.d/20-muster.conf"
	k3sDropIn     = unitDir + "/k3s-agent.service.d/20-muster.conf"
	restartMarker = ".restart-kubelet"
	ticketFile    = "ticket"

	// KubeletKubeconfig is where kubeadm keeps a kubelet's own.
	KubeletKubeconfig = "/etc/kubernetes/kubelet.conf"
)

const agentSettings = `# It is ready once it has its certificates, which may wait for a person's approval.
TimeoutStartSec=infinity
Restart=always
RestartSec=10
`

const afterAgent = `# Written by muster agent install.
[Unit]
Wants=muster-agent.service
After=muster-agent.service
`

// The flags that the machine already gives its kubelet stay. Those that follow them win.
const kubeletDropInText = afterAgent + `
[Service]
EnvironmentFile=-%s
EnvironmentFile=-%s
EnvironmentFile=-%s
EnvironmentFile=%s
ExecStart=
ExecStart=%s $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS %s --hostname-override=${NODE_NAME}
`

// OwnKubeletConfig returns the file of a node that has its own configuration, or "".
func (r Root) OwnKubeletConfig() string {
	if r.exists(kubeletConfig) {
		return r.Path(kubeletConfig)
	}
	return ""
}

// Agent is an agent that has joined, and is to become a service.
type Agent struct {
	Output api.Output
	// Node is for a kubelet.
	Node     Node
	StateDir string
	// Ticket is kept, so that the agent can join again if it is forgotten.
	Ticket *api.Ticket
	// NewFiles is whether its files have changed since a kubelet may have read them.
	NewFiles bool
	// Flags are the service's, but for the directory and the ticket.
	Flags []string
}

// Agent installs the service, and has the kubelet or k3s run on its files.
func (r Root) Agent(ctx context.Context, a Agent) (changes Changes, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args, ticket := []string{self, "agent", "--state-dir=" + a.StateDir, "--restart-kubelet"}, filepath.Join(a.StateDir, ticketFile)
	if r != "" {
		args = append(args, "--root="+string(r))
	}
	if a.Ticket != nil {
		if _, err := changes.write(ticket, a.Ticket.Encode()+"\n"); err != nil {
			return changes, err
		}
	}
	if _, err := os.Stat(ticket); err == nil {
		args = append(args, "--ticket-file="+ticket)
	}
	more, err := changes.keepProxy(a.StateDir)
	if err != nil {
		return changes, err
	}
	if _, err := r.enable(&changes, agentUnit, unitText("agent", append(args, a.Flags...), agentSettings+more)); err != nil {
		return changes, err
	}
	if a.Output == api.OutputK3s {
		err = r.runK3s(ctx, &changes)
	} else {
		err = r.runKubelet(ctx, &changes, a)
	}
	return changes, err
}

// runK3s works whether k3s is installed before or after.
func (r Root) runK3s(ctx context.Context, changes *Changes) error {
	agentChanged := len(*changes) > 0
	first, err := changes.writePublic(r.Path(k3sDropIn), afterAgent)
	if err == nil {
		err = r.start(ctx, agentUnit, agentChanged)
	}
	if err == nil && first && r.systemctl(ctx, "is-enabled", "--quiet", nodeUnit(api.OutputK3s)) == nil {
		err = r.systemctl(ctx, "restart", "--no-block", nodeUnit(api.OutputK3s))
	}
	return err
}

func (r Root) runKubelet(ctx context.Context, changes *Changes, a Agent) error {
	agentChanged := len(*changes) > 0
	dropIn := r.kubeletDropIn(a)
	// The marker lets the next run finish one that is cut short before the restart.
	marker := filepath.Join(a.StateDir, restartMarker)
	if old, _ := os.ReadFile(r.Path(kubeletDropIn)); r.Live() && (string(old) != dropIn || a.NewFiles) {
		if err := atomicfile.Write(marker, nil); err != nil {
			return err
		}
	}
	if _, err := changes.writePublic(r.Path(kubeletDropIn), dropIn); err != nil {
		return err
	}
	if err := r.start(ctx, agentUnit, agentChanged); err != nil {
		return err
	}
	if err := r.systemctl(ctx, "enable", "kubelet"); err != nil {
		return err
	}
	if _, err := os.Stat(marker); err != nil {
		return r.systemctl(ctx, "start", "kubelet")
	}
	// An adopted Node stays Ready for a while whatever its kubelet does, so this is the check that counts.
	if err := r.RestartNode(ctx, api.OutputKubelet); err != nil {
		return fmt.Errorf("the kubelet does not stay up: %w; see `journalctl -u kubelet`", err)
	}
	return os.Remove(marker)
}

func (r Root) kubeletDropIn(a Agent) string {
	config := filepath.Join(a.StateDir, "kubelet.yaml")
	if r.OwnKubeletConfig() != "" {
		a.Node.Runtime = "" // it has one already, which need not be the first that was found
	}
	return fmt.Sprintf(kubeletDropInText,
		unitPath(r.Path("/var/lib/kubelet/kubeadm-flags.env")), unitPath(r.Path("/etc/default/kubelet")), unitPath(r.Path("/etc/sysconfig/kubelet")),
		unitPath(filepath.Join(a.StateDir, "node.env")), words(a.Node.command(config)...),
		words("--config="+config, "--kubeconfig="+filepath.Join(a.StateDir, "kubelet.kubeconfig")))
}

// command starts a kubelet's command line. It names the runtime unless the
// configuration does, or it is the one that a kubelet assumes.
func (n Node) command(configFile string) []string {
	var config struct {
		Runtime string `json:"containerRuntimeEndpoint"`
	}
	content, _ := os.ReadFile(configFile)
	_ = yaml.Unmarshal(content, &config) // one that cannot be read names no runtime
	if config.Runtime != "" || n.Runtime == "" || n.Runtime == runtimeSockets[0] {
		return []string{n.Kubelet}
	}
	return []string{n.Kubelet, "--container-runtime-endpoint=unix://" + n.Runtime}
}
