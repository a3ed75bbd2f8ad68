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

// Table is a set of records of type T, stored as JSON. The table's value is its key prefix, such as "members/". A
// record's key is that prefix followed by the record's name.
//
// The methods that take a [Tx] return no errors. The transaction remembers any failure.
type Table[T any] string

func (t Table[T]) key(name string) string { return string(t) + name }

// Get returns the record, or nil if there is none. It sees the transaction's own writes. If Get reads from the store,
// the transaction commits only if the stored record is still the same, or still absent.
func (t Table[T]) Get(tx *Tx, name string) *T {
	key := t.key(name)
	value, written := tx.writes[key]
	if !written {
		value = tx.read(key, false).Value
	}
	return t.decode(tx, key, value)
}

// Revision returns the revision of the stored record, or zero if there is none. As with Get, the transaction commits
// only if the record is unchanged. Revision does not decode the record, which makes it a cheap test for a [Cache].
func (t Table[T]) Revision(tx *Tx, name string) store.Revision {
	return tx.read(t.key(name), true).Revision
}

// Written reports whether this transaction has put or deleted the record.
func (t Table[T]) Written(tx *Tx, name string) bool {
	_, written := tx.writes[t.key(name)]
	return written
}

// Put writes the record when the transaction commits. It encodes the record at once, so later changes to *record are
// not stored.
func (t Table[T]) Put(tx *Tx, name string, record *T) {
	value, err := json.Marshal(record)
	tx.fail(err)
	tx.writes[t.key(name)] = value
}

// Delete removes the record, if it exists, when the transaction commits.
func (t Table[T]) Delete(tx *Tx, name string) { tx.writes[t.key(name)] = nil }

// Scan yields, in order, the stored records whose names sort after the name in after.
//
// Unlike Get, Scan does not see the transaction's own writes, and the commit does not check the records that Scan
// yielded. If a decision depends on a scanned record, read the record again with Get.
//
// Scan skips a record that is not authentic, so that one forged record does not hide all others. Get fails for it.
func (t Table[T]) Scan(tx *Tx, after string) iter.Seq2[string, *T] {
	return t.scan(tx, after, func(string) {})
}

// ScanAll is like [Table.Scan] from the start of the table, but a record that is not authentic fails the transaction.
// Use it where a missing record would allow a step that cannot be undone, or would make a check pass.
func (t Table[T]) ScanAll(tx *Tx) iter.Seq2[string, *T] {
	return t.scan(tx, "", func(key string) { tx.fail(store.NotAuthentic(key)) })
}

// ScanReporting is like [Table.Scan] from the start of the table, but calls notAuthentic with the name of each record
// that it skips.
func (t Table[T]) ScanReporting(tx *Tx, notAuthentic func(name string)) iter.Seq2[string, *T] {
	return t.scan(tx, "", func(key string) { notAuthentic(strings.TrimPrefix(key, string(t))) })
}

func (t Table[T]) scan(tx *Tx, after string, onRefused func(key string)) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		lastKey := t.key(after)
		for tx.err == nil {
			page, err := tx.store.List(tx.ctx, string(t), lastKey, scanPage)
			tx.fail(err)

			for _, entry := range page {
				lastKey = entry.Key
				if entry.Refused {
					onRefused(entry.Key)
					continue
				}

				name := strings.TrimPrefix(entry.Key, string(t))
				record := t.decode(tx, entry.Key, entry.Value)
				if record == nil || !yield(name, record) {
					return
				}
			}
			if len(page) < scanPage {
				return
			}
		}
	}
}

// decode returns nil if the record is absent or the transaction has failed. A damaged record fails the transaction.
func (t Table[T]) decode(tx *Tx, key string, value []byte) *T {
	if value == nil || tx.err != nil {
		return nil
	}

	record := new(T)
	if err := json.Unmarshal(value, record); err != nil {
		tx.fail(damagedRecord(key, err))
		return nil
	}
	return record
}

func damagedRecord(key string, cause error) error {
	return fmt.Errorf("%w: record %q cannot be decoded: %w", store.ErrDamaged, key, cause)
}
