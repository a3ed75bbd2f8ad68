package roster

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// clockCorrectionTime is how long someone has to correct a wrong clock before anything is deleted because of it.
const clockCorrectionTime = 24 * time.Hour

// RecordHeartbeat records that a server is running. When the server is starting, it also records the time since the
// last heartbeat as an outage. After a crash, that outage is a little longer than the real one.
func (r *Roster) RecordHeartbeat(ctx context.Context, starting bool) error {
	return r.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		uptime := records.Uptimes.Get(tx, records.Only).AfterHeartbeat(tx.Now(), r.config.Heartbeat, starting)
		records.Uptimes.Put(tx, records.Only, &uptime)
		return nil
	})
}

// SafeNow returns a time that has certainly passed, for code that deletes records by their age. It is the current time
// minus the outages of the last day, because each of those may really be a clock that jumped ahead.
func (r *Roster) SafeNow(ctx context.Context) (time.Time, error) {
	var safe time.Time
	err := r.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		safe = tx.Now()
		uptime := records.Uptimes.Get(tx, records.Only).AfterHeartbeat(tx.Now(), r.config.Heartbeat, false)
		for _, outage := range uptime.Outages {
			if tx.Now().Sub(outage.To) < clockCorrectionTime {
				safe = safe.Add(-max(outage.Length(), 0))
			}
		}
		return nil
	})
	return safe, err
}
