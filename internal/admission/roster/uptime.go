package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// A member is not offline while it is the server that is away. Otherwise one
// long outage would have an administrator approve the whole fleet again. A clock
// that jumps ahead looks the same as an outage, and is treated as one.

// uptimes has one record. Its prefix is the whole key, so that following the table follows no other record.
const uptimes ledger.Table[uptime] = "meta/uptime"

const (
	uptimeName = ""
	maxOutages = 16
	// settleTime is how long someone has to put a clock right before anything is deleted on its word.
	settleTime = 24 * time.Hour
)

type uptime struct {
	// AliveAt is when a server was last known to run.
	AliveAt time.Time `json:"aliveAt"`
	Outages []period  `json:"outages,omitempty"`
	// BehindSince is set while every note has an earlier time than AliveAt.
	BehindSince time.Time `json:"behindSince,omitzero"`
}

type period struct {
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
	return uptimes.Get(tx, uptimeName).notedAt(tx.Now(), r.AliveEvery, starting)
}

// notedAt returns a copy of the record, which may be nil, as a note would leave it at the given time.
func (stored *uptime) notedAt(now time.Time, aliveEvery time.Duration, starting bool) uptime {
	if stored == nil {
		return uptime{AliveAt: now}
	}
	u := *stored
	u.Outages = slices.Clone(u.Outages)
	switch gap := now.Sub(u.AliveAt); {
	case gap >= 0:
		if starting || aliveEvery > 0 && gap > 2*aliveEvery {
			u.Outages = append(u.Outages[max(len(u.Outages)-maxOutages+1, 0):], period{u.AliveAt, now})
		}
		u.AliveAt, u.BehindSince = now, time.Time{}
	case u.BehindSince.IsZero():
		u.BehindSince = now
	case now.Sub(u.BehindSince).Abs() > 2*aliveEvery:
		// It is not another server's clock that is ahead, or that server would have made a note.
		u.rewind(now)
	}
	return u
}

// rewind forgets the time that has yet to come, which would excuse every member until then.
func (u *uptime) rewind(now time.Time) {
	u.AliveAt, u.BehindSince = now, time.Time{}
	u.Outages = slices.DeleteFunc(u.Outages, func(o period) bool { return o.From.After(now) })
	for i, o := range u.Outages {
		if o.To.After(now) {
			u.Outages[i].To = now
		}
	}
}

// Settled returns a time that has surely come: now, less the outages of the
// last day, any of which may be a wrong clock. What deletes by age goes by it.
func (r *Roster) Settled(ctx context.Context) (settled time.Time, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		settled = tx.Now()
		for _, o := range r.uptimeAt(tx, false).Outages {
			if tx.Now().Sub(o.To) < settleTime {
				settled = settled.Add(-max(o.To.Sub(o.From), 0))
			}
		}
		return nil
	})
	return settled, err
}
