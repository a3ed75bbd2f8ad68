package roster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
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
	standings map[string]*Standing // by name
	terms     map[string]terms     // by grant
	renewing  map[api.KeyID]bool   // the keys of members that have synced
	uptime    atomic.Pointer[uptime]
}

// NewAccess returns an access that asks the store until [Access.Follow] has read it.
func (r *Roster) NewAccess() *Access {
	return &Access{
		roster: r, current: make(chan struct{}),
		standings: map[string]*Standing{}, terms: map[string]terms{}, renewing: map[api.KeyID]bool{},
	}
}

// Follow keeps the copy current until ctx ends, and reports each member and each
// grant that has changed in it. onlySynced is set if the member's standing is the same.
func (a *Access) Follow(
	ctx context.Context, memberChanged func(s *Standing, onlySynced bool), grantChanged func(name string),
) {
	grantsRead, uptimeRead := make(chan struct{}), make(chan struct{})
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
	following.Go(func() {
		uptimes.Follow(ctx, a.roster.Ledger, ledger.Follower[uptime]{
			Current: sync.OnceFunc(func() { close(uptimeRead) }),
			Changed: func(_ string, u *uptime) { a.uptime.Store(u) },
		})
	})
	for _, read := range []chan struct{}{grantsRead, uptimeRead} {
		select {
		case <-read:
		case <-ctx.Done():
		}
	}
	members.Follow(ctx, a.roster.Ledger, ledger.Follower[member]{
		Current: sync.OnceFunc(func() { close(a.current) }),
		Changed: func(name string, m *member) {
			if a.gate != nil {
				a.gate.update(name, m)
			}
			memberChanged(a.setMember(name, m))
		},
	})
}

func (a *Access) setGrant(name string, g *grantRecord) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if g == nil {
		delete(a.terms, name)
	} else {
		a.terms[name] = g.terms()
	}
}

func (a *Access) setMember(name string, m *member) (now *Standing, onlySynced bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	old := cmp.Or(a.standings[name], &Standing{})
	delete(a.renewing, old.Key)
	if m == nil {
		delete(a.standings, name)
		return &Standing{Name: name}, false
	}
	if (m.State == api.StateActive || m.State == api.StateLocked) && !m.SyncedAt.IsZero() {
		a.renewing[m.Key] = true
	}
	now = m.standing()
	now.overdue, now.expires = m.deadlines()
	a.standings[name] = now
	return now, now.equal(old)
}

// Renews reports whether the key is that of a member which is past its join. It
// may lag behind the store, so it can order callers, and admit none.
func (a *Access) Renews(key api.KeyID) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.renewing[key]
}

// copyOf returns a name's standing, which is blank if there is none, and its grant's terms.
func (a *Access) copyOf(name string) (s *Standing, t termsNow, whole bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	s = cmp.Or(a.standings[name], &Standing{})
	t = termsNow{now: a.roster.Now(), uptime: a.uptime.Load, aliveEvery: a.roster.AliveEvery}
	t.terms, whole = a.terms[s.Grant]
	return s, t, whole
}

// Lookup returns a member's standing, which is blank if there is none, and its grant's services.
func (a *Access) Lookup(ctx context.Context, name string) (s *Standing, services []string, err error) {
	s, t, _ := a.copyOf(name)
	services = t.services
	if !isClosed(a.current) {
		err = a.roster.Ledger.View(ctx, func(tx *ledger.Tx) error {
			s = StandingIn(tx, name)
			if g := grants.Get(tx, s.Grant); g != nil {
				services = servicesOf(g.Grant.Spec)
			}
			return nil
		})
	}
	if s.State == stateForgotten {
		return &Standing{}, nil, err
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

// MayKeepLink returns a refusal unless the caller, which is of the named member, may keep its link.
func (a *Access) MayKeepLink(ctx context.Context, name string, c Caller) error {
	if s, t, whole := a.copyOf(name); whole && s.mayGet(benefitLink, c, t) == nil {
		return nil
	}
	_, err := a.roster.Link(ctx, c)
	return err
}

// MayCarry returns a refusal unless the caller's link may carry streams that the server opens.
func (a *Access) MayCarry(ctx context.Context, name string, c Caller) error {
	return a.mayCarry(ctx, name, c, func(*Standing, termsNow) error { return nil })
}

// MayReach returns a refusal unless the caller, which is of the named member, may reach the service.
func (a *Access) MayReach(ctx context.Context, name string, c Caller, service string) error {
	return a.mayCarry(ctx, name, c, func(s *Standing, t termsNow) error {
		if !slices.Contains(t.services, service) {
			return api.Errorf(api.CodeForbidden, "service %.70q is not in the services of grant %s", service, s.Grant)
		}
		return nil
	})
}

func (a *Access) mayCarry(ctx context.Context, name string, c Caller, also func(*Standing, termsNow) error) error {
	// After a restore, only a transaction checks the member's Node.
	s, t, whole := a.copyOf(name)
	if whole && !s.restored && s.mayGet(benefitTraffic, c, t) == nil && also(s, t) == nil {
		return nil
	}
	// The store may be ahead of the copy, and a refusal may have to be recorded there.
	return a.roster.give(ctx, benefitTraffic, c, func(_ *ledger.Tx, m *member, t termsNow) error {
		return also(m.standing(), t)
	})
}

// Lapse says whether time has taken away a member's services, or soon will.
type Lapse int

// The values of [Lapse].
const (
	NoLapse Lapse = iota
	// LapseSoon means that the member must show evidence to keep them.
	LapseSoon
	// Lapsed means that the member is past maxOffline, or that its evidence is too old.
	Lapsed
)

// CanLapse reports whether any grant limits its members' services in time.
func (a *Access) CanLapse() bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for _, t := range a.terms {
		if t.maxOffline() > 0 || t.reattest {
			return true
		}
	}
	return false
}

// LapseOf is for noticing what no change in the store announces.
func (a *Access) LapseOf(name string) Lapse {
	s, t, _ := a.copyOf(name)
	switch {
	case !s.Admitted:
		return NoLapse
	case t.tooLongOffline(s.absence), s.checkEvidence(benefitTraffic, Caller{}, t) != nil:
		return Lapsed
	case s.evidenceDue(t):
		return LapseSoon
	}
	return NoLapse
}

func servicesOf(spec api.GrantSpec) []string {
	if spec.Secrets.VaultLogin {
		return append(slices.Clone(spec.Services), api.ServiceVault)
	}
	return spec.Services
}
