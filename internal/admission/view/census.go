package view

import (
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
)

// Census counts the members.
type Census struct {
	ByState map[api.State]int
	// Candidates counts the keys that wait to take a member's place.
	Candidates int
	// Overdue names the members that have not renewed a certificate in time.
	Overdue []string
	// Expired counts those of the overdue members whose certificate has expired.
	Expired int
	// Unhealthy has the members whose agents report a problem, in order.
	Unhealthy []UnhealthyMember
}

// UnhealthyMember is a member, and the first of its problems.
type UnhealthyMember struct {
	Name, Reason string
}

// renewalDeadline says when the certificate that a member must renew first is overdue, and when it expires. It is zero
// for a member that has nothing to renew.
type renewalDeadline struct {
	overdue, expires time.Time
}

func renewalDeadlineOf(m *records.Member) renewalDeadline {
	var first renewalDeadline
	if !m.HasValidKey() {
		return first
	}

	for _, cert := range m.LatestCertificates() {
		if slices.Contains(m.Dropped, cert.Profile) {
			continue // The profile is no longer in the member's plan.
		}
		if overdue := cert.Public().OverdueAt(); first.overdue.IsZero() || overdue.Before(first.overdue) {
			first = renewalDeadline{overdue: overdue, expires: cert.NotAfter}
		}
	}
	return first
}

// Census counts the members in the copy. complete is false while the copy is still being loaded.
func (a *Access) Census() (census Census, complete bool) {
	complete = isClosed(a.loaded)
	census.ByState = map[api.State]int{}
	now := a.config.Now()

	a.mu.RLock()
	defer a.mu.RUnlock()
	for name, m := range a.members {
		census.ByState[m.standing.State]++
		census.Candidates += len(m.standing.Candidates)
		if problems := m.health.Problems; len(problems) > 0 {
			census.Unhealthy = append(census.Unhealthy, UnhealthyMember{Name: name, Reason: problems[0].Reason})
		}
		if m.renewal.overdue.IsZero() || !now.After(m.renewal.overdue) {
			continue
		}

		census.Overdue = append(census.Overdue, name)
		if now.After(m.renewal.expires) {
			census.Expired++
		}
	}
	slices.Sort(census.Overdue)
	slices.SortFunc(census.Unhealthy, func(a, b UnhealthyMember) int { return strings.Compare(a.Name, b.Name) })
	return census, complete
}
