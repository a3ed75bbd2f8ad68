package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// This file detects a store that is wiped or restored while the server runs.
//
// An operator can wipe an etcd, or fill it from a backup, without stopping the servers. A server that did not notice
// would tell every agent that it is unknown. To prevent this, a ledger can be anchored to one record that normally
// never changes. Every commit and every refusal then checks the revision of that record. Once the revision differs,
// the ledger fails with ErrStore, as it does when the store is unreachable.
//
// The anchor alone does not detect a restore from an etcd snapshot, because the snapshot brings back the anchor with
// its old revision. Such a restore is still harmful: watches keep waiting for revisions that etcd will now use a
// second time, and so they miss changes. An anchored ledger therefore also rewrites the head of its audit chain with
// every write. No other server writes that head. If its revision is lower than the last one that this server saw, the
// store has been rolled back.

var (
	// ErrEmptied means that the anchor record no longer exists.
	ErrEmptied = errors.New("the store has lost its records: restore them from a backup")
	// ErrReplaced means that the anchor record was rewritten, or that the store was rolled back.
	ErrReplaced = errors.New("the store was restored or replaced since this server started")

	errRolledBack = fmt.Errorf("%w: it has gone back to an earlier state", ErrReplaced)
	// errAnchorConflict is the result of a commit whose check of the anchor failed.
	errAnchorConflict = errors.New("it is no longer the store that this server opened")
)

// Anchor ties the ledger to the current revision of the named record. If the record changes or disappears later, the
// ledger's commits and refusals fail with [ErrStore].
func (t Table[T]) Anchor(ctx context.Context, l *Ledger, name string) error {
	entry, err := l.store.Get(ctx, t.key(name))
	if err != nil {
		return err
	}
	l.committer.anchor.Store(&store.Check{Key: entry.Key, Revision: entry.Revision})
	return nil
}

// CheckAnchor returns nil if the store is still the one to which the ledger was anchored, or if the ledger has no
// anchor. Otherwise it returns an error that wraps [ErrStore].
func (l *Ledger) CheckAnchor(ctx context.Context) error {
	anchor := l.committer.anchor.Load()
	if anchor == nil {
		return nil
	}

	entry, err := l.store.Get(ctx, anchor.Key)
	if err != nil {
		return storeError(err)
	}
	if entry.Revision != anchor.Revision {
		if entry.Revision == 0 {
			return storeError(ErrEmptied)
		}
		return storeError(ErrReplaced)
	}

	_, err = l.committer.chain.readHead(ctx, l.store)
	if errors.Is(err, errRolledBack) {
		l.announceRollback(ctx, entry)
	}
	if err != nil {
		return storeError(err)
	}
	return nil
}

// announceRollback rewrites the anchor record, so that every other server's anchor check fails too. A server that has
// not written since the snapshot was made has no other way to notice the rollback. If this commit fails, the next call
// of CheckAnchor tries again.
func (l *Ledger) announceRollback(ctx context.Context, anchor store.Entry) {
	_, _ = l.store.Commit(ctx, store.Txn{
		Checks: []store.Check{{Key: anchor.Key, Revision: anchor.Revision}},
		Writes: []store.Write{{Key: anchor.Key, Value: anchor.Value}},
	})
}

// confirmRefusal returns the error of a transaction that did not commit, unless the transaction may have read from a
// store that was wiped or restored. In that case it returns the error of CheckAnchor.
func (l *Ledger) confirmRefusal(ctx context.Context, refusal error) error {
	if err := l.CheckAnchor(ctx); err != nil {
		return err
	}
	return refusal
}
