package install

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// The API server caches each answer of muster's webhook for half a second. So a request straight after `muster release`
// can still get the denial of an earlier attempt, and a denial counts only when it has been repeated.
const (
	denialAttempts = 5
	denialPause    = 600 * time.Millisecond
)

// Uninstall describes an agent to uninstall.
type Uninstall struct {
	Dir state.Dir
	// IsRevoked asks the server whether it has revoked the member.
	IsRevoked func(context.Context, *state.State) (bool, error)
	// Force removes the agent even if the result could be a broken node.
	Force bool
	Log   *slog.Logger
}

// UninstallAgent gives the kubelet credentials that it can renew through the cluster, and only then removes the agent's
// service and state.
//
// Without Force, it fails if the result could be a broken node: if the agent's state is missing or damaged, if the
// member is revoked, if the cluster refuses to give a running node a certificate, or if the kubelet does not stay up.
func (r Root) UninstallAgent(ctx context.Context, u Uninstall) (Changes, error) {
	t := r.Begin()
	saved, err := t.uninstallAgent(ctx, u)
	if err != nil {
		return nil, t.Rollback(ctx, err)
	}
	if saved == nil {
		return t.changes, nil
	}

	// The state goes last, because its removal cannot be undone.
	if err := u.Dir.Remove(saved, ticketFile, restartMarker, proxyFile); err != nil {
		return t.changes, fmt.Errorf("the agent's service is removed, but its state is not: %w", err)
	}
	return append(t.changes, string(u.Dir)), nil
}

func (t *Transaction) uninstallAgent(ctx context.Context, u Uninstall) (*state.State, error) {
	r := t.root
	if err := r.CheckSystemd(); err != nil {
		return nil, err
	}
	saved, err := u.loadState(r)
	if err != nil {
		return nil, err
	}

	isRevoked := saved != nil && u.isRevoked(ctx, saved)
	if isRevoked && !u.Force {
		return nil, revokedError(saved.Member.Name)
	}
	if u.Dir.Running() && !r.isSetUp(ctx, AgentService) {
		return nil, fmt.Errorf("an agent that systemd did not start is running on %s; stop it first", u.Dir)
	}

	handsBack := saved != nil && !isRevoked && u.agentsCredential() != ""
	if handsBack {
		if err := t.handKubeletBack(ctx, u, saved); err != nil {
			return nil, err
		}
	}

	kubeletUsedAgent := r.exists(kubeletDropIn)
	if err := t.remove(r.Path(kubeletDropIn), r.Path(k3sDropIn)); err != nil {
		return nil, err
	}
	if err := t.RemoveService(ctx, AgentService); err != nil {
		return nil, err
	}

	switch {
	case !kubeletUsedAgent:
		return saved, nil
	case u.Force:
		return saved, t.start(ctx, kubeletService, r.KubeletIsRunning(ctx), true)
	default:
		return saved, t.restartKubelet(ctx, r.Path(kubeletConfig))
	}
}

func revokedError(member string) error {
	const problem = "member %s is revoked, so the cluster must not give its kubelet a certificate"
	const hint = "to decommission the node, run `muster agent reset`; " +
		"or pass --force, which removes the agent and leaves the kubelet without credentials"
	return api.Errorf(api.CodeRevoked, problem, member).WithHint(hint)
}

// loadState returns the agent's state. It returns nil if there is none, or if the state is damaged and Force is set.
func (u Uninstall) loadState(r Root) (*state.State, error) {
	saved, err := u.Dir.Load()
	switch {
	case u.Force:
		return saved, nil
	case err != nil:
		return nil, err
	case saved == nil && r.exists(kubeletDropIn):
		const hint = "pass the same --state-dir as in %s; or pass --force, which leaves the kubelet without credentials"
		const problem = "the kubelet uses an agent's files, but there is no state in %s"
		return nil, api.Errorf(api.CodeInvalid, problem, u.Dir).WithHint(hint, r.Path(AgentService.unitFile()))
	}
	return saved, nil
}

