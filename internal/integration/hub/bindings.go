package hub

import (
	"cmp"
	"context"
	"slices"

	coordination "k8s.io/api/coordination/v1"
	rbac "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
)

// Bind creates a spoke's namespace, RoleBindings and Lease. It can be repeated. It implements [roster.Hub].
func (h *Hub) Bind(ctx context.Context, spoke roster.Spoke) error {
	err := ignore(apierrors.IsAlreadyExists, h.bind(ctx, spoke))
	return explain("set up namespace "+spoke.Name+" on the hub", err)
}

func (h *Hub) bind(ctx context.Context, spoke roster.Spoke) error {
	if err := h.ensureNamespace(ctx, spoke); err != nil {
		return err
	}
	for _, binding := range h.bindingsFor(spoke) {
		if err := h.ensureBinding(ctx, &binding); err != nil {
			return err
		}
	}

	// The server creates the Lease, so that the agent needs only the right to patch this one object.
	lease := &coordination.Lease{ObjectMeta: h.ownMetadata(api.ClusterLease)}
	_, err := h.client.Leases(spoke.Name).Create(ctx, lease, meta.CreateOptions{})
	return err
}

// Unbind deletes a spoke's RoleBindings now. Unlike the background pass, it tells its caller if that fails.
func (h *Hub) Unbind(ctx context.Context, name string) error {
	action := "remove the RoleBindings in namespace " + name
	client := h.client.RoleBindings(name)

	bindings, err := client.List(ctx, meta.ListOptions{LabelSelector: h.ownSelector()})
	if err != nil {
		return explain(action, err)
	}
	for _, binding := range bindings.Items {
		if err := client.Delete(ctx, binding.Name, meta.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return explain(action, err)
		}
	}
	return nil
}

// bindingsFor returns the RoleBindings that a spoke should have, or nil if it should have no rights.
func (h *Hub) bindingsFor(spoke roster.Spoke) []rbac.RoleBinding {
	if spoke.Binding == (records.Binding{}) {
		return nil
	}

	// The main binding has the name of the default role, whichever role it refers to.
	main := h.newBinding(spoke, api.DefaultClusterRole, spoke.Binding.Role)
	if spoke.Binding.Role == api.DefaultClusterRole {
		return []rbac.RoleBinding{main}
	}
	// A role that the user wrote may not allow the agent to renew its Lease.
	return []rbac.RoleBinding{h.newBinding(spoke, api.LeaseRole, api.LeaseRole), main}
}

func (h *Hub) newBinding(spoke roster.Spoke, name, clusterRole string) rbac.RoleBinding {
	binding := rbac.RoleBinding{
		ObjectMeta: h.ownMetadata(name),
		Subjects:   []rbac.Subject{{APIGroup: rbac.GroupName, Kind: rbac.UserKind, Name: spoke.Binding.User}},
		RoleRef:    rbac.RoleRef{APIGroup: rbac.GroupName, Kind: "ClusterRole", Name: clusterRole},
	}
	binding.Namespace = spoke.Name
	return binding
}

func (h *Hub) ensureBinding(ctx context.Context, binding *rbac.RoleBinding) error {
	if err := h.ensureRole(ctx, binding.RoleRef.Name); err != nil {
		return err
	}

	// The API server creates a RoleBinding that is updated and does not exist.
	client := h.client.RoleBindings(binding.Namespace)
	if _, err := client.Update(ctx, binding, meta.UpdateOptions{}); !apierrors.IsInvalid(err) {
		return err
	}

	// The existing binding refers to another role. A binding's role cannot change, so the binding is replaced.
	if err := client.Delete(ctx, binding.Name, meta.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	_, err := client.Update(ctx, binding, meta.UpdateOptions{})
	return err
}

// reconcileBindings first deletes every binding that no current spoke should have, and then creates what is missing. A
// failure for one spoke does not stop the work for the others.
func (h *Hub) reconcileBindings(ctx context.Context, members Roster) error {
	// The bindings are listed before the roster is read. In the other order, the binding of a spoke that has just
	// joined would look like a leftover.
	own := meta.ListOptions{LabelSelector: h.ownSelector()}
	existing, err := h.client.RoleBindings(meta.NamespaceAll).List(ctx, own)
	if err != nil {
		return err
	}
	spokes, err := members.Spokes(ctx)
	if err != nil {
		return err
	}

	wanted := map[string][]rbac.RoleBinding{}
	for _, spoke := range spokes {
		wanted[spoke.Name] = h.bindingsFor(spoke)
	}
	correct, firstErr := h.deleteUnwanted(ctx, existing.Items, wanted)

	leases, err := h.listLeases(ctx)
	if err != nil {
		return err
	}
	for _, spoke := range spokes {
		_, hasLease := leases[spoke.Name]
		isComplete := hasLease && correct[spoke.Name] >= len(wanted[spoke.Name])
		if len(wanted[spoke.Name]) > 0 && !isComplete {
			firstErr = cmp.Or(firstErr, h.Bind(ctx, spoke))
		}
	}
	return firstErr
}

// deleteUnwanted deletes each existing binding that is not among the wanted bindings of its namespace. It returns the
// number of correct bindings in each namespace, even if a deletion fails.
func (h *Hub) deleteUnwanted(
	ctx context.Context, existing []rbac.RoleBinding, wanted map[string][]rbac.RoleBinding,
) (correct map[string]int, firstErr error) {
	correct = map[string]int{}
	for _, binding := range existing {
		isSame := func(other rbac.RoleBinding) bool { return sameBinding(&binding, &other) }
		if slices.ContainsFunc(wanted[binding.Namespace], isSame) {
			correct[binding.Namespace]++
			continue
		}

		// A join may have rewritten the binding since it was listed, and the binding must then stay.
		ifUnchanged := meta.NewRVDeletionPrecondition(binding.ResourceVersion)
		err := h.client.RoleBindings(binding.Namespace).Delete(ctx, binding.Name, *ifUnchanged)
		firstErr = cmp.Or(firstErr, ignore(apierrors.IsNotFound, err))
	}
	return correct, firstErr
}

func sameBinding(a, b *rbac.RoleBinding) bool {
	return a.Name == b.Name && a.RoleRef == b.RoleRef && slices.Equal(a.Subjects, b.Subjects)
}

// listLeases returns the agents' Leases, by namespace.
func (h *Hub) listLeases(ctx context.Context) (map[string]coordination.LeaseSpec, error) {
	ofAgents := meta.ListOptions{FieldSelector: "metadata.name=" + api.ClusterLease}
	listed, err := h.client.Leases(meta.NamespaceAll).List(ctx, ofAgents)
	if err != nil {
		return nil, err
	}

	leases := map[string]coordination.LeaseSpec{}
	for _, lease := range listed.Items {
		leases[lease.Namespace] = lease.Spec
	}
	return leases, nil
}
