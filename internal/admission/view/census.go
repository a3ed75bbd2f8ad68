package view

import (
	"slices"
	"strings"
	"time"
	"unique"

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
	// Unhealthy has the members whose agents report a problem or whose boot is not accepted, in order.
	Unhealthy []UnhealthyMember
}

// UnhealthyMember is a member, and the first of its problems.
type UnhealthyMember struct {
	Name, Reason string
	// IsBoot is set if the problem is the server's verdict on the member's boot, and not a report of its agent.
	IsBoot bool
}

// renewalDeadline says when a member's certificate of one profile is overdue, and when it expires. The copy has several
// for each member, so the fields are compact: the times are in Unix milliseconds.
type renewalDeadline struct {
	profile          unique.Handle[string]
	overdue, expires int64
}

func renewalDeadlinesOf(m *records.Member) []renewalDeadline {
	if !m.HasValidKey() {
		return nil
	}

	latest := m.LatestCertificates()
	deadlines := make([]renewalDeadline, len(latest))
	for i, cert := range latest {
		deadlines[i] = renewalDeadline{
			profile: unique.Make(cert.Profile),
			overdue: cert.Public().OverdueAt().UnixMilli(),
			expires: cert.NotAfter.UnixMilli(),
		}
	}
	return deadlines
}

// lateness reports whether one of the member's certificates is overdue, and whether one has expired. It counts only
// the profiles that the member's grant has now.
func (m member) lateness(profiles []string, now time.Time) (overdue, expired bool) {
	for _, deadline := range m.renewals {
		if slices.Contains(profiles, deadline.profile.Value()) {
			overdue = overdue || now.UnixMilli() > deadline.overdue
			expired = expired || now.UnixMilli() > deadline.expires
		}
	}
	return overdue, expired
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
		if reason := m.standing.BootProblem(a.terms[m.standing.Grant]); reason != "" {
			census.Unhealthy = append(census.Unhealthy, UnhealthyMember{Name: name, Reason: reason, IsBoot: true})
		} else if problems := m.health.Problems; len(problems) > 0 {
			census.Unhealthy = append(census.Unhealthy, UnhealthyMember{Name: name, Reason: problems[0].Reason})
		}

		overdue, expired := m.lateness(a.terms[m.standing.Grant].Profiles, now)
		if overdue {
			census.Overdue = append(census.Overdue, name)
		}
		if expired {
			census.Expired++
		}
	}
	slices.Sort(census.Overdue)
	slices.SortFunc(census.Unhealthy, func(a, b UnhealthyMember) int { return strings.Compare(a.Name, b.Name) })
	return census, complete
}
