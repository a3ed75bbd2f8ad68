// Package bolt is the embedded store: one bbolt file, for one server.
package bolt

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// ErrInUse means that another process has the file open.
var ErrInUse = errors.New("another process has the store open")

// lockWait lets a server that is just ending release the file.
const lockWait = time.Second

// The one bucket maps each key to its revision, 8 bytes big-endian, followed
// by its value. The bucket's sequence is the latest revision.
var bucket = []byte("muster")

const revisionSize = 8

// Store implements [store.Store].
type Store struct {
	db       *bbolt.DB
	pageSize int

	// mu makes a commit and its delivery to the watchers one step.
	mu       sync.Mutex
	watchers map[*watcher]struct{}

	// inDoubt is the latest commit, while it may be readable and not on the disk. It is set under mu.
	inDoubt atomic.Pointer[commit]
	// reading is shared by the reads under way.
	reading sync.RWMutex
}

// Open opens the store at path, and creates it if there is none.
func Open(path string) (*Store, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait, FreelistType: bbolt.FreelistMapType, NoStatistics: true})
	if errors.Is(err, bbolterrors.ErrTimeout) {
		return nil, ErrInUse
	} else if err != nil {
		return nil, err
	}
	if err := atomicfile.SyncDir(filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Store{db: db, pageSize: db.Info().PageSize, watchers: map[*watcher]struct{}{}}, nil
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	entry := store.Entry{Key: key}
	err := s.view(ctx, key, func(b *bbolt.Bucket) {
		if raw := b.Get([]byte(key)); raw != nil {
			entry = decode(key, raw)
		}
	})
	return entry, err
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	var entries []store.Entry
	err := s.view(ctx, prefix, func(b *bbolt.Bucket) {
		cursor := b.Cursor()
		key, raw := cursor.Seek([]byte(max(prefix, after+"\x00")))
		for ; key != nil && bytes.HasPrefix(key, []byte(prefix)) && len(entries) < limit; key, raw = cursor.Next() {
			entries = append(entries, decode(string(key), raw))
		}
	})
	return entries, err
}

// Snapshot implements [store.Store].
func (s *Store) Snapshot(ctx context.Context, each func(store.Entry) error) (err error) {
	viewErr := s.view(ctx, "", func(b *bbolt.Bucket) {
		err = b.ForEach(func(key, raw []byte) error { return errors.Join(ctx.Err(), each(decode(string(key), raw))) })
	})
	return errors.Join(viewErr, err)
}

// view calls read with the bucket, once all under prefix is durable, unless
// nothing was ever committed. Leaving the bucket to the first commit lets a
// server open a store, and refuse it, without changing a byte.
func (s *Store) view(ctx context.Context, prefix string, read func(*bbolt.Bucket)) error {
	for ctx.Err() == nil {
		if err := s.viewDurable(prefix, read); !errors.Is(err, errInDoubt) {
			return err
		}
		s.mu.Lock()
		err := s.settle()
		if s.mu.Unlock(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Store) viewDurable(prefix string, read func(*bbolt.Bucket)) error {
	s.reading.RLock()
	defer s.reading.RUnlock()
	return s.db.View(func(tx *bbolt.Tx) error {
		if b := tx.Bucket(bucket); b != nil {
			if s.inDoubt.Load().showsIn(b, prefix) {
				return errInDoubt
			}
			read(b)
		}
		return nil
	})
}

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, txn store.Txn) (store.Revision, error) {
	if err := errors.Join(ctx.Err(), txn.Validate()); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(); err != nil {
		return 0, err
	}

	var revision store.Revision
	var changes []store.Entry
	err := s.db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(bucket)
		if err != nil {
			return err
		}
		if err := check(b, txn.Checks); err != nil {
			return err
		}
		next, err := b.NextSequence()
		if err != nil {
			return err
		}
		revision = store.Revision(next)
		changes, err = write(b, txn.Writes, revision)
		s.inDoubt.Store(&commit{revision, changes})
		return err
	})
	if err == nil {
		s.inDoubt.Store(nil)
		s.publish(changes)
		return revision, nil
	}
	if revision != 0 { // the writes may have reached the disk
		s.dropWatchers()
		if !s.shows(revision) {
			s.inDoubt.Store(nil)
		}
	}
	return 0, err
}

func check(b *bbolt.Bucket, checks []store.Check) error {
	var failed []string
	for _, c := range checks {
		if revisionOf(b.Get([]byte(c.Key))) != c.Revision {
			failed = append(failed, c.Key)
		}
	}
	if failed != nil {
		return &store.ConflictError{Keys: failed}
	}
	return nil
}

func write(b *bbolt.Bucket, writes []store.Write, revision store.Revision) ([]store.Entry, error) {
	changes := make([]store.Entry, 0, len(writes))
	for _, w := range writes {
		key, change := []byte(w.Key), store.Entry{Key: w.Key, Revision: revision}
		var err error
		switch {
		case len(w.Value) > 0:
			raw := append(binary.BigEndian.AppendUint64(nil, uint64(revision)), w.Value...)
			change.Value, err = raw[revisionSize:], b.Put(key, raw)
		case b.Get(key) != nil:
			err = b.Delete(key)
		default:
			continue
		}
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	return changes, nil
}

func revisionOf(raw []byte) store.Revision {
	if len(raw) < revisionSize {
		return 0
	}
	return store.Revision(binary.BigEndian.Uint64(raw))
}

// decode copies the value, since raw lies in bbolt's memory map.
func decode(key string, raw []byte) store.Entry {
	return store.Entry{Key: key, Revision: revisionOf(raw), Value: bytes.Clone(raw[min(len(raw), revisionSize):])}
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropWatchers()
	return errors.Join(s.settle(), s.db.Close())
}
