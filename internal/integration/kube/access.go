package kube

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authentication "k8s.io/api/authentication/v1"
	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
)

const (
	// accountName is the name of the server's ServiceAccount, and of its roles and bindings. Earlier versions of
	// muster also made a Secret of this name, with a token that never expires.
	accountName = "muster-server"

	enrolTimeout = 30 * time.Second
)

// Access installs and checks the rights that a muster server needs in the cluster.
type Access struct {
	connection *Connection
}

// MissingRights returns the rights that a server needs and that the connection does not have. Each has the form
// "VERB RESOURCE", and the list is sorted.
func (a *Access) MissingRights(ctx context.Context, rights Rights) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	var lacking []string
	for namespace, rules := range rights.rulesByNamespace() {
		for _, rule := range rules {
			if slices.Contains(rule.ResourceNames, authenticationConfigMap) {
				continue // A server works without this right, and earlier versions did not install it.
			}
			if rule.Resources[0] == tokenResource {
				continue // Only a server with a [Renewer] needs this right, and the renewer reports its absence.
			}
			for _, verb := range rule.Verbs {
				allowed, err := a.isAllowed(ctx, namespace, rule, verb)
				if err != nil {
					return nil, err
				}
				if !allowed {
					lacking = append(lacking, verb+" "+rule.Resources[0])
				}
			}
		}
	}
	slices.Sort(lacking)
	return slices.Compact(lacking), nil
}

// isAllowed asks the API server about one verb of a rule. If the rule names objects, it asks only about the first.
func (a *Access) isAllowed(ctx context.Context, namespace string, rule rbac.PolicyRule, verb string) (bool, error) {
	resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
	action := &authorization.ResourceAttributes{
		Namespace:   namespace,
		Verb:        verb,
		Group:       rule.APIGroups[0],
		Resource:    resource,
		Subresource: subresource,
	}
	if len(rule.ResourceNames) > 0 {
		action.Name = rule.ResourceNames[0]
	}

	review := &authorization.SelfSubjectAccessReview{
		Spec: authorization.SelfSubjectAccessReviewSpec{ResourceAttributes: action},
	}
	review, err := a.connection.client.SelfSubjectAccessReviews().Create(ctx, review, meta.CreateOptions{})
	if err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}

// CreateServerAccount creates a ServiceAccount that has a server's rights, and returns a kubeconfig for that account.
// The connection must have an administrator's credentials. The token in the kubeconfig is short-lived, and a [Renewer]
// replaces it. The kubeconfig names the administrator's kubeconfig, with which the renewer can recover.
func (a *Access) CreateServerAccount(ctx context.Context, rights Rights) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, enrolTimeout)
	defer cancel()

	if err := a.SetServerRights(ctx, rights); err != nil {
		return nil, err
	}
	accounts := a.connection.client.ServiceAccounts(meta.NamespaceSystem)
	account := &core.ServiceAccount{ObjectMeta: meta.ObjectMeta{Name: accountName}}
	if _, err := accounts.Create(ctx, account, meta.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("cannot create ServiceAccount kube-system/%s: %w", accountName, err)
	}

	token, err := requestToken(ctx, a.connection.client)
	if err != nil {
		return nil, err
	}
	return a.serverKubeconfig(token.value)
}

