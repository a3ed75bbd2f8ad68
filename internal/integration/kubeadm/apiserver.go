package kubeadm

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	authorization "k8s.io/api/authorization/v1"
	certificates "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
)

const (
	// callTimeout limits each call to the API server or the muster server.
	callTimeout = 15 * time.Second
	// maxMetricsBytes limits how much of an API server's metrics is searched for its start time.
	maxMetricsBytes = 256 << 20
	// minVersion is the first Kubernetes that tells a webhook which certificate a client used.
	minVersion = "1.32"
)

// errNotAsking means that the API server runs, but did not pass on an answer from muster's webhook.
var errNotAsking = errors.New("the API server runs, but gets no answer from muster's webhook")

// processID tells one API server process from the next. It is the process's start time, or "" for no process.
type processID string

// apiServer is the API server on this machine.
type apiServer struct {
	client  *kubeclient.Client
	address string
}

// connectLocally returns a client that has a kubeconfig's credentials, but dials the given HOST:PORT. The kubeconfig's
// own address may be a load balancer, and another machine's API server would then answer.
func connectLocally(kubeconfig, address string) (*apiServer, error) {
	config, err := kube.ReadConfig(kubeconfig)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalid, "cannot use the kubeconfig %s: %v", kubeconfig, err).
			WithHint("run this as root on a control-plane machine, or give an administrator's --kubeconfig")
	}
	named, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}

	// kubeadm puts the cluster's endpoint in the certificate of every API server.
	config.ServerName = cmp.Or(config.ServerName, named.Hostname())
	config.Host = "https://" + address
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.Timeout = callTimeout

	client, err := kubeclient.New(config)
	return &apiServer{client: client, address: address}, err
}

// checkVersion fails if the API server is too old to enforce revocation.
func (a *apiServer) checkVersion(ctx context.Context) error {
	body, err := a.client.Raw().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("cannot read the API server's version: %w", err)
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return fmt.Errorf("cannot read the API server's version: %w", err)
	}
	return checkVersion(info.GitVersion)
}

func checkVersion(gitVersion string) error {
	running, err := utilversion.ParseGeneric(gitVersion)
	if err != nil || running.LessThan(utilversion.MustParseGeneric(minVersion)) {
		return api.Errorf(api.CodeInvalid, "the API server is Kubernetes %s, and revocation needs %s or later",
			gitVersion, minVersion).WithHint("nothing was changed. Upgrade the control plane first")
	}
	return nil
}

// process returns the ID of the process that answers now.
func (a *apiServer) process(ctx context.Context) (processID, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	metrics, err := a.client.Raw().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").MaxRetries(0).Stream(ctx)
	if err != nil {
		return "", fmt.Errorf("cannot read the metrics of the API server at %s: %w", a.address, err)
	}
	defer metrics.Close()

	lines := bufio.NewScanner(io.LimitReader(metrics, maxMetricsBytes))
	for lines.Scan() {
		if start, found := strings.CutPrefix(lines.Text(), "process_start_time_seconds "); found {
			return processID(start), nil
		}
	}
	return "", errors.Join(errors.New("the API server's metrics do not have its start time"), lines.Err())
}

// checkReplaced fails unless a process other than old answers, and is ready.
func (a *apiServer) checkReplaced(ctx context.Context, old processID) error {
	current, err := a.process(ctx)
	if err != nil {
		return err
	}
	if current == old {
		return api.Errorf(api.CodeUnavailable, "the kubelet has not restarted the API server").
			WithHint("check that the kubelet runs, and that the manifests directory has no copy of kube-apiserver.yaml")
	}

	if err := a.client.Raw().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
		return fmt.Errorf("the API server at %s is not ready: %.300w", a.address, err)
	}
	return nil
}

// checkAsksMuster fails unless the API server gets an answer from muster's webhook. It asks whether a member may
// create a CertificateSigningRequest, which the webhook always denies. The question changes nothing in the cluster.
func (a *apiServer) checkAsksMuster(ctx context.Context) error {
	question, err := json.Marshal(authorization.SubjectAccessReview{
		TypeMeta: meta.TypeMeta{APIVersion: authorization.SchemeGroupVersion.String(), Kind: "SubjectAccessReview"},
		Spec: authorization.SubjectAccessReviewSpec{
			User:   "muster:kube-setup",
			Groups: []string{api.GroupMembers},
			ResourceAttributes: &authorization.ResourceAttributes{
				Verb: "create", Group: certificates.GroupName, Resource: "certificatesigningrequests",
			},
		},
	})
	if err != nil {
		return err
	}

	var answer authorization.SubjectAccessReview
	err = a.client.Raw().Post().AbsPath("/apis/authorization.k8s.io/v1/subjectaccessreviews").
		SetHeader("Content-Type", "application/json").Body(question).Do(ctx).Into(&answer)
	switch {
	case err != nil:
		return fmt.Errorf("cannot send the API server a SubjectAccessReview: %w", err)
	case kube.ReviewDeniedByMuster(answer.Status):
		return nil
	case answer.Status.EvaluationError != "":
		return fmt.Errorf("%w: %s", errNotAsking, answer.Status.EvaluationError)
	}
	return errNotAsking
}

// isRefusal reports whether the API server refused the kubeconfig's user.
func isRefusal(err error) bool { return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) }
