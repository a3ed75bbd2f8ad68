package optional

import (
	"context"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/integration/hub"
	"github.com/muster-k8s/muster/internal/server/jobs"
	"github.com/muster-k8s/muster/internal/server/part"
)

// Hub is the part that keeps a namespace and rights in the cluster for each member of role cluster.
type Hub struct {
	part.Base
	Hub        *hub.Hub
	Roster     *roster.Roster
	Reconciler *jobs.Reconciler
}

// Lead keeps the hub's objects up to date. The rights have a pass of their own, so that a revocation never waits for
// the other objects.
func (h *Hub) Lead(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { h.Reconciler.Run(ctx, "the hub's RBAC", h.Hub.Bindings(h.Roster)) })
	running.Go(func() { h.Reconciler.Run(ctx, "the hub's list of clusters", h.Hub.Clusters(h.Roster)) })
}

// AfterRevoke removes a revoked cluster's rights at once, so that the administrator learns whether that worked.
func (h *Hub) AfterRevoke(ctx context.Context, revocation *part.Revocation) {
	if revocation.Role != api.RoleCluster {
		return
	}
	if err := h.Hub.Unbind(ctx, revocation.Name); err != nil {
		revocation.Warn("the cluster still has its rights on the hub: %v", err)
		return
	}
	revocation.RightsRemoved = true
}
