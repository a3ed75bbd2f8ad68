package optional

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/server/part"
)

// Examine checks the server's rights in the cluster, and how the API server treats a node.
func (k *Kubernetes) Examine(ctx context.Context, exam *part.Exam) {
	if !k.examineToken(ctx, exam.Cluster) {
		return
	}

	needed := kube.Rights{
		Sign: k.ClusterSigns,
		K3s:  exam.AnyGrant(isForK3s),
		Hub:  exam.AnyGrant(func(spec api.GrantSpec) bool { return spec.Role == api.RoleCluster }),
	}
	lacking, err := k.Setup.Kube.MissingRights(ctx, needed)
	if err != nil {
		exam.Cluster.Fail("API server", err, "check that the API server runs, and check the server's --kubeconfig")
		return
	}

	if lacking != nil {
		exam.Cluster.Fail("RBAC", fmt.Errorf("the server may not %s", strings.Join(lacking, ", ")),
			"run `muster server install` again, with --k3s or --hub if grants need them")
	} else {
		exam.Cluster.Pass("RBAC", "the server has the rights that it needs")
	}

	if err := k.findClientCA(ctx); err != nil {
		exam.Cluster.Fail("CA", err, "check that kube-controller-manager runs, and that the API server's "+
			"--client-ca-file has the CA with which it signs")
		return
	}
	if k.ClusterSigns && exam.AnyGrant(hasServingCertificate) {
		k.examineServingCSRs(ctx, exam)
	}
	k.examineAsNode(ctx, exam)
}

func hasServingCertificate(spec api.GrantSpec) bool {
	return slices.ContainsFunc(spec.Certificates, func(profile api.ProfileSpec) bool {
		return profile.Name == api.ProfileKubeletServer
	})
}

// examineServingCSRs checks that the cluster signs a kubelet's serving certificate for this server.
func (k *Kubernetes) examineServingCSRs(ctx context.Context, exam *part.Exam) {
	const check = "serving CSRs"
	profile := rotation.TrialServingProfile("muster-doctor-" + names.Random())
	err := k.Setup.Kube.CheckNotDenied(ctx, profile)
	if err == nil {
		err = k.Rotator.TrySigning(ctx, exam.Actor, profile)
	}

	if refusal, isRefusal := errors.AsType[*api.Error](err); isRefusal {
		exam.Cluster.Fail(check, errors.New(refusal.Message), refusal.Hint)
	} else if err != nil {
		exam.Cluster.Fail(check, err, "check the signing flags of kube-controller-manager")
	}
}

// examineAsNode connects as a node that does not exist, and tries something that no node may do. The node's key never
// leaves this process.
func (k *Kubernetes) examineAsNode(ctx context.Context, exam *part.Exam) {
	found := exam.Cluster
	trial, err := k.Rotator.TrialNode(ctx, exam.Actor, "muster-doctor-"+names.Random())
	var apiServer *kube.Trial
	if err == nil {
		apiServer, err = k.tryNodeKubeconfigs(ctx, exam, trial)
	}
	if err != nil {
		found.Fail("CA", err,
			"see `muster ca export kubernetes`, and the server's --kube-ca-cert, --kube-server-ca and --kube-client-ca")
		return
	}
	found.Pass("CA", "the API server and a node trust each other")

	probedAt := time.Now()
	restricted, err := apiServer.RestrictsNodes(ctx, trial.Chain, trial.Key, trial.Bundle)
	switch {
	case err != nil:
		found.Fail("NodeRestriction", err, "check that the API server has the authorizer Node")
	case !restricted:
		found.Fail("NodeRestriction", errors.New("a node may change other nodes"),
			"add NodeRestriction to the API server's --enable-admission-plugins")
	default:
		found.Pass("NodeRestriction", "a node may change only itself")
	}

	// The API server must have asked the webhook about that request.
	k.CheckWebhook(found, probedAt)
}
