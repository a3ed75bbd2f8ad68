// Package storetest helps to test the engines of the store, and the code that uses a store.
//
// [Conformance] checks an engine against the guarantees of [store.Store]. [Linearizable] is the part of that suite
// that can also run while a test injects faults. [Faulty] wraps a store so that a test can make a chosen commit fail.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/must"
)

// Conformance runs the tests that every engine must pass. Each call of open must return an empty store.
func Conformance(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(*testing.T, store.Store){
		"RevisionsRise":            revisionsRise,
		"FailedCheckWritesNothing": failedCheckWritesNothing,
		"ListIsOrderedAndPaged":    listIsOrderedAndPaged,
		"LimitsAreEtcds":           limitsAreEtcds,
		"CountersLoseNoUpdate":     countersLoseNoUpdate,
		"IsLinearizable":           isLinearizable,
		"SnapshotIsOfOneInstant":   snapshotIsOfOneInstant,
		"WatchHasNoGaps":           watchHasNoGaps,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

// put commits alternating keys and values in one transaction.
func put(ctx context.Context, s store.Store, pairs ...string) store.Revision {
	var txn store.Txn
	for pair := range slices.Chunk(pairs, 2) {
		txn.Writes = append(txn.Writes, store.Write{Key: pair[0], Value: []byte(pair[1])})
	}
	return must.Get(s.Commit(ctx, txn))
}

// show formats entries as "key=value key=value".
func show(entries ...store.Entry) string {
	var words []string
	for _, e := range entries {
		words = append(words, e.Key+"="+string(e.Value))
	}
	return strings.Join(words, " ")
}

func revisionsRise(t *testing.T, s store.Store) {
	ctx := t.Context()
	must.Equal(t, "revision of an absent key", must.Get(s.Get(ctx, "a")).Revision, 0)

	first := put(ctx, s, "a", "1")
	put(ctx, s, "a", "")
	must.Equal(t, "revision of a deleted key", must.Get(s.Get(ctx, "a")).Revision, 0)

	second := put(ctx, s, "a", "1")
	got := must.Get(s.Get(ctx, "a"))
	if first == 0 || second <= first || got.Revision != second || show(got) != "a=1" {
		t.Errorf("revisions %d and %d, entry %+v", first, second, got)
	}
}

func failedCheckWritesNothing(t *testing.T, s store.Store) {
	ctx := t.Context()
	revision := put(ctx, s, "a", "1", "b", "1")

	_, err := s.Commit(ctx, store.Txn{
		Checks: []store.Check{{Key: "a", Revision: revision}, {Key: "b"}, {Key: "c", Revision: revision}, {Key: "d"}},
		Writes: []store.Write{{Key: "a"}, {Key: "e", Value: []byte("1")}},
	})
	if conflict, ok := errors.AsType[*store.ConflictError](err); !ok || strings.Join(conflict.Keys, " ") != "b c" {
		t.Errorf("got %v, want a conflict on b and c", err)
	}
	must.Equal(t, "content", show(must.Get(s.List(ctx, "", "", 10))...), "a=1 b=1")
}

func listIsOrderedAndPaged(t *testing.T, s store.Store) {
	ctx := t.Context()
	put(ctx, s, "p/b", "2", "p/a", "1", "p/c", "3", "p", "0", "p0", "4")
	must.Equal(t, "first page", show(must.Get(s.List(ctx, "p/", "", 2))...), "p/a=1 p/b=2")
	must.Equal(t, "second page", show(must.Get(s.List(ctx, "p/", "p/b", 2))...), "p/c=3")
	must.Equal(t, "past the prefix", show(must.Get(s.List(ctx, "p/", "p0", 2))...), "")
	must.Equal(t, "another prefix", show(must.Get(s.List(ctx, "q/", "", 2))...), "")
}

func limitsAreEtcds(t *testing.T, s store.Store) {
	// The values leave room for the keys and the framing, so that full stays just below MaxBytes.
	const valueSize = store.MaxBytes/store.MaxOps - 210
	var full store.Txn
	for i := range store.MaxOps {
		full.Checks = append(full.Checks, store.Check{Key: strconv.Itoa(i)})
		full.Writes = append(full.Writes, store.Write{Key: strconv.Itoa(i), Value: make([]byte, valueSize)})
	}

	for name, txn := range map[string]store.Txn{
		"checks": {Checks: append(full.Checks, store.Check{Key: "more"})},
		"writes": {Writes: append(full.Writes, store.Write{Key: "more"})},
		"bytes":  {Writes: []store.Write{{Key: "big", Value: make([]byte, store.MaxBytes)}}},
	} {
		if _, err := s.Commit(t.Context(), txn); !errors.Is(err, store.ErrTooLarge) {
			t.Errorf("too many %s: got %v", name, err)
		}
	}

	// A transaction that is padded to exactly MaxBytes must be accepted.
	one := store.Txn{Writes: []store.Write{{Key: "one"}}}
	for _, txn := range []store.Txn{full, one} {
		txn.Writes[0].Value = append(txn.Writes[0].Value, make([]byte, store.MaxBytes-txn.Size())...)
		if _, err := s.Commit(t.Context(), txn); err != nil {
			t.Errorf("at the limits, with %d writes: %v", len(txn.Writes), err)
		}
	}
}

func countersLoseNoUpdate(t *testing.T, s store.Store) {
	const writers = 4
	const incrementsEach = 10

	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for done := 0; done < incrementsEach; {
				entry := must.Get(s.Get(t.Context(), "n"))
				_, err := s.Commit(t.Context(), store.Txn{
					Checks: []store.Check{{Key: "n", Revision: entry.Revision}},
					Writes: []store.Write{{Key: "n", Value: append(entry.Value, '.')}},
				})
				if _, conflict := errors.AsType[*store.ConflictError](err); !conflict {
					must.Do(err)
					done++
				}
			}
		})
	}
	running.Wait()

	must.Equal(t, "count", len(must.Get(s.Get(t.Context(), "n")).Value), writers*incrementsEach)
}

