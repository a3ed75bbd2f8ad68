// Package store defines the key-value store under a server, and what it guarantees.
package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// The limits on one transaction. They are etcd's defaults, and every engine
// enforces them, so that what works on one engine works on all.
const (
	// MaxOps limits the checks, and apart from them the writes.
	MaxOps = 128
	// MaxBytes limits [Txn.Size].
	MaxBytes = 3 << 19
)

// WatchBacklog is how many transactions a watcher may fall behind. A commit
// never waits for a watcher.
const WatchBacklog = 1024

// ErrTooLarge is wrapped by the error for a transaction over a limit.
var ErrTooLarge = errors.New("the transaction is too large")

// Store is a linearizable map from keys to values. It is safe for concurrent use.
type Store interface {
	// Get returns the key's entry as of some instant during the call. An
	// absent key has revision zero.
	Get(ctx context.Context, key string) (Entry, error)

	// List returns, in key order and as of one instant during the call, up
	// to limit entries whose keys start with prefix and sort after after.
	List(ctx context.Context, prefix, after string, limit int) ([]Entry, error)

	// Snapshot calls each with every entry, in key order and as of one instant
	// during the call, until it returns an error. Commits may wait for it.
	Snapshot(ctx context.Context, each func(Entry) error) error

	// Watch delivers every change under prefix that commits after it returns,
	// one slice for each transaction, in commit order and without gaps. The
	// channel closes when ctx ends, or when the store cannot keep that
	// promise, as for a reader that falls behind: watch and list again.
	Watch(ctx context.Context, prefix string) <-chan []Entry

	// Commit applies all of the writes if all of the checks hold, and returns
	// their revision once they are durable. After a [*ConflictError] or
	// [ErrTooLarge], nothing was written. After any other error, either all
	// or nothing was, and the caller cannot know which.
	Commit(ctx context.Context, txn Txn) (Revision, error)

	Close() error
}

// Revision orders commits: each that changes something has a higher one than all before it.
type Revision uint64

// Entry is a key, its value, and the revision of the commit that wrote it.
// In a watch, a nil value is a deletion.
type Entry struct {
	Key      string
	Value    []byte
	Revision Revision
}

// Txn is a set of compare-and-set writes. It may write a key only once.
type Txn struct {
	Checks []Check
	Writes []Write
}

// Check holds if the key has this revision; zero means absent.
type Check struct {
	Key      string
	Revision Revision
}

// Write sets a key. An empty value deletes it.
type Write struct {
	Key   string
	Value []byte
}

// Size bounds the bytes that the transaction takes on an engine's wire.
func (t Txn) Size() int {
	const framing = 64
	size := 0
	for _, c := range t.Checks {
		size += 2 * (len(c.Key) + framing) // etcd is asked for the key too, if the check fails
	}
	for _, w := range t.Writes {
		size += len(w.Key) + len(w.Value) + framing
	}
	return size
}

// Validate returns an error for a transaction that some engine would refuse.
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

// ConflictError lists every key of a transaction whose check failed.
type ConflictError struct {
	Keys []string
}

func (e *ConflictError) Error() string {
	return "changed by another transaction: " + strings.Join(e.Keys, ", ")
}
