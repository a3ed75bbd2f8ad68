package records

import (
	"slices"
	"time"
)

// maxOutages is how many outages are remembered.
const maxOutages = 16

// Uptime records when no server was running. Running servers update it at a fixed interval, which is called a
// heartbeat here.
//
// An outage of the servers does not count towards a member's maxOffline. Otherwise an administrator would have to
// approve the whole fleet again after one long outage. A clock that jumps ahead looks the same as an outage, and is
// treated as one.
type Uptime struct {
	// AliveAt is when a server was last known to run.
	AliveAt time.Time `json:"aliveAt"`
	Outages []Period  `json:"outages,omitempty"`
	// BehindSince is set while every heartbeat has an earlier time than AliveAt.
	BehindSince time.Time `json:"behindSince,omitzero"`
}

// AfterHeartbeat returns a copy of the record, which may be nil, as a heartbeat would leave it now. The time since the
// last heartbeat is an outage if the server is starting, or if the interval is not zero and has passed twice.
func (u *Uptime) AfterHeartbeat(now time.Time, interval time.Duration, starting bool) Uptime {
	if u == nil {
		return Uptime{AliveAt: now}
	}
	next := *u
	next.Outages = slices.Clone(u.Outages)

	gap := now.Sub(u.AliveAt)
	switch {
	case gap >= 0:
		if starting || (interval > 0 && gap > 2*interval) {
			next.addOutage(Period{From: u.AliveAt, To: now})
		}
		next.AliveAt = now
		next.BehindSince = time.Time{}
	case u.BehindSince.IsZero():
		next.BehindSince = now
	case now.Sub(u.BehindSince).Abs() > 2*interval:
		// If another server's clock were ahead, that server would have sent a heartbeat by now. So a clock was set
		// back.
		next.rewind(now)
	}
	return next
}

func (u *Uptime) addOutage(outage Period) {
	u.Outages = append(u.Outages, outage)
	u.Outages = u.Outages[max(len(u.Outages)-maxOutages, 0):]
}

// rewind removes all times that are in the future. An outage in the future would excuse every member until it ended.
func (u *Uptime) rewind(now time.Time) {
	u.AliveAt = now
	u.BehindSince = time.Time{}
	u.Outages = slices.DeleteFunc(u.Outages, func(outage Period) bool { return outage.From.After(now) })
	for i, outage := range u.Outages {
		if outage.To.After(now) {
			u.Outages[i].To = now
		}
	}
}
