package view

import (
	"maps"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
)

// GrantCensus counts the members of one grant.
type GrantCensus struct {
	ByState map[api.State]int
	// Candidates, Overdue, Expired and Unhealthy count the same members as the fields of [Census].
	Candidates, Overdue, Expired, Unhealthy int

	// LinksExpected counts the active members whose agent ran as a service at its latest sync. Such an agent keeps a
	// link to each server. A member stays in this count however long its machine is switched off.
	LinksExpected int
	// Linked counts those of the expected members that have a link, and OverdueLinked those that are also overdue.
	Linked, OverdueLinked int
	// UnhealthyOffline counts those of the expected members that have no link, and whose last report had a problem.
	UnhealthyOffline int
}

// CensusByGrant counts the members of each stored grant, including the grants that have none. linked has the keys that
// hold a link to this server. complete is false while the copy is still being loaded.
func (a *Access) CensusByGrant(linked map[api.KeyID]bool) (byGrant map[string]*GrantCensus, complete bool) {
	complete = isClosed(a.loaded)
	now := a.config.Now()

	a.mu.RLock()
	defer a.mu.RUnlock()

	byGrant = make(map[string]*GrantCensus, len(a.terms))
	for name := range a.terms {
		byGrant[name] = &GrantCensus{ByState: map[api.State]int{}}
	}
	for _, m := range a.members {
		census := byGrant[m.standing.Grant]
		if census == nil {
			continue // A revoked member can outlast its grant.
		}
		census.add(m, a.terms[m.standing.Grant], now, linked[m.standing.Key])
	}
	return byGrant, complete
}

func (c *GrantCensus) add(m member, terms authz.Terms, now time.Time, linked bool) {
	overdue, expired := m.lateness(terms.Profiles, now)
	reportsProblem := len(m.health.Problems) > 0

	c.ByState[m.standing.State]++
	c.Candidates += len(m.standing.Candidates)
	if overdue {
		c.Overdue++
	}
	if expired {
		c.Expired++
	}
	if reportsProblem || m.standing.HasBootProblem(terms) {
		c.Unhealthy++
	}

	if !m.shouldHaveLink() {
		return
	}
	c.LinksExpected++
	if linked {
		c.Linked++
	}
	if linked && overdue {
		c.OverdueLinked++
	}
	if !linked && reportsProblem {
		c.UnhealthyOffline++
	}
}

func (m member) shouldHaveLink() bool {
	absence, _ := m.standing.Absence()
	return m.standing.State == api.StateActive && absence.RunsAsService
}

// HasGrant reports whether the copy has a grant of that name.
func (a *Access) HasGrant(name string) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()

	_, found := a.terms[name]
	return found
}

// GrantNames returns the names of the grants in the copy, in no particular order.
func (a *Access) GrantNames() []string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Collect(maps.Keys(a.terms))
}
