// Package etcd is the store that several servers share.
package etcd

import (
	"context"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// Prefix starts each of the store's keys in etcd, which may hold others'.
const Prefix = "/muster/"

// snapshotPage is how many entries a snapshot reads at a time.
const snapshotPage = 2000

// Store implements [store.Store].
type Store struct {
	client *clientv3.Client

	mu sync.Mutex
	// compactTo is the revision that the last call of Compact saw.
	compactTo int64
}

// New returns the store in an etcd. It owns the client from then on.
func New(client *clientv3.Client) *Store { return &Store{client: client} }

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	response, err := s.client.Get(ctx, Prefix+key)
	if err != nil || len(response.Kvs) == 0 {
		return store.Entry{Key: key}, err
	}
	return entryOf(response.Kvs[0]), nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	return s.list(ctx, prefix, after, limit, 0)
}

// list reads as of a revision, or with zero the latest.
func (s *Store) list(ctx context.Context, prefix, after string, limit int, revision int64) ([]store.Entry, error) {
	response, err := s.client.Get(ctx, Prefix+max(prefix, after+"\x00"),
		clientv3.WithRange(clientv3.GetPrefixRangeEnd(Prefix+prefix)), clientv3.WithLimit(int64(limit)), clientv3.WithRev(revision))
	if err != nil {
		return nil, err
	}
	var entries []store.Entry
	for _, kv := range response.Kvs {
		entries = append(entries, entryOf(kv))
	}
	return entries, nil
}

// Snapshot implements [store.Store]. It fails if a compaction overtakes it.
func (s *Store) Snapshot(ctx context.Context, each func(store.Entry) error) error {
	revision, err := s.revision(ctx)
	for last, more := "", true; more && err == nil; {
		var page []store.Entry
		page, err = s.list(ctx, "", last, snapshotPage, revision)
		for _, entry := range page {
			if err := each(entry); err != nil {
				return err
			}
			last = entry.Key
		}
		more = len(page) == snapshotPage
	}
	return err
}

// revision returns the latest.
func (s *Store) revision(ctx context.Context) (int64, error) {
	response, err := s.client.Get(ctx, Prefix)
	if err != nil {
		return 0, err
	}
	return response.Header.Revision, nil
}

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, txn store.Txn) (store.Revision, error) {
	if err := txn.Validate(); err != nil {
		return 0, err
	}
	var checks []clientv3.Cmp
	var writes, reads []clientv3.Op
	for _, c := range txn.Checks {
		checks = append(checks, clientv3.Compare(clientv3.ModRevision(Prefix+c.Key), "=", int64(c.Revision))) //nolint:gosec // it came from etcd
		reads = append(reads, clientv3.OpGet(Prefix+c.Key, clientv3.WithKeysOnly()))
	}
	for _, w := range txn.Writes {
		if len(w.Value) == 0 {
			writes = append(writes, clientv3.OpDelete(Prefix+w.Key))
		} else {
			writes = append(writes, clientv3.OpPut(Prefix+w.Key, string(w.Value)))
		}
	}
	response, err := s.client.Txn(ctx).If(checks...).Then(writes...).Else(reads...).Commit()
	if err != nil {
		return 0, err
	} else if response.Succeeded {
		return revisionOf(response.Header.Revision), nil
	}
	conflict := new(store.ConflictError)
	for i, c := range txn.Checks {
		var found store.Revision
		for _, kv := range response.Responses[i].GetResponseRange().GetKvs() {
			found = revisionOf(kv.ModRevision)
		}
		if found != c.Revision {
			conflict.Keys = append(conflict.Keys, c.Key)
		}
	}
	return 0, conflict
}

// Close implements [store.Store].
func (s *Store) Close() error { return s.client.Close() }

func entryOf(kv *mvccpb.KeyValue) store.Entry {
	return store.Entry{Key: strings.TrimPrefix(string(kv.Key), Prefix), Value: kv.Value, Revision: revisionOf(kv.ModRevision)}
}

func revisionOf(revision int64) store.Revision { return store.Revision(max(revision, 0)) }
