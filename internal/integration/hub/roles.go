package hub

import (
	"context"

	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
)

// builtInRules returns the rules of a ClusterRole that comes with muster, or nil for any other name.
func builtInRules(role string) []rbac.PolicyRule {
	switch role {
	case api.DefaultClusterRole:
		return []rbac.PolicyRule{
			allow(core.GroupName, "namespaces", "get"),
			allow(core.GroupName, "configmaps", "get", "list", "watch"),
			allow(core.GroupName, "events", "create", "patch"),
			allow(coordination.GroupName, "leases", "get", "list", "watch", "create", "update", "patch"),
		}
	case api.LeaseRole:
		renewLease := allow(coordination.GroupName, "leases", "get", "patch")
		renewLease.ResourceNames = []string{api.ClusterLease}
		return []rbac.PolicyRule{renewLease}
	}
	return nil
}

func allow(group, resource string, verbs ...string) rbac.PolicyRule {
	return rbac.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// ensureRole makes sure that a ClusterRole exists. It creates a built-in role that is missing. It never changes an
// existing role, because an administrator may have edited that role.
func (h *Hub) ensureRole(ctx context.Context, name string) error {
	if _, err := h.client.ClusterRoles().Get(ctx, name, meta.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}

	rules := builtInRules(name)
	if rules == nil {
		return missingRoleError(name)
	}
	role := &rbac.ClusterRole{ObjectMeta: meta.ObjectMeta{Name: name}, Rules: rules}
	_, err := h.client.ClusterRoles().Create(ctx, role, meta.CreateOptions{})
	return ignore(apierrors.IsAlreadyExists, err)
}

// CheckRole returns the reason why a ClusterRole cannot be bound, or nil. It implements [roster.Hub].
//
// An installed server may read exactly the roles that it may bind, so reading the role also checks that right.
func (h *Hub) CheckRole(ctx context.Context, name string) error {
	_, err := h.client.ClusterRoles().Get(ctx, name, meta.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return explain("use ClusterRole "+name, err)
	}
	if builtInRules(name) == nil {
		return missingRoleError(name)
	}
	return nil // A built-in role is created when it is first bound.
}

func missingRoleError(name string) error {
	return api.Errorf(api.CodeUnavailable, "the hub has no ClusterRole %s", name).
		WithHint("create it, or correct the grant's cluster.clusterRole")
}