// ReusableKubeconfig reports whether the kubeconfig at path has a token that works, and otherwise has the settings that
// [Access.CreateServerAccount] would give it.
func (a *Access) ReusableKubeconfig(ctx context.Context, path string) bool {
	existing, err := loadConnection(path)
	if err != nil || existing.token == nil {
		return false
	}
	token := *existing.token.value.Load()
	has, hasErr := existing.kubeconfigWith(token, existing.recoveryPath)
	wanted, wantedErr := a.serverKubeconfig(token)
	if hasErr != nil || wantedErr != nil || !bytes.Equal(has, wanted) {
		return false
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = existing.client.SelfSubjectReviews().Create(ctx, &authentication.SelfSubjectReview{}, meta.CreateOptions{})
	return err == nil
}

func (a *Access) serverKubeconfig(token string) ([]byte, error) {
	adminPath, err := filepath.Abs(a.connection.path)
	if err != nil {
		return nil, err
	}
	return a.connection.kubeconfigWith(token, adminPath)
}

// kubeconfigWith returns a kubeconfig for this connection's cluster, whose token is to be renewed.
func (c *Connection) kubeconfigWith(token, recoveryPath string) ([]byte, error) {
	return kubeconfig.Config{
		Server:     c.URL(),
		ServerName: c.config.ServerName,
		ProxyURL:   c.proxyURL,
		CAs:        c.CAFile(),
		Token:      token,
		Renewal:    &kubeconfig.Renewal{RecoveryKubeconfig: recoveryPath},
	}.Encode()
}

// SetServerRights replaces the rights of the server's account. The connection must be an administrator's.
func (a *Access) SetServerRights(ctx context.Context, rights Rights) error {
	ctx, cancel := context.WithTimeout(ctx, enrolTimeout)
	defer cancel()

	for namespace, rules := range rights.rulesByNamespace() {
		if err := a.grant(ctx, namespace, rules); err != nil {
			return fmt.Errorf("cannot set up the server's RBAC: %w; --kubeconfig must be an administrator's", err)
		}
	}
	return nil
}

// InstalledRights returns the rights that the server's account has, or nil if the account was never set up. The
// connection must be an administrator's.
func (a *Access) InstalledRights(ctx context.Context) (*Rights, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const failure = "cannot read the server's RBAC: %w; --kubeconfig must be an administrator's"

	client := a.connection.client
	clusterRole, err := client.ClusterRoles().Get(ctx, accountName, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf(failure, err)
	}

	rules := clusterRole.Rules
	role, err := client.Roles(meta.NamespaceSystem).Get(ctx, accountName, meta.GetOptions{})
	switch {
	case err == nil:
		rules = append(rules, role.Rules...)
	case !apierrors.IsNotFound(err):
		return nil, fmt.Errorf(failure, err)
	}
	return new(rightsIn(rules)), nil
}

// grant gives the account the rules in one namespace, or in the whole cluster, in place of the rules that it had there.
// It needs only updates, because the API server creates an RBAC object that is updated and does not exist.
func (a *Access) grant(ctx context.Context, namespace string, rules []rbac.PolicyRule) error {
	client := a.connection.client
	named := meta.ObjectMeta{Name: accountName}
	subjects := []rbac.Subject{{Kind: rbac.ServiceAccountKind, Namespace: meta.NamespaceSystem, Name: accountName}}

	if namespace == meta.NamespaceAll {
		role := &rbac.ClusterRole{ObjectMeta: named, Rules: rules}
		if _, err := client.ClusterRoles().Update(ctx, role, meta.UpdateOptions{}); err != nil {
			return err
		}
		roleRef := rbac.RoleRef{Kind: "ClusterRole", Name: accountName}
		binding := &rbac.ClusterRoleBinding{ObjectMeta: named, Subjects: subjects, RoleRef: roleRef}
		_, err := client.ClusterRoleBindings().Update(ctx, binding, meta.UpdateOptions{})
		return err
	}

	role := &rbac.Role{ObjectMeta: named, Rules: rules}
	if _, err := client.Roles(namespace).Update(ctx, role, meta.UpdateOptions{}); err != nil {
		return err
	}
	roleRef := rbac.RoleRef{Kind: "Role", Name: accountName}
	binding := &rbac.RoleBinding{ObjectMeta: named, Subjects: subjects, RoleRef: roleRef}
	_, err := client.RoleBindings(namespace).Update(ctx, binding, meta.UpdateOptions{})
	return err
}

// HasPermanentToken reports whether the account has the Secret in which earlier versions of muster kept a token that
// never expires. The connection must be an administrator's.
func (a *Access) HasPermanentToken(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	secret, err := a.connection.client.Secrets(meta.NamespaceSystem).Get(ctx, accountName, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && secret.Type == core.SecretTypeServiceAccountToken, err
}

// DeletePermanentToken deletes that Secret, which makes its token invalid.
func (a *Access) DeletePermanentToken(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	err := a.connection.client.Secrets(meta.NamespaceSystem).Delete(ctx, accountName, meta.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
