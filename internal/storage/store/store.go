// Package store defines the key-value store that holds all of a server's state, and states what the store guarantees.
//
// [Store] is deliberately small: get, list, snapshot, watch, and a transaction of compare-and-set writes. Two engines
// implement it. Package bolt is a file for a single server, and package etcd is shared by several servers. Most code
// does not call the store directly. It uses package ledger, which adds typed records, retries and the audit log.
//
// To add an engine, implement [Store] in a package beside the other two, and run storetest.Conformance against it.
package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// These are the limits on one transaction. They are etcd's defaults. Every engine enforces them, so that a transaction
// that works on one engine works on all engines.
const (
	// MaxOps limits the number of checks and, separately, the number of writes.
	MaxOps = 128
	// MaxBytes limits [Txn.Size] to 1.5 MiB.
	MaxBytes = 3 << 19
)

// WatchBacklog is how many transactions a watcher may fall behind before its watch is closed.
const WatchBacklog = 1024

// ErrTooLarge is wrapped by the error for a transaction that exceeds [MaxOps] or [MaxBytes].
var ErrTooLarge = errors.New("the transaction is too large")

var (
	// ErrUnavailable is wrapped by the error of a call that may succeed in a moment, for example after an election.
	ErrUnavailable = errors.New("the datastore is unavailable")
	// ErrFull is wrapped by the error of a commit for which the store has no room. Reads still work.
	ErrFull = errors.New("the store is full")
	// ErrDamaged is wrapped by the error for stored data that cannot be decoded.
	ErrDamaged = errors.New("the store is damaged")
	// ErrNotAuthentic is wrapped by the error for a record that no server wrote under that key.
	ErrNotAuthentic = errors.New("a record in the store is not authentic")
)

// NotAuthentic returns the error for one record that is not authentic. It wraps [ErrNotAuthentic].
func NotAuthentic(key string) error {
	return fmt.Errorf("%w: %.200q was forged, changed or moved", ErrNotAuthentic, key)
}

// Store is an ordered map from keys to values. Every engine gives these guarantees:
//
//   - Calls are linearizable. Each call takes effect at one instant between its start and its return. A read therefore
//     sees every commit that returned before the read began, on any server that shares the store.
//   - Commits are atomic. No read or watch shows a part of a transaction, even after a crash.
//   - Commits are durable. A commit succeeds only after its writes are on disk, and no read shows them earlier.
//   - Revisions increase. A key that is written again, even with the same value, gets a higher [Revision]. A check of
//     a revision therefore notices every write. The exception is a check for absence, which also holds for a key that
//     was created and deleted in the meantime.
//   - All methods are safe for concurrent use.
//
// The guarantees do not cover an operator who wipes the store or restores it from a snapshot. Package ledger detects
// both.
type Store interface {
	// Get returns the key's entry. An absent key is not an error: its entry has revision zero.
	Get(ctx context.Context, key string) (Entry, error)

	// List returns, in key order, up to limit entries whose keys start with prefix and sort after the key in after.
	// The entries of one call are from one instant. The next page may be from a later instant.
	List(ctx context.Context, prefix, after string, limit int) ([]Entry, error)

	// Snapshot calls each with every entry of the store, in key order, and stops if each returns an error. All the
	// entries are from one instant during the call. Commits may have to wait until Snapshot returns.
	Snapshot(ctx context.Context, each func(Entry) error) error

	// Watch delivers every change under prefix that commits after Watch returns. It sends one slice for each
	// transaction, in commit order and without gaps. A commit never waits for a watcher.
	//
	// The channel is closed when ctx ends, or when the store cannot continue without a gap, for example because the
	// reader is more than [WatchBacklog] transactions behind. To recover, start a new watch and then list the prefix.
	Watch(ctx context.Context, prefix string) <-chan []Entry

	// Commit applies all of the writes if all of the checks hold, and returns the revision of the writes.
	//
	// After a [*ConflictError] or [ErrTooLarge], nothing was written. After any other error, either everything or
	// nothing was written, and the caller cannot tell which.
	Commit(ctx context.Context, txn Txn) (Revision, error)

	// CheckWritable returns an error if commits are known or likely to fail. The error wraps [ErrFull] if the store
	// needs more room. CheckWritable writes nothing and uses no network, so a probe may call it at any rate.
	CheckWritable() error

	// Close releases the store's file or connections. It ends all watches.
	Close() error
}

// Revision orders commits. A commit that changes something has a higher revision than all earlier commits.
type Revision uint64

// Entry is a key, its value, and the revision of the commit that wrote the value. In a watch, a nil value means that
// the key was deleted.
type Entry struct {
	Key      string
	Value    []byte
	Revision Revision
	// Refused is set in a listing or a watch for a record that is not authentic. Such an entry has no value, and is
	// not a deletion. See package authenticated.
	Refused bool
}

// Txn is a set of writes that are applied only if all of the checks hold. It may write a key only once.
type Txn struct {
	Checks []Check
	Writes []Write
}

// Check holds if the key has this revision. Revision zero requires the key to be absent.
type Check struct {
	Key      string
	Revision Revision
}

// Write sets a key. An empty value deletes the key.
type Write struct {
	Key   string
	Value []byte
}

// Size returns an upper bound on the bytes that the transaction takes in a request to any engine.
func (t Txn) Size() int {
	const framing = 64

	size := 0
	for _, c := range t.Checks {
		// A checked key appears twice, because the request also asks etcd to read the key if a check fails.
		size += 2 * (len(c.Key) + framing)
	}
	for _, w := range t.Writes {
		size += len(w.Key) + len(w.Value) + framing
	}
	return size
}

// Validate returns an error for a transaction that at least one engine would refuse.
func (t Txn) Validate() error {
	if len(t.Checks) > MaxOps || len(t.Writes) > MaxOps || t.Size() > MaxBytes {
		return fmt.Errorf("%w: %d checks, %d writes, %d bytes", ErrTooLarge, len(t.Checks), len(t.Writes), t.Size())
	}

	written := make(map[string]bool, len(t.Writes))
	for _, w := range t.Writes {
		if written[w.Key] {
			return fmt.Errorf("the transaction writes %q twice", w.Key)
		}
		written[w.Key] = true
	}
	return nil
}

// ConflictError reports that a transaction was not applied because at least one check failed.
type ConflictError struct {
	// Keys lists every key whose check failed.
	Keys []string
}

// Error implements error.
func (e *ConflictError) Error() string {
	return "changed by another transaction: " + strings.Join(e.Keys, ", ")
}