// isRevoked also asks the server, because an agent that is stopped or offline has not heard of a revocation. A node
// must be able to leave a muster that no longer exists, so a server that does not answer is only a warning.
func (u Uninstall) isRevoked(ctx context.Context, saved *state.State) bool {
	if saved.Member.State == api.StateRevoked {
		return true
	}
	if !saved.Joined() {
		return false
	}

	isRevoked, err := u.IsRevoked(ctx, saved)
	if err != nil {
		u.Log.Warn("cannot ask the muster server whether this member is revoked; continuing", "reason", err)
	}
	return isRevoked
}

// agentsCredential returns the certificate and key that the agent wrote for the kubelet, or "".
func (u Uninstall) agentsCredential() string { return output.Dir(u.Dir).Credential(api.ProfileKubelet) }

func (t *Transaction) handKubeletBack(ctx context.Context, u Uninstall, saved *state.State) error {
	name := saved.Member.Name
	credential, isFromCluster, err := u.chooseCredential(ctx, t.root, name)
	if err != nil {
		return err
	}
	if isFromCluster {
		t.Keep("The cluster has issued a certificate to the node, so muster forgets the member and stops renewing " +
			"its certificates. Fix the problem, and run the command again before they expire.")
	}

	h := handBack{Transaction: t, dir: u.Dir, saved: saved, node: findNode(t.root, NodeOptions{})}
	if err := h.writeFiles(ctx, credential); err != nil {
		return err
	}
	if slices.Contains(saved.Plan.Services, api.ServiceAPIServer) {
		u.Log.Warn("the kubelet has reached the API server through the agent, and now needs a direct route to it")
	}
	if !isFromCluster {
		return nil
	}

	cluster, err := kube.Load(t.root.Path(KubeletKubeconfig), u.Log)
	if err == nil {
		err = cluster.AnnotateRuntime(ctx, name, h.runtimeEndpoint())
	}
	if err != nil {
		u.Log.Warn("cannot record the runtime on the Node, where kubeadm before 1.34 looks for it",
			"annotation", kube.RuntimeAnnotation+"="+h.runtimeEndpoint(), "reason", err)
	}
	return nil
}

// chooseCredential returns the certificate and key that the kubelet keeps after the uninstall.
//
// It asks the cluster for a new certificate, which also proves that the kubelet will be able to renew. If the request
// fails, the kubelet can keep muster's certificate, but only with Force or under a root where nothing runs.
func (u Uninstall) chooseCredential(
	ctx context.Context, r Root, node string,
) (credential string, isFromCluster bool, err error) {
	credential, err = u.requestFromCluster(ctx, node)
	for attempt := 1; attempt < denialAttempts && kube.DeniedByMuster(err); attempt++ {
		time.Sleep(denialPause)
		credential, err = u.requestFromCluster(ctx, node)
	}

	switch {
	case err == nil:
		return credential, true, nil

	case kube.DeniedByMuster(err) && !u.Force:
		const problem = "the cluster does not let node %s renew its own certificate: %v"
		return "", false, api.Errorf(api.CodeBlocked, problem, node, err).
			WithHint("run `muster release %s` first; or pass --force", node)

	case r.RunsSystemd() && !u.Force:
		const problem = "the cluster gave node %s no certificate: %w; fix that and try again, or pass --force"
		return "", false, fmt.Errorf(problem, node, err)

	default:
		u.Log.Warn("the cluster gave the node no certificate, so the kubelet keeps muster's certificate, "+
			"and must renew it before it expires", "reason", err)
		return u.agentsCredential(), false, nil
	}
}

// requestFromCluster asks the cluster for a client certificate, as a kubelet does when it renews. It returns the
// certificate followed by its key, as PEM.
func (u Uninstall) requestFromCluster(ctx context.Context, node string) (string, error) {
	cluster, err := kube.Load(filepath.Join(string(u.Dir), agentKubeconfig), u.Log)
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
