package ledger

import (
	"context"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// Fence is a copy in memory of one record on which every transaction depends.
//
// A transaction commits only if the stored record still has the revision that the copy had when the transaction began.
// Otherwise the ledger refreshes the copy, and runs the transaction again. The store's header is such a record. No
// server can therefore commit a value under a data key that has been replaced, however long the server was paused.
type Fence interface {
	// Check returns the record's key, and the revision of the copy.
	Check() store.Check
	// Refresh reads the record again.
	Refresh(ctx context.Context) error
}

// SetFence makes every commit check the fence. Call this method before the ledger is first used.
func (l *Ledger) SetFence(fence Fence) { l.committer.fence = fence }

func (c *committer) currentFence() store.Check {
	if c.fence == nil {
		return store.Check{}
	}
	return c.fence.Check()
}
