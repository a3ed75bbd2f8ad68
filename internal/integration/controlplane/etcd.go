package controlplane

import (
	"context"
	"errors"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// The calls in this file are all that the package makes. Each has the very
// shape in which the API server sends it, since kine understands no other.

// maxEntries limits the keys under a layout's prefix.
const maxEntries = 64

// errLookAgain ends a step that wrote, or that found its entry changed.
var errLookAgain = errors.New("the record keeps changing")

// entry is a key as it was read: a record, or with an empty value the lock on
// one. Revision 0 means that the key was not there.
type entry struct {
	key      string
	value    []byte
	revision int64
}

func (e entry) isLock() bool   { return e.revision != 0 && len(e.value) == 0 }
func (e entry) isRecord() bool { return len(e.value) > 0 }

// listing is every key under a prefix at one instant.
type listing []entry

func (l listing) at(key string) entry {
	if i := slices.IndexFunc(l, func(e entry) bool { return e.key == key }); i >= 0 {
		return l[i]
	}
	return entry{key: key}
}

func (l listing) where(keep func(entry) bool) listing {
	return slices.DeleteFunc(slices.Clone(l), func(e entry) bool { return !keep(e) })
}

func (l listing) equal(other listing) bool {
	return slices.EqualFunc(l, other, func(a, b entry) bool { return a.key == b.key && a.revision == b.revision })
}

func (r Record) list(ctx context.Context) (listing, error) {
	prefix := r.Layout.format.prefix()
	response, err := r.KV.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithLimit(maxEntries))
	if err != nil {
		return nil, err
	}
	if response.More {
		return nil, invalid("the datastore has more than %d keys under %s", maxEntries, prefix).WithHint("delete those that are no longer used; nothing was changed")
	}
	var entries listing
	for _, kv := range response.Kvs {
		entries = append(entries, entry{key: string(kv.Key), value: kv.Value, revision: kv.ModRevision})
	}
	return entries, nil
}

// put replaces e, unless it has changed, and returns its new revision.
func (r Record) put(ctx context.Context, e entry, value []byte) (int64, error) {
	return r.commit(ctx, e, clientv3.OpPut(e.key, string(value)))
}

// remove deletes e, unless it has changed, and ends the step.
func (r Record) remove(ctx context.Context, e entry) error {
	if _, err := r.commit(ctx, e, clientv3.OpDelete(e.key)); err != nil {
		return err
	}
	return errLookAgain
}

func (r Record) commit(ctx context.Context, e entry, write clientv3.Op) (int64, error) {
	txn := r.KV.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(e.key), "=", e.revision)).Then(write)
	if e.revision != 0 {
		txn = txn.Else(clientv3.OpGet(e.key))
	}
	response, err := txn.Commit()
	switch {
	case err != nil:
		return 0, err
	case !response.Succeeded:
		return 0, errLookAgain
	}
	return response.Header.Revision, nil
}
