// Package authenticated wraps a store so that write access to the store does not let anyone make up a record.
//
// Each value is stored with an HMAC of its key and its content, under a key that only servers have. The [Store] adds
// the MAC to each write, and checks and removes it on each read. Its callers see plain values.
//
// A record that was forged, changed, or copied from another key is refused. Get and Snapshot fail for such a record.
// List and Watch return it without a value, as [store.Entry.Refused], so that the other records stay usable. The store
// also logs and remembers each refused record (refusals.go).
//
// A MAC cannot show that a record is missing, or that it has been replaced with an earlier version of itself.
package authenticated

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// maxReads is how often a read is repeated when a record changes while it is being checked.
const maxReads = 3

var (
	// errSuperseded means that an entry could not be verified, and that the record has been rewritten since.
	errSuperseded = errors.New("the record changed while it was being verified")
	// errKeyChanged is the error of a snapshot that could not verify a record that is authentic now.
	errKeyChanged = errors.New("the data key changed while the store was being read, so try again")
)

// KeySource provides the keys, which another server may change at any time.
type KeySource interface {
	// Keys returns the keys as they were last loaded.
	Keys() Keys
	// Refresh loads the keys from the store again.
	Refresh(ctx context.Context) error
}

// Store is a [store.Store] whose records are authenticated.
type Store struct {
	store.Store
	source KeySource
	exempt []string

	refusals refusals
}

// New wraps a store. The records with the exempt keys are stored as they are, so they must not be trusted.
func New(engine store.Store, source KeySource, exempt []string, log *slog.Logger) *Store {
	return &Store{Store: engine, source: source, exempt: exempt, refusals: refusals{log: log}}
}

// IsExempt reports whether the record with this key has no MAC.
func (s *Store) IsExempt(key string) bool { return slices.Contains(s.exempt, key) }

// Commit implements [store.Store]. The caller must make sure, with a check, that the keys have not changed.
func (s *Store) Commit(ctx context.Context, txn store.Txn) (revision store.Revision, err error) {
	keys := s.source.Keys()
	txn.Writes = slices.Clone(txn.Writes)
	for i, write := range txn.Writes {
		if len(write.Value) == 0 || s.IsExempt(write.Key) {
			continue
		}
		if txn.Writes[i].Value, err = keys.authenticate(write.Key, write.Value); err != nil {
			return 0, err
		}
	}
	return s.Store.Commit(ctx, txn)
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	entries, err := s.read(ctx, func() ([]store.Entry, error) {
		entry, err := s.Store.Get(ctx, key)
		return []store.Entry{entry}, err
	})
	if err != nil {
		return store.Entry{}, err
	}
	if entries[0].Refused {
		return store.Entry{}, store.NotAuthentic(key)
	}
	return entries[0], nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	return s.read(ctx, func() ([]store.Entry, error) { return s.Store.List(ctx, prefix, after, limit) })
}

// read verifies the entries that fetch returns. It fetches them again if one of them is superseded.
func (s *Store) read(ctx context.Context, fetch func() ([]store.Entry, error)) (entries []store.Entry, err error) {
	for range maxReads {
		if entries, err = fetch(); err != nil {
			return nil, err
		}
		for i := 0; i < len(entries) && err == nil; i++ {
			entries[i], err = s.verify(ctx, entries[i])
		}
		if !errors.Is(err, errSuperseded) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// Snapshot implements [store.Store].
func (s *Store) Snapshot(ctx context.Context, each func(store.Entry) error) error {
	if err := s.source.Refresh(ctx); err != nil {
		return err
	}

	// The engine may not allow other calls during a snapshot, so a record that fails is examined afterwards.
	keys := s.source.Keys()
	var failedKey string
	err := s.Store.Snapshot(ctx, func(stored store.Entry) error {
		entry := s.verifyWith(keys, stored)
		if entry.Refused {
			failedKey = entry.Key
			return errKeyChanged
		}
		return each(entry)
	})
	if failedKey != "" {
		if _, getErr := s.Get(ctx, failedKey); getErr != nil {
			return getErr
		}
	}
	return err
}

// Watch implements [store.Store]. It leaves out a change that cannot be verified any more, and that a later change has
// replaced. Only a watcher that is a whole rotation behind can miss an authentic change in this way.
func (s *Store) Watch(ctx context.Context, prefix string) <-chan []store.Entry {
	ctx, cancel := context.WithCancel(ctx)
	stored := s.Store.Watch(ctx, prefix)
	verified := make(chan []store.Entry)

	go func() {
		defer close(verified)
		defer cancel()

		for commit := range stored {
			entries, err := s.verifyChanges(ctx, commit)
			if err != nil {
				return
			}
			select {
			case verified <- entries:
			case <-ctx.Done():
				return
			}
		}
	}()
	return verified
}

// verifyChanges leaves commit as it is, because the engine may give the same slice to several watchers.
func (s *Store) verifyChanges(ctx context.Context, commit []store.Entry) ([]store.Entry, error) {
	entries := make([]store.Entry, 0, len(commit))
	for _, stored := range commit {
		entry, err := s.verify(ctx, stored)
		if errors.Is(err, errSuperseded) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// verify returns an entry with its plain value, or marked as refused.
//
// A wrong MAC has two innocent causes. Another server may have used a new key that this server has not loaded yet. Or
// the entry may be old, and a rotation has since rewritten the record and dropped the key. So an entry is refused only
// if it fails with fresh keys, and is still what the store holds.
func (s *Store) verify(ctx context.Context, stored store.Entry) (store.Entry, error) {
	entry := s.verifyWith(s.source.Keys(), stored)
	if !entry.Refused {
		return entry, nil
	}

	if err := s.source.Refresh(ctx); err != nil {
		return store.Entry{}, err
	}
	entry = s.verifyWith(s.source.Keys(), stored)
	if !entry.Refused {
		return entry, nil
	}

	latest, err := s.Store.Get(ctx, stored.Key)
	if err != nil {
		return store.Entry{}, err
	}
	if latest.Revision != stored.Revision {
		return store.Entry{}, errSuperseded
	}
	s.refusals.add(entry)
	return entry, nil
}

func (s *Store) verifyWith(keys Keys, entry store.Entry) store.Entry {
	if entry.Value == nil || s.IsExempt(entry.Key) {
		return entry
	}

	value, verdict := keys.Verify(entry.Key, entry.Value)
	entry.Value = value
	entry.Refused = verdict == Refused
	return entry
}
