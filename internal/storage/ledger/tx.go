package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// Tx is one try at a transaction.
//
// Like a [bufio.Writer], it remembers its first failure instead of returning
// it. From then on every record reads as absent, nothing commits, and Update
// or View returns that failure in place of whatever was decided.
type Tx struct {
	ctx   context.Context
	store store.Store
	now   time.Time
	// hope is zero unless reads may be guesses.
	hope    hope
	guesses *guesses

	reads   map[string]store.Entry
	writes  map[string][]byte // nil deletes
	entries []json.RawMessage
	err     error
}

// Context is that of the Update or View.
func (tx *Tx) Context() context.Context { return tx.ctx }

// Now is the time at which this try began.
func (tx *Tx) Now() time.Time { return tx.now }

// Audit adds an entry, which commits with the writes or not at all.
func (tx *Tx) Audit(actor string, action audit.Action, object, detail string) {
	entry := audit.Entry{Time: tx.now, Actor: actor, Action: action, Object: object, Detail: detail}
	raw, err := json.Marshal(entry)
	tx.fail(err)
	tx.entries = append(tx.entries, raw)
}

func (tx *Tx) fail(err error) {
	if err != nil && tx.err == nil {
		tx.err = fmt.Errorf("%w: %w", ErrStore, err)
	}
}

// read returns the key's committed entry, the same one each time. One that is
// expected is never guessed to be absent.
func (tx *Tx) read(key string, expected bool) store.Entry {
	entry, ok := tx.reads[key]
	if ok || tx.err != nil {
		return entry
	}
	if tx.hope != 0 {
		entry, ok = tx.guesses.get(key)
	}
	if !ok && (tx.hope != absent || expected) {
		var err error
		if entry, err = tx.store.Get(tx.ctx, key); err == nil {
			tx.guesses.put(entry)
		}
		tx.fail(err)
	}
	tx.reads[key] = entry
	return entry
}

// current reports whether no key that was read is known to have changed.
func (tx *Tx) current() bool {
	for key, seen := range tx.reads {
		if entry, err := tx.store.Get(tx.ctx, key); err == nil && entry.Revision != seen.Revision {
			return false
		}
	}
	return true
}

// size bounds what the transaction adds to a batch.
func (tx *Tx) size() int {
	const overhead = 160 // an operation's framing, or a link's sequence and hash
	size := 0
	for key := range tx.reads {
		size += 2*len(key) + overhead
	}
	for key, value := range tx.writes {
		size += len(key) + len(value) + overhead
	}
	for _, entry := range tx.entries {
		size += len(entry) + overhead
	}
	return size
}

// Err returns the failure that the transaction remembers, for a caller that
// is about to act outside the store on what it read.
func (tx *Tx) Err() error { return tx.err }
