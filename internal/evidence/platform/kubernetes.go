package platform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	authentication "k8s.io/api/authentication/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	authenticationv1 "k8s.io/client-go/kubernetes/typed/authentication/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// tokenSeconds is the least that the TokenRequest API takes.
	tokenSeconds = 600
)

// kubernetes asks for a token of the service account that the agent runs as,
// and if that is a pod's, for one that names the pod and its node.
func (o Options) kubernetes(ctx context.Context, _, bound string) (string, error) {
	config, err := o.kubeconfig()
	if err != nil {
		return "", err
	}
	reviews, reviewsErr := authenticationv1.NewForConfig(config)
	core, err := corev1.NewForConfig(config)
	if err := errors.Join(reviewsErr, err); err != nil {
		return "", err
	}
	review, err := reviews.SelfSubjectReviews().Create(ctx, &authentication.SelfSubjectReview{}, meta.CreateOptions{})
	if err != nil {
		return "", err
	}
	self := review.Status.UserInfo
	account, isAccount := strings.CutPrefix(self.Username, "system:serviceaccount:")
	namespace, name, _ := strings.Cut(account, ":")
	if !isAccount {
		return "", fmt.Errorf("the agent is user %q, which is not a service account", self.Username)
	}
	request := &authentication.TokenRequest{Spec: authentication.TokenRequestSpec{Audiences: []string{bound}, ExpirationSeconds: new(int64(tokenSeconds))}}
	if pod, uid := self.Extra["authentication.kubernetes.io/pod-name"], self.Extra["authentication.kubernetes.io/pod-uid"]; len(pod) == 1 && len(uid) == 1 {
		request.Spec.BoundObjectRef = &authentication.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod[0], UID: types.UID(uid[0])}
	}
	issued, err := core.ServiceAccounts(namespace).CreateToken(ctx, name, request, meta.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("%w; it needs a Role that may create serviceaccounts/token for its own name", err)
	}
	return issued.Status.Token, nil
}

func (o Options) kubeconfig() (*rest.Config, error) {
	if paths := filepath.SplitList(cmp.Or(o.Kubeconfig, os.Getenv("KUBECONFIG"))); len(paths) > 0 {
		return clientcmd.BuildConfigFromKubeconfigGetter(o.URL, (&clientcmd.ClientConfigLoadingRules{Precedence: paths}).Load)
	}
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" && o.URL == "" {
		return nil, errors.New("the agent runs in no pod, and has no $KUBECONFIG")
	}
	return &rest.Config{
		Host: cmp.Or(o.URL, "https://"+net.JoinHostPort(host, port)), BearerTokenFile: filepath.Join(o.Root, accountDir, "token"),
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(o.Root, accountDir, "ca.crt")},
	}, nil
}
