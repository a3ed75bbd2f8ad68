package roster

import (
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// maxEarlierLimits bounds [grantRecord.EarlierOfflineLimits].
const maxEarlierLimits = 16

// offlineLimit is a value of maxOffline, and since when it has applied.
//
// A running agent syncs as often as the limit that it knows requires. So a
// tighter limit counts only from the time when it was set, and the earlier
// limits go on applying beside it. Otherwise tightening the limit would restart
// every member's clock.
type offlineLimit struct {
	Limit api.Duration `json:"limit"`
	Since time.Time    `json:"since"`
}

// offlineLimits returns the limits that apply, the longest first. The last one is the grant's maxOffline.
func (g *grantRecord) offlineLimits() []offlineLimit {
	if g.Grant.Spec.MaxOffline == 0 {
		return nil
	}
	limits := append([]offlineLimit{}, g.EarlierOfflineLimits...)
	return append(limits, offlineLimit{g.Grant.Spec.MaxOffline, g.OfflineLimitSet})
}

// setMaxOffline must be called before the record gets a spec with the given maxOffline.
func (g *grantRecord) setMaxOffline(next api.Duration, now time.Time) {
	limits := g.offlineLimits()
	g.OfflineLimitSet, g.EarlierOfflineLimits = now, nil
	if next == 0 {
		return
	}
	for _, earlier := range limits {
		if earlier.Limit <= next {
			g.OfflineLimitSet = earlier.Since // members have had to sync at least this often since then
			break
		}
		g.EarlierOfflineLimits = append(g.EarlierOfflineLimits, earlier)
	}
	g.EarlierOfflineLimits = g.EarlierOfflineLimits[max(len(g.EarlierOfflineLimits)-maxEarlierLimits, 0):]
}

// absence says how long a member has been offline.
type absence struct {
	lastSeen time.Time
	// stays is whether its agent runs as a service.
	stays bool
	// beforeRestore is how long it had been offline when the backup was made that
	// the store was restored from. It is empty once the member has synced again.
	beforeRestore period
}

func (m *member) absence() absence {
	a := absence{lastSeen: m.lastSeen(), stays: m.Stays}
	if !m.SyncedAt.After(m.Amnesty.Offline.To) {
		a.beforeRestore = m.Amnesty.Offline
	}
	return a
}

// tooLongOffline reports whether a member is past its grant's maxOffline.
func (t termsNow) tooLongOffline(a absence) bool {
	return t.exceedsLimit(period{a.lastSeen, t.now}, a.stays) || t.exceedsLimit(a.beforeRestore, a.stays)
}

func (t termsNow) exceedsLimit(offline period, stays bool) bool {
	if t.maxOffline() == 0 || offline.length() <= t.maxOffline() {
		return false
	}
	if !stays {
		return true
	}
	outages := t.uptime().notedAt(t.now, t.aliveEvery, false).Outages
	for _, limit := range t.offlineLimits {
		counted := period{later(offline.From, limit.Since), offline.To}
		length := counted.length()
		for _, outage := range outages {
			length -= counted.overlap(outage)
		}
		if length > time.Duration(limit.Limit) {
			return true
		}
	}
	return false
}

// suspended reports whether a member that has been active needs approval again.
func (m *member) suspended() bool {
	return m.Admitted && (m.State == api.StatePending || m.State == api.StateLocked && m.Suspended)
}

// suspend makes a member need approval again. A locked member stays locked.
func (r *Roster) suspend(tx *ledger.Tx, m *member, reason string) error {
	if m.State == api.StateLocked {
		m.Suspended, m.Reason = true, lockedReason+", and "+reason
	} else {
		m.State, m.Reason = api.StatePending, reason
	}
	return r.change(tx, m, m.object(), audit.Suspend, reason)
}

// noteContact is for each call from a machine of an admitted member. It suspends
// a member that has come back too late.
func (r *Roster) noteContact(tx *ledger.Tx, m *member, t termsNow) error {
	if m.suspended() || t.maxOffline() == 0 {
		return nil
	}
	// An earlier version did not record the calls of a locked member.
	unrecorded := m.State == api.StateLocked && m.ContactAt.IsZero()
	if !unrecorded && t.tooLongOffline(m.absence()) {
		limit := api.Duration(t.maxOffline())
		return r.suspend(tx, m, fmt.Sprintf("it was offline for longer than its grant's maxOffline, %s", limit))
	}
	// A locked member cannot sync. Its calls count instead, so that a false alarm takes no node down.
	if unrecorded || m.State == api.StateLocked && t.now.Sub(m.lastSeen()) > t.maxOffline()/4 {
		m.ContactAt = t.now
		members.Put(tx, m.Name, m)
	}
	return nil
}

func (p period) length() time.Duration { return p.To.Sub(p.From) }

func (p period) overlap(other period) time.Duration {
	end := p.To
	if other.To.Before(end) {
		end = other.To
	}
	return max(end.Sub(later(p.From, other.From)), 0)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