func snapshotIsOfOneInstant(t *testing.T, s store.Store) {
	const entries = 40 * store.MaxOps // This is more than any engine reads at a time.
	for batch := range entries / store.MaxOps {
		var pairs []string
		for i := range store.MaxOps {
			pairs = append(pairs, fmt.Sprintf("%02d/%03d", batch, i), "old")
		}
		put(t.Context(), s, pairs...)
	}

	// A commit during the snapshot changes, deletes and adds keys that the snapshot has not reached yet.
	var keys []string
	var writing sync.WaitGroup
	must.Do(s.Snapshot(t.Context(), func(e store.Entry) error {
		if keys == nil {
			writing.Go(func() { put(t.Context(), s, "39/127", "new", "39/126", "", "late", "new") })
		}
		keys = append(keys, e.Key)
		must.Equal(t, e.Key, string(e.Value), "old")
		return nil
	}))
	writing.Wait()
	if len(keys) != entries || !slices.IsSorted(keys) {
		t.Errorf("got %d keys, want %d in order", len(keys), entries)
	}

	err := s.Snapshot(t.Context(), func(store.Entry) error { return ErrInjected })
	if !errors.Is(err, ErrInjected) {
		t.Errorf("got %v", err)
	}
}

func watchHasNoGaps(t *testing.T, s store.Store) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	put(ctx, s, "w/before", "0")
	changes := s.Watch(ctx, "w/")
	revision := put(ctx, s, "w/a", "1", "other", "1", "w/b", "1")
	put(ctx, s, "other", "2")
	put(ctx, s, "w/a", "")
	for i := range 20 {
		put(ctx, s, "w/n", strconv.Itoa(i))
	}

	first := <-changes
	must.Equal(t, "first transaction", show(first...), "w/a=1 w/b=1")
	must.Equal(t, "its revision", first[0].Revision, revision)
	if deleted := <-changes; len(deleted) != 1 || deleted[0].Value != nil {
		t.Errorf("deletion: got %+v", deleted)
	}
	for i := range 20 {
		must.Equal(t, "change", show(<-changes...), fmt.Sprintf("w/n=%d", i))
	}

	cancel()
	if extra, open := <-changes; open {
		t.Errorf("after the end: got %+v", extra)
	}
}
