// Package condition assesses members: how healthy each one is, and why it needs an administrator's attention.
//
// The server calls [Assess] for each member that it shows, and adds the concerns that packages rollout and rotation
// find. The commands and the console read the result with [Of], so they cannot disagree.
//
// No text here contains an age, so a condition changes only when something has happened. A fix contains no text that a
// member chose, other than the member's validated name, because the console shows text in backticks as a command.
package condition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// Of returns the condition that the server sent with a member. A server of an earlier release sends none. Of then
// assesses the member itself, and cannot tell whether the member holds up a rotation or a rollout.
func Of(m api.Member, now time.Time) api.Condition {
	if m.Condition != nil {
		return *m.Condition
	}
	c := Assess(&m, now, nil)
	c.Incomplete = "the server is too old to assess its members: upgrade it"
	return c
}

// Assess returns the condition of a member. holdups are the member's concerns about the rollout and about rotations.
func Assess(m *api.Member, now time.Time, holdups []api.Concern) api.Condition {
	var c api.Condition
	current := m.CurrentCertificates()
	if len(current) > 0 {
		c.ExpiresAt = firstToExpire(current).NotAfter
	}
	if m.State == api.StateRevoked {
		return c // Its certificates may work until they expire, but it must not renew them.
	}

	var expired, overdue []api.Certificate
	for _, cert := range current {
		if now.After(cert.NotAfter) {
			expired = append(expired, cert)
		} else if now.After(cert.OverdueAt()) {
			overdue = append(overdue, cert)
		}
	}
	c.Overdue = len(expired)+len(overdue) > 0
	c.Health = health(m, len(expired) > 0, c.Overdue)

	add := func(kind api.ConcernKind, reason, fix string) {
		c.Concerns = append(c.Concerns, api.Concern{Kind: kind, Reason: reason, Fix: fix})
	}
	if m.State == api.StateLocked {
		add(api.ConcernLocked, strings.TrimSuffix("it is locked: "+m.Reason, ": "), UnlockFix(m.Name))
	}
	if len(expired) > 0 {
		first := firstToExpire(expired)
		reason := fmt.Sprintf("its certificate %s expired at %s", first.Profile, display.Timestamp(first.NotAfter))
		add(api.ConcernExpired, reason, renewalFix(m))
	}
	for _, problem := range m.Problems {
		add(api.ConcernUnhealthy, cmp.Or(problem.Reason, "its agent reports a problem"), ProblemFix(problem.Check))
	}
	if len(overdue) > 0 && len(expired) == 0 {
		first := firstToExpire(overdue)
		reason := fmt.Sprintf("its certificate %s has not been renewed in time, and expires at %s",
			first.Profile, display.Timestamp(first.NotAfter))
		add(api.ConcernOverdue, reason, renewalFix(m))
	}
	c.Concerns = append(c.Concerns, holdups...)
	return c
}

func firstToExpire(certs []api.Certificate) api.Certificate {
	return slices.MinFunc(certs, func(a, b api.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}

// health returns the value of [api.Condition.Health].
func health(m *api.Member, isExpired, isOverdue bool) string {
	var failing []string
	for _, problem := range m.Problems {
		failing = append(failing, string(problem.Check))
	}
	slices.Sort(failing)

	switch {
	case m.State != api.StateActive:
		return ""
	case isExpired:
		return "expired"
	case len(failing) > 0:
		return "unhealthy:" + strings.Join(slices.Compact(failing), ",")
	case isOverdue:
		return "overdue"
	case !m.Connected:
		return "disconnected"
	case m.SyncedAt.IsZero():
		return "joining"
	}
	return "ok"
}
