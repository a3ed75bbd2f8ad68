package roster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// ticketMemory is how long an expired ticket is still named as such.
	ticketMemory = 7 * 24 * time.Hour
	// bearerMemory allows for another server's clock, and for this one's going back.
	bearerMemory = 24 * time.Hour
	// dropMemory is how long Vault may be away, and still lose the secrets of those who went.
	dropMemory = 90 * 24 * time.Hour
	// sweepBatch is how many records one transaction removes.
	sweepBatch = 50
)

// Sweep turns away the machines that have waited too long for approval, and
// removes the records that time has made pointless.
func (r *Roster) Sweep(ctx context.Context) error {
	now, err := r.Settled(ctx)
	if err != nil {
		return err
	}
	return errors.Join(
		r.expireWaiting(ctx, now),
		sweep(ctx, r.Ledger, now, keys, func(h *holder) time.Time { return h.Expires }),
		sweep(ctx, r.Ledger, now, tickets, func(t *ticket) time.Time { return t.ExpiresAt.Add(ticketMemory) }),
		sweep(ctx, r.Ledger, now, bearers, func(b *bearer) time.Time { return b.Expires.Add(bearerMemory) }),
		sweep(ctx, r.Ledger, now, secret.Drops, func(at *time.Time) time.Time { return at.Add(dropMemory) }),
	)
}

// sweep removes the records whose time, unless it is zero, has passed.
func sweep[T any](ctx context.Context, l *ledger.Ledger, now time.Time, table ledger.Table[T], keepUntil func(*T) time.Time) error {
	isDue := func(record *T) bool {
		return record != nil && !keepUntil(record).IsZero() && now.After(keepUntil(record))
	}
	var due []string
	err := l.View(ctx, func(tx *ledger.Tx) error {
		for name, record := range table.Scan(tx, "") {
			if isDue(record) {
				due = append(due, name)
			}
		}
		return nil
	})
	for batch := range slices.Chunk(due, sweepBatch) {
		if err != nil {
			break
		}
		err = l.Update(ctx, func(tx *ledger.Tx) error {
			for _, name := range batch {
				if isDue(table.Get(tx, name)) {
					table.Delete(tx, name)
				}
			}
			return nil
		})
	}
	return err
}
