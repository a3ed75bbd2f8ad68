package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	rbacv1 "k8s.io/client-go/kubernetes/typed/rbac/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
)

const (
	// account names the server's ServiceAccount, its token's Secret, and its roles.
	account   = "muster-server"
	tokenWait = 30 * time.Second
)

func allow(group, resource string, verbs ...string) rbac.PolicyRule {
	return rbac.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func only(rule rbac.PolicyRule, names ...string) rbac.PolicyRule {
	rule.ResourceNames = names
	return rule
}

// Rights are those that only some servers need.
type Rights struct {
	// Sign is for a server that has the cluster sign.
	Sign bool
	// K3s is for bootstrap tokens and node passwords.
	K3s bool
	// Hub is for members of role cluster, and HubRoles are the ClusterRoles that it may bind besides muster's own.
	Hub      bool
	HubRoles []string
}

// rules returns all that a server does in a cluster, by namespace; "" is the whole cluster.
func rules(rights Rights) map[string][]rbac.PolicyRule {
	const certificates, requests = "certificates.k8s.io", "certificatesigningrequests"
	everywhere := []rbac.PolicyRule{
		allow("", "nodes", "get", "list", "watch", "create", "update", "delete"),
		allow("", "pods", "list"),             // for the report of revoke
		allow(certificates, requests, "list"), // to see that a released node has left
	}
	if rights.Sign {
		everywhere = append(everywhere,
			allow(certificates, requests, "create", "get", "watch", "delete"),
			allow(certificates, requests+"/approval", "update"),
			only(allow(certificates, "signers", "approve"),
				"kubernetes.io/kube-apiserver-client-kubelet", "kubernetes.io/kubelet-serving", "kubernetes.io/kube-apiserver-client"))
	}
	if rights.Hub {
		everywhere = append(everywhere,
			allow("", "namespaces", "get", "create"),
			allow(rbac.GroupName, "rolebindings", "list", "create", "update", "delete"),
			only(allow(rbac.GroupName, "clusterroles", "get", "bind"), append([]string{api.DefaultClusterRole, api.LeaseRole}, rights.HubRoles...)...),
			allow("coordination.k8s.io", "leases", "list", "create"),
			allow(api.ClusterGroup, api.ClusterResource, "list", "create", "patch", "delete"))
	}
	system := []rbac.PolicyRule{
		only(allow("", "configmaps", "list", "watch"), kubeletConfigMap),
		only(allow("", "configmaps", "get"), authenticationConfigMap),
	}
	if rights.K3s {
		system = append(system, allow("", "secrets", "create", "get", "delete"))
	}
	return map[string][]rbac.PolicyRule{
		"":                    everywhere,
		meta.NamespaceSystem:  system,
		meta.NamespaceDefault: {allow("discovery.k8s.io", "endpointslices", "list", "watch")},
	}
}

// Lacking returns those of a server's rights that this connection does not have.
func (c *Cluster) Lacking(ctx context.Context, rights Rights) (lacking []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client, err := authorizationv1.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	for namespace, rules := range rules(rights) {
		for _, rule := range rules {
			need := authorization.ResourceAttributes{Namespace: namespace, Group: rule.APIGroups[0]}
			if need.Resource, need.Subresource, _ = strings.Cut(rule.Resources[0], "/"); rule.ResourceNames != nil {
				need.Name = rule.ResourceNames[0]
			}
			if need.Name == authenticationConfigMap {
				continue // a server works without this right, which earlier versions did not install
			}
			for _, need.Verb = range rule.Verbs {
				review := &authorization.SelfSubjectAccessReview{Spec: authorization.SelfSubjectAccessReviewSpec{ResourceAttributes: &need}}
				if review, err = client.SelfSubjectAccessReviews().Create(ctx, review, meta.CreateOptions{}); err != nil {
					return nil, err
				} else if !review.Status.Allowed {
					lacking = append(lacking, need.Verb+" "+rule.Resources[0])
				}
			}
		}
	}
	slices.Sort(lacking)
	return slices.Compact(lacking), nil
}

// Enrol uses this connection's rights to give a server its own, and returns a
// kubeconfig for them. Its token is a Secret's, which does not expire.
func (c *Cluster) Enrol(ctx context.Context, rights Rights) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenWait)
	defer cancel()
	if err := c.grantRights(ctx, rights); err != nil {
		return nil, fmt.Errorf("cannot set up the server's RBAC: %w; --kubeconfig must be an administrator's", err)
	}
	token, err := c.accountToken(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot get a token for ServiceAccount kube-system/%s: %w", account, err)
	}
	return kubeconfig.Config{Server: c.URL(), ServerName: c.config.ServerName, CAs: c.caFile, Token: token}.Encode()
}

func (c *Cluster) grantRights(ctx context.Context, rights Rights) error {
	client, err := rbacv1.NewForConfig(c.config)
	if err != nil {
		return err
	}
	name := meta.ObjectMeta{Name: account}
	subjects := []rbac.Subject{{Kind: rbac.ServiceAccountKind, Namespace: meta.NamespaceSystem, Name: account}}
	// Updating an RBAC object that is not there creates it.
	for namespace, rules := range rules(rights) {
		if namespace == "" {
			if _, err = client.ClusterRoles().Update(ctx, &rbac.ClusterRole{ObjectMeta: name, Rules: rules}, meta.UpdateOptions{}); err == nil {
				binding := &rbac.ClusterRoleBinding{ObjectMeta: name, Subjects: subjects, RoleRef: rbac.RoleRef{Kind: "ClusterRole", Name: account}}
				_, err = client.ClusterRoleBindings().Update(ctx, binding, meta.UpdateOptions{})
			}
		} else if _, err = client.Roles(namespace).Update(ctx, &rbac.Role{ObjectMeta: name, Rules: rules}, meta.UpdateOptions{}); err == nil {
			binding := &rbac.RoleBinding{ObjectMeta: name, Subjects: subjects, RoleRef: rbac.RoleRef{Kind: "Role", Name: account}}
			_, err = client.RoleBindings(namespace).Update(ctx, binding, meta.UpdateOptions{})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) accountToken(ctx context.Context) (string, error) {
	name, secrets := meta.ObjectMeta{Name: account}, c.core.Secrets(meta.NamespaceSystem)
	_, err := c.core.ServiceAccounts(meta.NamespaceSystem).Create(ctx, &core.ServiceAccount{ObjectMeta: name}, meta.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		name.Annotations = map[string]string{core.ServiceAccountNameKey: account}
		_, err = secrets.Create(ctx, &core.Secret{ObjectMeta: name, Type: core.SecretTypeServiceAccountToken}, meta.CreateOptions{})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", err
	}
	for ok := true; ok; ok = pause(ctx, 100*time.Millisecond) {
		if secret, err := secrets.Get(ctx, account, meta.GetOptions{}); err == nil && len(secret.Data[core.ServiceAccountTokenKey]) > 0 {
			return string(secret.Data[core.ServiceAccountTokenKey]), nil
		}
	}
	return "", fmt.Errorf("none came within %s; check that kube-controller-manager runs", tokenWait)
}
