package hub

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/muster-k8s/muster/internal/admission/roster"
)

// Roster is what the background passes need to know about members.
type Roster interface {
	// Spokes returns every member of role cluster.
	Spokes(context.Context) ([]roster.Spoke, error)
	// ExpectsSpokes reports whether there is a member or a grant of role cluster.
	ExpectsSpokes(context.Context) (bool, error)
}

// Bindings returns a function that makes one pass over the spokes' namespaces, RoleBindings and Leases, and makes them
// match the roster. The function must not be called concurrently.
func (h *Hub) Bindings(members Roster) func(context.Context) error {
	return (&pass{members: members, reconcile: h.reconcileBindings}).run
}

// Clusters is like [Hub.Bindings], but for the MemberClusters. It is a separate pass so that a revocation never waits
// for updates of status.
func (h *Hub) Clusters(members Roster) func(context.Context) error {
	return (&pass{members: members, reconcile: h.reconcileClusters}).run
}

// pass runs a reconcile function only when there may be work for it. Most servers have no spokes, and no rights on the
// hub's objects. Such a server tries once, to remove any leftovers, and then makes no calls until a spoke is expected.
type pass struct {
	members   Roster
	reconcile func(context.Context, Roster) error
	// idle is true if the last run succeeded while no spoke was expected.
	idle bool
}

func (p *pass) run(ctx context.Context) error {
	expected, err := p.members.ExpectsSpokes(ctx)
	if err != nil {
		return err
	}
	if p.idle && !expected {
		return nil
	}

	err = p.reconcile(ctx, p.members)
	if !expected {
		err = ignore(apierrors.IsForbidden, err)
	}
	p.idle = err == nil && !expected
	return explain("update the hub's objects", err)
}
