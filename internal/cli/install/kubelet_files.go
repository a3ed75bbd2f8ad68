package install

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
)

const fallbackDropInTemplate = `# The kubelet runs on its own credentials, and renews them through the cluster.
[Service]
EnvironmentFile=-%s
EnvironmentFile=-%s
ExecStart=
ExecStart=%s $KUBELET_EXTRA_ARGS %s
`

// writeKubeletFiles writes the files that `kubeadm join` would have written, so that the kubelet can run without the
// agent. credential is the kubelet's certificate and key.
func (r Root) writeKubeletFiles(changes *Changes, saved *state.State, credential string) error {
	i := slices.IndexFunc(saved.Trust, func(t api.Trust) bool { return t.Keyset == api.KeysetKubernetes })
	if i < 0 {
		return errors.New("the agent's state has no trust bundle: run `muster agent --once` first")
	}
	bundle := saved.Trust[i].Bundle

	if err := r.writeKubeletCredential(changes, credential); err != nil {
		return err
	}
	if err := r.writeKubeletKubeconfig(changes, saved.Plan.Node.APIServer, bundle); err != nil {
		return err
	}

	// On a control-plane machine, this file is the certificate of the cluster's CA, and must not be replaced.
	isControlPlane := r.exists(clusterCAKey) || r.exists(apiServerManifest)
	if !isControlPlane {
		if err := changes.writePublic(r.Path(clusterCA), bundle); err != nil {
			return err
		}
	}

	if !r.exists(kubeletConfig) {
		config, err := output.OwnKubeletConfig(saved.Plan.Node, r.Path(clusterCA))
		if err != nil {
			return err
		}
		if err := changes.writePublic(r.Path(kubeletConfig), config); err != nil {
			return err
		}
	}

	return r.writeKubeletCommandLine(changes, saved.Member.Name)
}

// writeKubeletCredential stores a credential as the kubelet does: in a file with the date in its name, and with a
// symbolic link to that file. The kubelet refuses to rotate its certificate unless the current file is a link.
func (r Root) writeKubeletCredential(changes *Changes, credential string) error {
	link := r.Path(kubeletCredential)
	name := "kubelet-client-" + time.Now().Format("2006-01-02-15-04-05") + ".pem"
	if err := changes.writePrivate(filepath.Join(filepath.Dir(link), name), credential); err != nil {
		return err
	}

	// The rename replaces an existing link atomically.
	newLink := link + ".new"
	_ = os.Remove(newLink) // It exists only after a crash.
	if err := os.Symlink(name, newLink); err != nil {
		return err
	}
	return os.Rename(newLink, link)
}

func (r Root) writeKubeletKubeconfig(changes *Changes, apiServer, bundle string) error {
	// An existing kubeconfig keeps its address, because a control-plane machine's kubelet uses its local API server.
	path := r.Path(KubeletKubeconfig)
	if existing, err := clientcmd.BuildConfigFromFlags("", path); err == nil {
		apiServer = existing.Host
	}

	content, err := kubeconfig.Config{Server: apiServer, CAs: bundle, File: r.Path(kubeletCredential)}.Encode()
	if err != nil {
		return err
	}
	return changes.writePrivate(path, string(content))
}

// writeKubeletCommandLine makes sure that systemd starts the kubelet with the new files, and under the same node name.
// If the kubeadm package is installed, its drop-in does most of that. Otherwise this function writes a drop-in.
func (r Root) writeKubeletCommandLine(changes *Changes, nodeName string) error {
	node := r.findNode("")
	flags := append(node.runtimeFlags(r.Path(kubeletConfig)), "--hostname-override="+nodeName)

	if r.hasKubeadmDropIn() {
		if r.exists(kubeadmFlagsFile) {
			return nil
		}
		content := fmt.Sprintf("KUBELET_KUBEADM_ARGS=%q\n", quoteArgs(flags...))
		return changes.writePublic(r.Path(kubeadmFlagsFile), content)
	}

	command := append([]string{cmp.Or(node.Kubelet, "/usr/bin/kubelet")}, flags...)
	dropIn := fmt.Sprintf(fallbackDropInTemplate,
		escapePath(r.Path(debianFlagsFile)),
		escapePath(r.Path(redHatFlagsFile)),
		quoteArgs(command...),
		quoteArgs("--config="+r.Path(kubeletConfig), "--kubeconfig="+r.Path(KubeletKubeconfig)),
	)
	return changes.writePublic(r.Path(fallbackDropIn), dropIn)
}

func (r Root) hasKubeadmDropIn() bool {
	unitDirs := []string{unitDir, "/usr/lib/systemd/system", "/lib/systemd/system"}
	return slices.ContainsFunc(unitDirs, func(dir string) bool { return r.exists(dir + kubeadmDropIn) })
}
