package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// An etcd can be wiped or refilled under a running server, which would then tell
// every agent that it is unknown. So a ledger can be tied to one record that
// never changes, and fails as a store that is away once that does.
//
// A snapshot brings that record back as it was, and leaves watches waiting at
// revisions that are to come again. So an anchored ledger also rewrites the head
// of its audit chain with each write. Nobody else writes that, so it is older
// than the last that was seen only if the store has gone back.

// ErrEmptied and ErrReplaced say what has become of the anchor.
var (
	ErrEmptied  = errors.New("the store has lost its records: restore them from a backup")
	ErrReplaced = errors.New("the store was restored or replaced since this server started")
)

var errWentBack = fmt.Errorf("%w: it has gone back to an earlier state", ErrReplaced)

// Anchor ties the ledger to the present revision of a record.
func (t Table[T]) Anchor(ctx context.Context, l *Ledger, name string) error {
	entry, err := l.store.Get(ctx, string(t)+name)
	if err == nil {
		l.committer.anchor.Store(&store.Check{Key: entry.Key, Revision: entry.Revision})
	}
	return err
}

// CheckAnchor returns an error that wraps [ErrStore] unless the store is still the one that was anchored, if any.
func (l *Ledger) CheckAnchor(ctx context.Context) error {
	anchor := l.committer.anchor.Load()
	if anchor == nil {
		return nil
	}
	entry, err := l.store.Get(ctx, anchor.Key)
	switch {
	case err != nil:
	case entry.Revision == anchor.Revision:
		if _, err = l.committer.chain.stored(ctx, l.store); err == nil {
			return nil
		} else if errors.Is(err, errWentBack) {
			// A server that lost no write of its own cannot see it, and learns of it by the anchor.
			_, _ = l.store.Commit(ctx, store.Txn{Checks: []store.Check{*anchor}, Writes: []store.Write{{Key: entry.Key, Value: entry.Value}}})
		}
	case entry.Revision == 0:
		err = ErrEmptied
	default:
		err = ErrReplaced
	}
	return fmt.Errorf("%w: %w", ErrStore, err)
}

// trusted returns a decision that came from reads alone, unless they were of another store.
func (l *Ledger) trusted(ctx context.Context, decision error) error {
	if decision != nil {
		if err := l.CheckAnchor(ctx); err != nil {
			return err
		}
	}
	return decision
}
