package ledger

import (
	"encoding/json"
	"fmt"
	"iter"
	"strings"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// scanPage is how many records a scan holds in memory at once.
const scanPage = 500

// Table is the JSON records of one type under one key prefix, such as "members/".
type Table[T any] string

// Get returns the record as this transaction would leave it, or nil if there
// is none. The transaction commits only if the stored one is still the same.
func (t Table[T]) Get(tx *Tx, name string) *T {
	key := string(t) + name
	value, written := tx.writes[key]
	if !written {
		value = tx.read(key, false).Value
	}
	return t.decode(tx, key, value)
}

// Revision returns that of the stored record, or zero if there is none. It
// guards the transaction as Get does, and spares a cache the decoding.
func (t Table[T]) Revision(tx *Tx, name string) store.Revision {
	return tx.read(string(t)+name, true).Revision
}

// Written reports whether this transaction has put or deleted the record.
func (t Table[T]) Written(tx *Tx, name string) bool {
	_, written := tx.writes[string(t)+name]
	return written
}

// Put stores the record as it is now.
func (t Table[T]) Put(tx *Tx, name string, record *T) {
	value, err := json.Marshal(record)
	tx.fail(err)
	tx.writes[string(t)+name] = value
}

// Delete removes the record, if there is one.
func (t Table[T]) Delete(tx *Tx, name string) { tx.writes[string(t)+name] = nil }

// Scan yields the stored records whose names sort after after, in order. It
// does not guard the transaction, and does not see its writes.
func (t Table[T]) Scan(tx *Tx, after string) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		last := string(t) + after
		for tx.err == nil {
			page, err := tx.store.List(tx.ctx, string(t), last, scanPage)
			tx.fail(err)
			for _, entry := range page {
				record := t.decode(tx, entry.Key, entry.Value)
				if record == nil || !yield(strings.TrimPrefix(entry.Key, string(t)), record) {
					return
				}
				last = entry.Key
			}
			if len(page) < scanPage {
				return
			}
		}
	}
}

func (t Table[T]) decode(tx *Tx, key string, value []byte) *T {
	if value == nil || tx.err != nil {
		return nil
	}
	record := new(T)
	if err := json.Unmarshal(value, record); err != nil {
		tx.fail(fmt.Errorf("record %q is damaged: %w", key, err))
		return nil
	}
	return record
}
