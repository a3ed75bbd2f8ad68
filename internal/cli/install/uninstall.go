package install

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// Where kubeadm and a kubelet keep what it runs on.
const (
	kubeletConfig     = "/var/lib/kubelet/config.yaml"
	kubeletCredential = "/var/lib/kubelet/pki/kubelet-client-current.pem" //nolint:gosec // a path
	clusterCA         = "/etc/kubernetes/pki/ca.crt"
	kubeadmDropIn     = "/kubelet.service.d/10-kubeadm.conf"
	// ownDropIn stands in for kubeadm's on a machine without that package.
	ownDropIn = unitDir + "/kubelet.service.d/05-cluster.conf"
)

const ownDropInText = `# The kubelet runs on its own credentials, and renews them through the cluster.
[Service]
EnvironmentFile=-%s
EnvironmentFile=-%s
ExecStart=
ExecStart=%s $KUBELET_EXTRA_ARGS %s
`

// Uninstall gives the kubelet credentials that it renews itself, and only then
// removes the agent and its state. Unless force is set, it changes nothing on a
// running machine if the cluster will not give the node a certificate.
func (r Root) Uninstall(ctx context.Context, dir state.Dir, force bool, log *slog.Logger) (changes Changes, err error) {
	if err := r.CheckSystemd(); err != nil {
		return nil, err
	}
	saved, err := dir.Load()
	if err != nil && !force {
		return nil, err
	}
	if saved == nil && r.exists(kubeletDropIn) && !force {
		return nil, api.Errorf(api.CodeInvalid, "the kubelet runs on an agent's files, and there is no state in %s, so nothing was changed", dir).
			WithHint("pass the --state-dir that %s has; or --force, to leave the kubelet without credentials", r.Path(unitDir+"/"+agentUnit))
	}
	credential := output.Dir(dir).Credential(api.ProfileKubelet)
	handOver := saved != nil && credential != "" && saved.Member.State != api.StateRevoked
	if handOver {
		own, err := requestOwn(ctx, dir, saved.Member.Name, log)
		if kube.DeniedByMuster(err) && !force {
			return nil, api.Errorf(api.CodeBlocked, "the cluster does not let node %s renew for itself, so nothing was changed: %v", saved.Member.Name, err).
				WithHint("run `muster release %s` first; or pass --force", saved.Member.Name)
		} else if err != nil && r.Live() && !force {
			return nil, fmt.Errorf("the cluster gives node %s no certificate, so nothing was changed: %w; mend that, or pass --force", saved.Member.Name, err)
		} else if err != nil {
			log.Warn("the cluster gave the node no certificate, so the kubelet keeps muster's, and must renew it before it expires", "reason", err)
		}
		if err := r.handOver(ctx, &changes, saved, cmp.Or(own, credential)); err != nil {
			return changes, err
		}
	}

	if r.exists(unitDir + "/" + agentUnit) {
		if err := r.systemctl(ctx, "stop", agentUnit); err != nil {
			return changes, err
		}
	}
	ranOnMuster := r.exists(kubeletDropIn)
	if err := errors.Join(changes.remove(r.Path(kubeletDropIn)), changes.remove(r.Path(k3sDropIn)),
		changes.remove(r.wantsLink(agentUnit)), changes.remove(r.Path(unitDir+"/"+agentUnit))); err != nil {
		return changes, err
	}
	if ranOnMuster {
		if err := r.start(ctx, "kubelet", true); err != nil {
			return changes, err
		}
	}
	if saved == nil {
		return changes, nil
	}
	if err := dir.Remove(saved, ticketFile, restartMarker, proxyFile); err != nil {
		return changes, err
	}
	return append(changes, string(dir)), nil
}

