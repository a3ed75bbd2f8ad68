package ledger

import (
	"context"
	"encoding/json"
	"time"

	"github.com/muster-k8s/muster/internal/storage/audit"
)

// auditTails holds the last link that was trimmed from each chain, so that the rest still verifies.
const auditTails Table[mark] = "audit-tails/"

// trimBatch is how many records one transaction removes.
const trimBatch = 100

// Retention bounds the audit log, in all servers' chains together. Zero is no bound.
type Retention struct {
	MaxAge   time.Duration
	MaxBytes int64
}

// TrimAudit removes the oldest entries, until the rest are within the bounds.
func (l *Ledger) TrimAudit(ctx context.Context, keep Retention) (err error) {
	for trimmed := true; trimmed && err == nil; {
		err = l.Update(ctx, func(tx *Tx) error {
			trimmed = trimOldest(tx, keep)
			return nil
		})
	}
	return err
}

// trimOldest takes a batch from the chain that reaches back furthest.
func trimOldest(tx *Tx, keep Retention) (trimmed bool) {
	var size int64
	var server string
	var oldest time.Time
	for name, head := range auditHeads.Scan(tx, "") {
		size += head.Bytes - tailOf(tx, name).Bytes
		for _, links := range chainOf(name).Scan(tx, "") {
			if at := endOf(*links); server == "" || at.Before(oldest) {
				server, oldest = name, at
			}
			break
		}
	}
	tail, removed := tailOf(tx, server), 0
	for name, links := range chainOf(server).Scan(tx, "") {
		tooOld := keep.MaxAge > 0 && tx.Now().Sub(endOf(*links)) > keep.MaxAge
		if removed == trimBatch || len(*links) == 0 || !tooOld && (keep.MaxBytes == 0 || size <= keep.MaxBytes) {
			break
		}
		chainOf(server).Delete(tx, name)
		tail = mark{Head: (*links)[len(*links)-1].Head, Bytes: tail.Bytes + sizeOf(*links)}
		size, removed = size-sizeOf(*links), removed+1
	}
	if removed > 0 {
		auditTails.Put(tx, server, &tail)
	}
	return removed > 0
}

func tailOf(tx *Tx, server string) mark {
	if tail := auditTails.Get(tx, server); tail != nil {
		return *tail
	}
	return mark{}
}

// endOf returns the time of the last entry.
func endOf(links []audit.Link) time.Time {
	var entry audit.Entry
	if len(links) > 0 {
		_ = json.Unmarshal(links[len(links)-1].Entry, &entry) // a damaged one counts as old
	}
	return entry.Time
}

// sizeOf is what a record of links takes in the store, or a little more.
func sizeOf(links []audit.Link) int64 {
	const key, framing = 64, 112
	size := int64(key)
	for _, link := range links {
		size += int64(len(link.Entry)) + framing
	}
	return size
}
