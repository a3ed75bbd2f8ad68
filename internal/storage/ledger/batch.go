package ledger

import (
	"encoding/json"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// A batch stays below the store's limits, because the committer adds to it: three checks, for the anchor, the fence and
// the head of the audit chain, and two writes, for the chain's new links and its new head.
const (
	batchOps   = store.MaxOps - 3
	batchBytes = store.MaxBytes - 4096
)

// batch is a group of transactions that commit as one store transaction. The result is the same as if each of them had
// committed separately, in order.
type batch struct {
	requests []*request
	// fence is the same for all the requests.
	fence  store.Check
	checks map[string]store.Revision
	writes map[string][]byte
	size   int
}

// newBatch builds a batch from the waiting requests, and returns the requests that have to wait for a later batch. It
// always takes the first request, so that a request that is too large gets the store's error instead of waiting
// forever.
func newBatch(waiting []*request) (b *batch, later []*request) {
	b = &batch{checks: map[string]store.Revision{}, writes: map[string][]byte{}}
	for i, r := range waiting {
		if i == 0 || b.fits(r.tx) {
			b.add(r)
		} else {
			later = append(later, r)
		}
	}
	return b, later
}

// fits reports whether tx can join the batch.
//
// The store evaluates all checks before any write. So tx cannot join if it read a key that the batch writes: its check
// would pass although its read is out of date. It also cannot join if the batch checks one of its keys at another
// revision, because one of the two checks must fail.
//
// Two transactions may write the same key. The later transaction did not read the key, so its value simply wins.
func (b *batch) fits(tx *Tx) bool {
	if tx.fence != b.fence {
		return false
	}

	checks := len(b.checks)
	for key, entry := range tx.reads {
		if _, written := b.writes[key]; written {
			return false
		}

		revision, checked := b.checks[key]
		if checked && revision != entry.Revision {
			return false
		}
		if !checked {
			checks++
		}
	}

	writes := len(b.writes) + len(tx.writes)
	return checks <= batchOps && writes <= batchOps && b.size+tx.size() <= batchBytes
}

func (b *batch) add(r *request) {
	b.requests = append(b.requests, r)
	b.fence = r.tx.fence
	b.size += r.tx.size()
	for key, entry := range r.tx.reads {
		b.checks[key] = entry.Revision
	}
	for key, value := range r.tx.writes {
		b.writes[key] = value
	}
}

// txn returns the batch's checks and writes, without its audit entries.
func (b *batch) txn() store.Txn {
	var txn store.Txn
	if b.fence.Key != "" {
		txn.Checks = append(txn.Checks, b.fence)
	}
	for key, revision := range b.checks {
		txn.Checks = append(txn.Checks, store.Check{Key: key, Revision: revision})
	}
	for key, value := range b.writes {
		txn.Writes = append(txn.Writes, store.Write{Key: key, Value: value})
	}
	return txn
}

// entries returns the audit entries of all the batch's transactions, in order.
func (b *batch) entries() []json.RawMessage {
	var entries []json.RawMessage
	for _, r := range b.requests {
		entries = append(entries, r.tx.entries...)
	}
	return entries
}