// requestOwn returns a certificate from the cluster, and then its key.
func requestOwn(ctx context.Context, dir state.Dir, name string, log *slog.Logger) (string, error) {
	cluster, err := kube.Load(filepath.Join(string(dir), "kubelet.kubeconfig"), log)
	if err != nil {
		return "", err
	}
	key, err := pki.NewKey()
	if err != nil {
		return "", err
	}
	der, err := pki.NewCSR(api.Profile{CommonName: api.NodeUserPrefix + name, Groups: []string{api.NodeGroup}}, key)
	if err != nil {
		return "", err
	}
	chain, err := cluster.RequestOwn(ctx, &x509.CertificateRequest{Raw: der, PublicKey: key.Public()})
	if err != nil {
		return "", err
	}
	keyPEM, err := pki.EncodeKey(key)
	return pki.EncodeCerts(chain...) + keyPEM, err
}

// handOver writes what `kubeadm join` would have left.
func (r Root) handOver(ctx context.Context, changes *Changes, s *state.State, credential string) error {
	i := slices.IndexFunc(s.Trust, func(t api.Trust) bool { return t.Keyset == api.KeysetKubernetes })
	if i < 0 {
		return errors.New("the agent's state has no trust bundle: run `muster agent --once` first")
	}
	bundle, current := s.Trust[i].Bundle, r.Path(kubeletCredential)

	// A kubelet's rotation insists that the current file is a symbolic link.
	dated := filepath.Join(filepath.Dir(current), "kubelet-client-"+time.Now().Format("2006-01-02-15-04-05")+".pem")
	if _, err := changes.write(dated, credential); err != nil {
		return err
	}
	_ = os.Remove(current + ".new") // left by a crash, if anything
	if err := cmp.Or(os.Symlink(filepath.Base(dated), current+".new"), os.Rename(current+".new", current)); err != nil {
		return err
	}
	server := s.Plan.Node.APIServer
	if own, err := clientcmd.BuildConfigFromFlags("", r.Path(KubeletKubeconfig)); err == nil {
		server = own.Host // a control-plane machine's is its own API server
	}
	kubeconfig, err := kubeconfig.Config{Server: server, CAs: bundle, File: current}.Encode()
	if err == nil {
		_, err = changes.write(r.Path(KubeletKubeconfig), string(kubeconfig))
	}
	// On a control-plane machine, that file is the CA itself.
	if err == nil && !r.exists("/etc/kubernetes/pki/ca.key") && !r.exists("/etc/kubernetes/manifests/kube-apiserver.yaml") {
		_, err = changes.writePublic(r.Path(clusterCA), bundle)
	}
	if err == nil && !r.exists(kubeletConfig) {
		var config string
		if config, err = output.OwnKubeletConfig(s.Plan.Node, r.Path(clusterCA)); err == nil {
			_, err = changes.writePublic(r.Path(kubeletConfig), config)
		}
	}
	if err != nil {
		return err
	}
	return r.restoreCommandLine(ctx, changes, s.Member.Name)
}

// restoreCommandLine sees to it that something starts the kubelet on those
// files, under the name that it has had.
func (r Root) restoreCommandLine(ctx context.Context, changes *Changes, name string) (err error) {
	node, _ := r.CheckNode(ctx, "", Checks) // only for what it finds
	node.Kubelet = cmp.Or(node.Kubelet, "/usr/bin/kubelet")
	args := append(node.command(r.Path(kubeletConfig)), "--hostname-override="+name)
	const flagsFile = "/var/lib/kubelet/kubeadm-flags.env"
	switch kubeadm := slices.ContainsFunc([]string{unitDir, "/usr/lib/systemd/system", "/lib/systemd/system"}, func(dir string) bool { return r.exists(dir + kubeadmDropIn) }); {
	case !kubeadm:
		_, err = changes.writePublic(r.Path(ownDropIn), fmt.Sprintf(ownDropInText, unitPath(r.Path("/etc/default/kubelet")), unitPath(r.Path("/etc/sysconfig/kubelet")),
			words(args...), words("--config="+r.Path(kubeletConfig), "--kubeconfig="+r.Path(KubeletKubeconfig))))
	case !r.exists(flagsFile):
		_, err = changes.writePublic(r.Path(flagsFile), fmt.Sprintf("KUBELET_KUBEADM_ARGS=%q\n", words(args[1:]...)))
	}
	return err
}
