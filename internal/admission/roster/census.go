package roster

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Census counts the members.
type Census struct {
	ByState map[api.State]int
	// Overdue names those that have not renewed a certificate in time, and Expired counts those for whom it is too late.
	Overdue             []string
	Expired, Candidates int
}

// deadlines returns when the first of the member's certificates is overdue, and
// expires. One whose profile has left the plan is not expected to be renewed.
func (m *member) deadlines() (overdue, expires time.Time) {
	for _, cert := range m.latest() {
		if slices.Contains(m.Dropped, cert.Profile) || !m.counts() {
			continue
		}
		if due := cert.OverdueAt(); overdue.IsZero() || due.Before(overdue) {
			overdue, expires = due, cert.NotAfter
		}
	}
	return overdue, expires
}

// Census counts from the copy, and reports whether that is whole yet.
func (a *Access) Census() (c Census, whole bool) {
	c, whole, now := Census{ByState: map[api.State]int{}}, isClosed(a.current), a.roster.Now()
	a.mu.RLock()
	defer a.mu.RUnlock()
	for name, s := range a.standings {
		c.ByState[s.State]++
		c.Candidates += len(s.Candidates)
		if !s.overdue.IsZero() && now.After(s.overdue) {
			if c.Overdue = append(c.Overdue, name); now.After(s.expires) {
				c.Expired++
			}
		}
	}
	slices.Sort(c.Overdue)
	return c, whole
}
