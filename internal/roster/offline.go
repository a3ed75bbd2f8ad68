package roster

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/internal/ledger"
)

// A member is not offline while it is the server that is away. Otherwise one
// long outage would have an administrator approve the whole fleet again.

const uptimes ledger.Table[uptime] = "meta/"

const (
	uptimeName = "uptime"
	maxOutages = 16
)

type uptime struct {
	// AliveAt is when a server was last known to run.
	AliveAt time.Time `json:"aliveAt"`
	Outages []outage  `json:"outages,omitempty"`
}

type outage struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// NoteAlive records that a server runs. At its start, it also records the time
// since the last note as an outage, so after a crash that is a little too long.
func (r *Roster) NoteAlive(ctx context.Context, starting bool) error {
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		u := r.uptimeAt(tx, starting)
		uptimes.Put(tx, uptimeName, &u)
		return nil
	})
}

// uptimeAt returns the record as a note would leave it now.
func (r *Roster) uptimeAt(tx *ledger.Tx, starting bool) uptime {
	u := uptimes.Get(tx, uptimeName)
	if u == nil {
		return uptime{AliveAt: tx.Now()}
	}
	if starting || r.AliveEvery > 0 && tx.Now().Sub(u.AliveAt) > 2*r.AliveEvery {
		u.Outages = append(u.Outages[max(len(u.Outages)-maxOutages+1, 0):], outage{u.AliveAt, tx.Now()})
	}
	u.AliveAt = later(u.AliveAt, tx.Now())
	return *u
}

// tooLongOffline reports whether the member is past its grant's maxOffline.
func (r *Roster) tooLongOffline(tx *ledger.Tx, m *member, g *liveGrant) bool {
	limit, since := time.Duration(g.Spec.MaxOffline), m.lastSeen()
	if limit == 0 || tx.Now().Sub(since) <= limit {
		return false
	}
	if !m.Stays {
		return true
	}
	// A staying agent paces itself by the limit, once it has heard of it.
	since = later(since, g.offlineLimitSet)
	offline := tx.Now().Sub(since)
	for _, o := range r.uptimeAt(tx, false).Outages {
		offline -= max(o.To.Sub(later(o.From, since)), 0)
	}
	return offline > limit
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
