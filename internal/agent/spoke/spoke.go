// Package spoke runs the agent for a whole cluster: with its state and its
// output in Secrets, and in one replica at a time.
package spoke

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	authorization "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeversion "k8s.io/apimachinery/pkg/version"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/version"
)

// StateSecret is the Secret with the agent's state, and also the Lease of its leader.
const StateSecret = "muster-agent"

// secretsSecret has the member's secrets, if it has any.
const secretsSecret = "hub-secrets"

// callTimeout bounds each call to an API server, the spoke's or the hub's.
const callTimeout = 10 * time.Second

// Spoke is a connection to the cluster that joins.
type Spoke struct {
	Namespace string

	host    string
	core    corev1.CoreV1Interface
	leases  coordinationv1.CoordinationV1Interface
	reviews authorizationv1.AuthorizationV1Interface
	log     *slog.Logger

	// uid is that of kube-system, or "" if the agent may not read it.
	uid     string
	version atomic.Pointer[string]
}

// Open reads a kubeconfig, or without one the pod's account. It contacts nobody.
func Open(path, namespace string, log *slog.Logger) (*Spoke, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = path, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, new(clientcmd.ConfigOverrides))
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, invalid("the agent runs in no pod, and has no kubeconfig with a current context").WithHint("give that of the cluster that joins, with --kubeconfig")
	} else if err == nil && namespace == "" {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, invalid("--kubeconfig: %v", err)
	} else if err := names.CheckLabel(namespace); err != nil {
		return nil, invalid("--namespace: %v", err)
	}
	config.UserAgent, config.Timeout, config.QPS, config.WarningHandler = "muster/"+version.String(), callTimeout, -1, rest.NoWarnings{}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, invalid("--kubeconfig: %v", err)
	}
	s := &Spoke{Namespace: namespace, host: config.Host, log: log}
	var errs [3]error
	s.core, errs[0] = corev1.NewForConfigAndClient(config, client)
	s.leases, errs[1] = coordinationv1.NewForConfigAndClient(config, client)
	s.reviews, errs[2] = authorizationv1.NewForConfigAndClient(config, client)
	return s, errors.Join(errs[:]...)
}

// Address returns the HOST:PORT of its API server.
func (s *Spoke) Address() string { return kubeconfig.Address(s.host) }

// inspect learns what the cluster is, and names all the rights that the agent lacks there.
func (s *Spoke) inspect(ctx context.Context, elects bool) error {
	needs := []authorization.ResourceAttributes{{Resource: "secrets", Name: StateSecret}, {Resource: "secrets", Name: api.HubSecret}}
	if elects {
		needs = append(needs, authorization.ResourceAttributes{Group: "coordination.k8s.io", Resource: "leases", Name: StateSecret})
	}
	var lacking []string
	for _, need := range needs {
		name := need.Name
		// A Secret that is made ahead spares the agent the right to create any.
		for _, need.Verb = range []string{"get", "update"} {
			need.Namespace = s.Namespace
			review := &authorization.SelfSubjectAccessReview{Spec: authorization.SelfSubjectAccessReviewSpec{ResourceAttributes: &need}}
			review, err := s.reviews.SelfSubjectAccessReviews().Create(ctx, review, meta.CreateOptions{})
			if err != nil {
				return s.failed("ask for its rights", err)
			} else if !review.Status.Allowed {
				lacking = append(lacking, fmt.Sprintf("%s %s/%s", need.Verb, need.Resource, name))
			}
		}
	}
	if lacking != nil {
		return invalid("the agent is forbidden to %s in namespace %s", strings.Join(lacking, ", "), s.Namespace).WithHint(rbacHint)
	}
	system, err := s.core.Namespaces().Get(ctx, meta.NamespaceSystem, meta.GetOptions{})
	if err == nil {
		s.uid = string(system.UID)
	} else if !apierrors.IsForbidden(err) {
		return s.failed("read namespace kube-system", err)
	}
	s.readVersion(ctx)
	return nil
}

const rbacHint = "give it the RBAC in deploy/cluster-agent.yaml"

// readVersion keeps the last one if it fails.
func (s *Spoke) readVersion(ctx context.Context) {
	var info kubeversion.Info
	if body, err := s.core.RESTClient().Get().AbsPath("/version").DoRaw(ctx); err == nil && json.Unmarshal(body, &info) == nil {
		s.version.Store(new(fmt.Sprintf("%.64s", info.GitVersion)))
	}
}

func (s *Spoke) kubernetesVersion() string {
	if v := s.version.Load(); v != nil {
		return *v
	}
	return ""
}

// failed explains an error of the spoke's API server. Only a lack of rights is final.
func (s *Spoke) failed(what string, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return invalid("the agent is not allowed to %s: %v", what, err).WithHint(rbacHint)
	}
	return api.Errorf(api.CodeUnavailable, "the agent cannot %s at its cluster's API server, %s: %v", what, s.host, err)
}

func invalid(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}
