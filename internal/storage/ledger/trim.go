package ledger

import (
	"context"
	"time"
)

// trimBatch is how many records of links one transaction removes.
const trimBatch = 100

// Retention limits the audit log. A limit of zero means no limit.
type Retention struct {
	// MaxAge is how long an entry is kept.
	MaxAge time.Duration
	// MaxBytes limits the size of all servers' chains together.
	MaxBytes int64
}

// TrimAudit removes the oldest entries until the audit log is within the limits. The remaining entries of each chain
// can still be verified. It stops at an entry that a server has yet to copy; see [Ledger.HoldAudit].
func (l *Ledger) TrimAudit(ctx context.Context, keep Retention) error {
	for {
		trimmed := false
		err := l.Update(ctx, func(tx *Tx) error {
			trimmed = trimOldest(tx, keep)
			return nil
		})
		if err != nil || !trimmed {
			return err
		}
	}
}

// trimOldest removes up to trimBatch records from the chain that has the oldest record. It reports whether it removed
// any record.
func trimOldest(tx *Tx, keep Retention) bool {
	server, totalBytes := surveyChains(tx)
	tail := tailOf(tx, server)
	copied := copiedUpTo(tx, server)

	removed := 0
	for name, record := range chainOf(server).Scan(tx, "") {
		links := *record
		if removed == trimBatch || len(links) == 0 {
			break
		}
		tooOld := keep.MaxAge > 0 && tx.Now().Sub(lastTime(links)) > keep.MaxAge
		tooLarge := keep.MaxBytes != 0 && totalBytes > keep.MaxBytes
		if (!tooOld && !tooLarge) || links[len(links)-1].Sequence > copied {
			break
		}

		chainOf(server).Delete(tx, name)
		size := sizeOf(links)
		tail = position{Head: links[len(links)-1].Head, Bytes: tail.Bytes + size}
		totalBytes -= size
		removed++
	}

	if removed == 0 {
		return false
	}
	auditTails.Put(tx, server, &tail)
	return true
}

// surveyChains returns the server whose chain has the oldest record, and the size of all chains together.
func surveyChains(tx *Tx) (oldestServer string, totalBytes int64) {
	var oldest time.Time
	for server, head := range auditHeads.Scan(tx, "") {
		totalBytes += head.Bytes - tailOf(tx, server).Bytes

		for _, links := range chainOf(server).Scan(tx, "") {
			if at := lastTime(*links); oldestServer == "" || at.Before(oldest) {
				oldestServer = server
				oldest = at
			}
			break // Only the first record of each chain matters.
		}
	}
	return oldestServer, totalBytes
}
