package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/internal/store"
)

// An etcd can be wiped or refilled under a running server, which would then tell
// every agent that it is unknown. So a ledger can be tied to one record that
// never changes, and fails as a store that is away once that does.

// ErrEmptied and ErrReplaced say what has become of the anchor.
var (
	ErrEmptied  = errors.New("the store has lost its records: restore them from a backup")
	ErrReplaced = errors.New("the store was restored or replaced since this server started")
)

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
		return nil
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
