package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// ErrStore is wrapped by every error that comes from the store and not from the transaction's own function. After such
// an error, the transaction may or may not have committed.
var ErrStore = errors.New("the store failed")

func storeError(cause error) error { return fmt.Errorf("%w: %w", ErrStore, cause) }

// ErrAbandoned ends a transaction without a decision, for example so that the caller can do slow work and then start
// again. The writes are discarded. Unlike any other error, it is returned without a check that the reads still hold.
var ErrAbandoned = errors.New("the transaction was abandoned")

// Ledger runs the transactions of one server. It is safe for concurrent use.
type Ledger struct {
	store     store.Store
	now       func() time.Time
	committer *committer
}

// Open returns a ledger on s, and starts its committer. The committer appends to the audit chain of the named server,
// so no two running servers may have the same name.
func Open(s store.Store, server string, now func() time.Time) *Ledger {
	return &Ledger{store: retryingReads{s}, now: now, committer: startCommitter(s, server)}
}

// Close waits for the commit in progress, and makes later commits fail. It leaves the store open.
func (l *Ledger) Close() { l.committer.stop() }

// Update calls decide, and commits its writes and audit entries if every record that it read is unchanged. Otherwise
// Update calls decide again, until ctx ends. So decide must not do anything that is unsafe to repeat.
//
// If decide returns an error, its writes are discarded. Update returns that error only if the records that decide read
// are still unchanged. decide might have read one record before another transaction's commit and one record after it,
// and no request should be refused because of a state that never existed.
//
// If decide returns [ErrAbandoned], or succeeds without a write or an audit entry, there is no commit, and its reads
// are not checked again.
func (l *Ledger) Update(ctx context.Context, decide func(*Tx) error) error {
	for {
		tx := l.begin(ctx)
		refusal := decide(tx)

		switch {
		case tx.err != nil:
			return tx.err
		case errors.Is(refusal, ErrAbandoned):
			return refusal
		case refusal != nil:
			if tx.readsUnchanged() {
				return l.confirmRefusal(ctx, refusal)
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

// View calls read once, and discards any writes. It is not a snapshot: each record is read as of the latest commit at
// the time of its first read.
func (l *Ledger) View(ctx context.Context, read func(*Tx) error) error {
	tx := l.begin(ctx)
	refusal := read(tx)
	if tx.err != nil {
		return tx.err
	}
	if refusal != nil {
		return l.confirmRefusal(ctx, refusal)
	}
	return nil
}

func (l *Ledger) begin(ctx context.Context) *Tx {
	return &Tx{
		ctx:    ctx,
		store:  l.store,
		now:    l.now().UTC(),
		cache:  l.committer.cache,
		fence:  l.committer.currentFence(),
		reads:  map[string]store.Entry{},
		writes: map[string][]byte{},
	}
}
