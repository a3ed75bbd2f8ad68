package ledger

import (
	"encoding/json"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// What a batch leaves free for the anchor's check, and the audit chain's check and two writes.
const (
	batchOps   = store.MaxOps - 2
	batchBytes = store.MaxBytes - 4096
)

// batch is transactions that can commit as one, with the same result as if
// each had committed by itself, in order.
type batch struct {
	requests []*request
	checks   map[string]store.Revision
	writes   map[string][]byte
	size     int
}

// newBatch takes the first request and every other that fits, and returns the rest.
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

// fits allows two writes to one key: the second did not read it, so it wins.
func (b *batch) fits(tx *Tx) bool {
	checks := len(b.checks)
	for key, entry := range tx.reads {
		revision, checked := b.checks[key]
		if _, written := b.writes[key]; written || checked && revision != entry.Revision {
			return false
		}
		if !checked {
			checks++
		}
	}
	return checks <= batchOps && len(b.writes)+len(tx.writes) <= batchOps && b.size+tx.size() <= batchBytes
}

func (b *batch) add(r *request) {
	b.requests = append(b.requests, r)
	b.size += r.tx.size()
	for key, entry := range r.tx.reads {
		b.checks[key] = entry.Revision
	}
	for key, value := range r.tx.writes {
		b.writes[key] = value
	}
}

func (b *batch) txn() store.Txn {
	var txn store.Txn
	for key, revision := range b.checks {
		txn.Checks = append(txn.Checks, store.Check{Key: key, Revision: revision})
	}
	for key, value := range b.writes {
		txn.Writes = append(txn.Writes, store.Write{Key: key, Value: value})
	}
	return txn
}

func (b *batch) entries() []json.RawMessage {
	var entries []json.RawMessage
	for _, r := range b.requests {
		entries = append(entries, r.tx.entries...)
	}
	return entries
}
