// Package ledger runs typed transactions on the store, and commits them
// together with their audit entries.
package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// ErrStore is wrapped by every error that comes from the store, and not from
// the transaction's own function. After one, the transaction may or may not
// have committed.
var ErrStore = errors.New("the store failed")

// Ledger is one server's way to the store.
type Ledger struct {
	store     store.Store
	now       func() time.Time
	committer *committer
}

// Open starts the committer, which appends to the audit chain of the named
// server. No two running servers may share that name.
func Open(s store.Store, server string, now func() time.Time) *Ledger {
	return &Ledger{store: s, now: now, committer: startCommitter(s, server)}
}

// Close waits for the commit under way, and fails later ones. It leaves the store open.
func (l *Ledger) Close() { l.committer.close() }

// Update calls decide, and commits its writes and audit entries if everything
// that it read is unchanged. Otherwise it calls decide again, until ctx ends;
// so decide must do nothing that cannot be done twice.
//
// An error from decide discards the writes. It too counts only if the reads
// still hold, so nobody is refused because of a half-seen transaction.
func (l *Ledger) Update(ctx context.Context, decide func(*Tx) error) error {
	for {
		tx := l.begin(ctx)
		err := decide(tx)
		switch {
		case tx.err != nil:
			return tx.err
		case err != nil:
			if tx.current() {
				return l.trusted(ctx, err)
			}
		case len(tx.writes) == 0 && len(tx.entries) == 0:
			return nil
		default:
			if err := l.committer.submit(tx); !errors.Is(err, errConflict) {
				return err
			}
		}
	}
}

// View calls read once. Each read sees the latest commit; writes are discarded.
func (l *Ledger) View(ctx context.Context, read func(*Tx) error) error {
	tx := l.begin(ctx)
	if err := read(tx); tx.err == nil {
		return l.trusted(ctx, err)
	}
	return tx.err
}

func (l *Ledger) begin(ctx context.Context) *Tx {
	return &Tx{
		ctx: ctx, store: l.store, guesses: l.committer.guesses, now: l.now().UTC(),
		reads: map[string]store.Entry{}, writes: map[string][]byte{},
	}
}
