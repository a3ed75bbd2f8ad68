package install

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// UninstallAgent gives the kubelet credentials that it can renew through the cluster, and only then removes the agent's
// service and state.
//
// Unless force is set, UninstallAgent changes nothing if the result could be a broken node: if the agent's state is
// missing or damaged, or if the cluster refuses to give a running node a certificate.
func (r Root) UninstallAgent(ctx context.Context, dir state.Dir, force bool, log *slog.Logger) (Changes, error) {
	if err := r.CheckSystemd(); err != nil {
		return nil, err
	}

	saved, err := dir.Load()
	if err != nil && !force {
		return nil, err
	}
	if saved == nil && r.exists(kubeletDropIn) && !force {
		const problem = "the kubelet uses an agent's files, but there is no state in %s, so nothing was changed"
		const hint = "pass the same --state-dir as in %s; or pass --force, which leaves the kubelet without credentials"
		return nil, api.Errorf(api.CodeInvalid, problem, dir).WithHint(hint, r.Path(unitFile(agentUnit)))
	}

	var changes Changes
	if saved != nil && saved.Member.State != api.StateRevoked && agentsKubeletCredential(dir) != "" {
		credential, err := r.chooseCredential(ctx, dir, saved.Member.Name, force, log)
		if err != nil {
			return nil, err
		}
		if err := r.writeKubeletFiles(&changes, saved, credential); err != nil {
			return changes, err
		}
	}

	if err := r.removeAgentService(ctx, &changes); err != nil {
		return changes, err
	}

	if saved == nil {
		return changes, nil
	}
	if err := dir.Remove(saved, ticketFile, restartMarker, proxyFile); err != nil {
		return changes, err
	}
	return append(changes, string(dir)), nil
}

// agentsKubeletCredential returns the certificate and key that the agent wrote for the kubelet, or "".
func agentsKubeletCredential(dir state.Dir) string {
	return output.Dir(dir).Credential(api.ProfileKubelet)
}

// chooseCredential returns the certificate and key that the kubelet keeps after the uninstall.
//
// It asks the cluster for a new certificate, which also proves that the kubelet will be able to renew. If the request
// fails, the kubelet can keep muster's certificate, but only with force or under a root where nothing runs.
func (r Root) chooseCredential(
	ctx context.Context, dir state.Dir, node string, force bool, log *slog.Logger,
) (string, error) {
	credential, err := requestFromCluster(ctx, dir, node, log)
	switch {
	case err == nil:
		return credential, nil

	case kube.DeniedByMuster(err) && !force:
		const problem = "the cluster does not let node %s renew its own certificate, so nothing was changed: %v"
		return "", api.Errorf(api.CodeBlocked, problem, node, err).
			WithHint("run `muster release %s` first; or pass --force", node)

	case r.RunsSystemd() && !force:
		const problem = "the cluster gave node %s no certificate, so nothing was changed: %w; " +
			"fix that and run the command again, or pass --force"
		return "", fmt.Errorf(problem, node, err)

	default:
		log.Warn("the cluster gave the node no certificate, so the kubelet keeps muster's certificate, "+
			"and must renew it before it expires", "reason", err)
		return agentsKubeletCredential(dir), nil
	}
}

// requestFromCluster asks the cluster for a client certificate, as a kubelet does when it renews. It returns the
// certificate followed by its key, as PEM.
func requestFromCluster(ctx context.Context, dir state.Dir, node string, log *slog.Logger) (string, error) {
	cluster, err := kube.Load(filepath.Join(string(dir), "kubelet.kubeconfig"), log)
	if err != nil {
		return "", err
	}

	key, err := pki.NewKey()
	if err != nil {
		return "", err
	}
	der, err := pki.NewCSR(api.Profile{CommonName: api.NodeUserPrefix + node, Groups: []string{api.NodeGroup}}, key)
	if err != nil {
		return "", err
	}

	chain, err := cluster.RequestAsKubelet(ctx, &x509.CertificateRequest{Raw: der, PublicKey: key.Public()})
	if err != nil {
		return "", err
	}
	keyPEM, err := pki.EncodeKey(key)
	return pki.EncodeCerts(chain...) + keyPEM, err
}

// removeAgentService stops the agent, and removes its unit and drop-ins. A kubelet that used the agent's files is
// restarted without them.
func (r Root) removeAgentService(ctx context.Context, changes *Changes) error {
	if r.exists(unitFile(agentUnit)) {
		if err := r.systemctl(ctx, "stop", agentUnit); err != nil {
			return err
		}
	}

	kubeletUsedAgent := r.exists(kubeletDropIn)
	var errs []error
	for _, path := range []string{kubeletDropIn, k3sDropIn, enableLink(agentUnit), unitFile(agentUnit)} {
		errs = append(errs, changes.remove(r.Path(path)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}

	if !kubeletUsedAgent {
		return nil
	}
	return r.startUnit(ctx, kubeletService, true)
}
