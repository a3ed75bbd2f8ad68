package hub

import (
	"cmp"
	"context"
	"slices"

	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
)

// Bind implements [roster.Hub].
func (h *Hub) Bind(ctx context.Context, s roster.Spoke) error {
	err := h.ensureNamespace(ctx, s)
	for _, binding := range h.bindingsOf(s) {
		if err == nil {
			err = h.ensureBinding(ctx, &binding)
		}
	}
	if err == nil {
		_, err = h.leases.Leases(s.Name).Create(ctx, &coordination.Lease{ObjectMeta: h.named(api.ClusterLease)}, meta.CreateOptions{})
	}
	return unavailable("set up namespace "+s.Name+" on the hub", ignore(apierrors.IsAlreadyExists, err))
}

// Unbind takes a spoke's rights away now, and says so if it cannot.
func (h *Hub) Unbind(ctx context.Context, name string) error {
	listed, err := h.rbac.RoleBindings(name).List(ctx, h.own())
	for i := 0; err == nil && i < len(listed.Items); i++ {
		err = ignore(apierrors.IsNotFound, h.rbac.RoleBindings(name).Delete(ctx, listed.Items[i].Name, meta.DeleteOptions{}))
	}
	return unavailable("remove the RoleBindings in namespace "+name, err)
}

func (h *Hub) ensureNamespace(ctx context.Context, s roster.Spoke) error {
	fresh := &core.Namespace{ObjectMeta: h.named(s.Name)}
	fresh.Labels[ownerLabel] = s.Claim.Owner
	if _, err := h.core.Namespaces().Create(ctx, fresh, meta.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	found, err := h.Namespace(ctx, s.Name)
	if err == nil && !found.IsAvailableTo(s.Claim) {
		return api.Errorf(api.CodeNameTaken, "namespace %s on the hub was not made for member %[1]s", s.Name).
			WithHint("delete it; or, to give it and all in it to this cluster, run `kubectl label --overwrite namespace %s %s=%s`", s.Name, ownerLabel, s.Claim.Owner)
	}
	return err
}

func (h *Hub) bindingsOf(s roster.Spoke) (bindings []rbac.RoleBinding) {
	bind := func(name, role string) {
		binding := rbac.RoleBinding{
			ObjectMeta: h.named(name),
			Subjects:   []rbac.Subject{{APIGroup: rbac.GroupName, Kind: rbac.UserKind, Name: s.Binding.User}},
			RoleRef:    rbac.RoleRef{APIGroup: rbac.GroupName, Kind: "ClusterRole", Name: role},
		}
		binding.Namespace = s.Name
		bindings = append(bindings, binding)
	}
	if s.Binding != (records.Binding{}) {
		if s.Binding.Role != api.DefaultClusterRole {
			bind(api.LeaseRole, api.LeaseRole)
		}
		bind(api.DefaultClusterRole, s.Binding.Role)
	}
	return bindings
}

func (h *Hub) ensureBinding(ctx context.Context, want *rbac.RoleBinding) error {
	if err := h.ensureRole(ctx, want.RoleRef.Name); err != nil {
		return err
	}
	bindings := h.rbac.RoleBindings(want.Namespace)
	// This creates one that is not there.
	_, err := bindings.Update(ctx, want, meta.UpdateOptions{})
	if apierrors.IsInvalid(err) { // a binding's role cannot be changed
		if err = ignore(apierrors.IsNotFound, bindings.Delete(ctx, want.Name, meta.DeleteOptions{})); err == nil {
			_, err = bindings.Update(ctx, want, meta.UpdateOptions{})
		}
	}
	return err
}

func sameBinding(a, b rbac.RoleBinding) bool {
	return a.Name == b.Name && a.RoleRef == b.RoleRef && slices.Equal(a.Subjects, b.Subjects)
}

// reconcileBindings takes away each binding that is not a present member's,
// before it does anything else, and then mends what is missing.
func (h *Hub) reconcileBindings(ctx context.Context, r *roster.Roster) (failed error) {
	// The roster is read last, so it knows whom each listed binding was made for.
	listed, err := h.rbac.RoleBindings(meta.NamespaceAll).List(ctx, h.own())
	if err != nil {
		return err
	}
	all, err := r.Spokes(ctx)
	if err != nil {
		return err
	}
	wanted, held := map[string][]rbac.RoleBinding{}, map[string]int{}
	for _, s := range all {
		wanted[s.Name] = h.bindingsOf(s)
	}
	for _, binding := range listed.Items {
		if slices.ContainsFunc(wanted[binding.Namespace], func(want rbac.RoleBinding) bool { return sameBinding(binding, want) }) {
			held[binding.Namespace]++
			continue
		}
		unchanged := meta.NewRVDeletionPrecondition(binding.ResourceVersion)
		failed = cmp.Or(failed, ignore(apierrors.IsNotFound, h.rbac.RoleBindings(binding.Namespace).Delete(ctx, binding.Name, *unchanged)))
	}
	leases, err := h.listLeases(ctx)
	if err != nil {
		return err
	}
	for _, s := range all {
		if _, hasLease := leases[s.Name]; wanted[s.Name] != nil && (held[s.Name] < len(wanted[s.Name]) || !hasLease) {
			failed = cmp.Or(failed, h.Bind(ctx, s))
		}
	}
	return failed
}

// listLeases returns the agents' by namespace.
func (h *Hub) listLeases(ctx context.Context) (map[string]coordination.LeaseSpec, error) {
	listed, err := h.leases.Leases(meta.NamespaceAll).List(ctx, meta.ListOptions{FieldSelector: "metadata.name=" + api.ClusterLease})
	if err != nil {
		return nil, err
	}
	leases := map[string]coordination.LeaseSpec{}
	for _, lease := range listed.Items {
		leases[lease.Namespace] = lease.Spec
	}
	return leases, nil
}
