package hub

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/muster-k8s/muster/internal/admission/roster"
)

// Bindings returns a pass that brings the spokes' rights in step with the roster.
func (h *Hub) Bindings(r *roster.Roster) func(context.Context) error {
	return pass(r, h.reconcileBindings)
}

// Clusters returns one for their objects. It is apart, so that no revocation waits for those.
func (h *Hub) Clusters(r *roster.Roster) func(context.Context) error {
	return pass(r, h.reconcileClusters)
}

// pass leaves the cluster alone once it has seen that there is nothing to do
// there, since most servers have no spoke, and no rights for any.
func pass(r *roster.Roster, reconcile func(context.Context, *roster.Roster) error) func(context.Context) error {
	idle := false
	return func(ctx context.Context) error {
		expected, err := r.ExpectsSpokes(ctx)
		if err != nil || idle && !expected {
			return err
		}
		if err = reconcile(ctx, r); !expected {
			err = ignore(apierrors.IsForbidden, err)
		}
		idle = err == nil && !expected
		return unavailable("keep the hub's objects", err)
	}
}
