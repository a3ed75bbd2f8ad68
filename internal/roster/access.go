package roster

import (
	"context"
	"slices"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/ledger"
)

// Access says what may pass over links. It answers from a copy in memory, which
// follows the store, so that links keep carrying traffic while the store is away.
type Access struct {
	roster *Roster
	// current is closed once the copy is whole.
	current chan struct{}

	// gate, if set, is kept current too, so that each record is decoded once.
	gate *Gate

	mu        sync.RWMutex
	standings map[string]Standing // by name
	services  map[string][]string // by grant
	renewing  map[api.KeyID]bool  // the keys of members that have synced
}

// NewAccess returns an access that asks the store until [Access.Follow] has read it.
func (r *Roster) NewAccess() *Access {
	return &Access{roster: r, current: make(chan struct{}), standings: map[string]Standing{}, services: map[string][]string{}, renewing: map[api.KeyID]bool{}}
}

// Follow keeps the copy current until ctx ends, and reports each standing and
// each grant that has changed in it.
func (a *Access) Follow(ctx context.Context, standingChanged func(Standing), grantChanged func(name string)) {
	grantsRead := make(chan struct{})
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() {
		grants.Follow(ctx, a.roster.Ledger, ledger.Follower[grantRecord]{
			Current: sync.OnceFunc(func() { close(grantsRead) }),
			Changed: func(name string, g *grantRecord) {
				a.setGrant(name, g)
				grantChanged(name)
			},
		})
	})
	select {
	case <-grantsRead:
	case <-ctx.Done():
	}
	members.Follow(ctx, a.roster.Ledger, ledger.Follower[member]{
		Current: sync.OnceFunc(func() { close(a.current) }),
		Changed: func(name string, m *member) {
			if a.gate != nil {
				a.gate.update(name, m)
			}
			if now, changed := a.setMember(name, m); changed {
				standingChanged(now)
			}
		},
	})
}

func (a *Access) setGrant(name string, g *grantRecord) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if g == nil {
		delete(a.services, name)
	} else {
		a.services[name] = servicesOf(g.Grant.Spec)
	}
}

func (a *Access) setMember(name string, m *member) (now Standing, changed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	old := a.standings[name]
	if delete(a.renewing, old.Key); m == nil {
		delete(a.standings, name)
		return Standing{Name: name}, true
	}
	if now = m.standing(); now.isLetIn(m.Key) && !m.SyncedAt.IsZero() {
		a.renewing[m.Key] = true
	}
	now.overdue, now.expires = m.deadlines()
	a.standings[name] = now
	return now, !now.equal(old)
}

// Renews reports whether the key is that of a member which is past its join. It
// may lag behind the store, so it can order callers, and admit none.
func (a *Access) Renews(key api.KeyID) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.renewing[key]
}

func (a *Access) copyOf(name string) (Standing, []string) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	s := a.standings[name]
	return s, a.services[s.Grant]
}

// Lookup returns a member's standing, which is blank if there is none, and its grant's services.
func (a *Access) Lookup(ctx context.Context, name string) (s Standing, services []string, err error) {
	if isClosed(a.current) {
		s, services = a.copyOf(name)
	} else {
		err = a.roster.Ledger.View(ctx, func(tx *ledger.Tx) error {
			s = StandingIn(tx, name)
			if g := grants.Get(tx, s.Grant); g != nil {
				services = servicesOf(g.Grant.Spec)
			}
			return nil
		})
	}
	if s.State == stateForgotten {
		return Standing{}, nil, err
	}
	return s, services, err
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// MayReach returns a refusal unless the key, which is of the named member, may reach the service.
func (a *Access) MayReach(ctx context.Context, name string, key api.KeyID, service string) error {
	if s, services := a.copyOf(name); s.isLetIn(key) && slices.Contains(services, service) {
		return nil
	}
	// The store has the reason, and may be ahead of the copy.
	return a.roster.Ledger.View(ctx, func(tx *ledger.Tx) error {
		m, err := knownMember(tx, key)
		if err != nil {
			return err
		} else if !m.standing().isLetIn(key) {
			return pendingError(m, key)
		}
		g, err := a.roster.grant(tx, m.Grant)
		if err == nil && !slices.Contains(servicesOf(g.Spec), service) {
			err = api.Errorf(api.CodeForbidden, "service %.70q is not in the services of grant %s", service, g.Name)
		}
		return err
	})
}

// isLetIn reports whether the key may reach services. A false alarm takes no
// node down, so a locked member's machines keep their way in.
func (s Standing) isLetIn(key api.KeyID) bool {
	return (s.State == api.StateActive || s.State == api.StateLocked) && (key == s.Key || slices.Contains(s.copies, key))
}

func servicesOf(spec api.GrantSpec) []string {
	if spec.Secrets.VaultLogin {
		return append(slices.Clone(spec.Services), api.ServiceVault)
	}
	return spec.Services
}
