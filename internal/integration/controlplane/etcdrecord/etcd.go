package etcdrecord

import (
	"context"
	"errors"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// This file has every call that the package makes to etcd. Each call has exactly the form in which the Kubernetes API
// server sends it, because kine, which k3s uses in place of etcd, supports no other forms.

// maxEntries limits the number of keys under a layout's prefix.
const maxEntries = 64

// errListAgain ends a step that has written a key, or that could not because the key had changed. The next step starts
// at once with a new listing. A user sees the message only if the operation times out at that moment.
var errListAgain = errors.New("the record keeps changing")

// entry is one key as it was listed. A key that has a value is a record, and a key with an empty value is a lock.
type entry struct {
	key   string
	value []byte
	// revision is the revision of the key's last change, or 0 if the key does not exist.
	revision int64
}

func (e entry) isLock() bool   { return e.revision != 0 && len(e.value) == 0 }
func (e entry) isRecord() bool { return len(e.value) > 0 }

// listing has every key under a prefix at one instant.
type listing []entry

// at returns the entry of a key. If the key does not exist, the entry has revision 0.
func (l listing) at(key string) entry {
	for _, e := range l {
		if e.key == key {
			return e
		}
	}
	return entry{key: key}
}

func (l listing) records() listing { return l.filter(entry.isRecord) }
func (l listing) locks() listing   { return l.filter(entry.isLock) }

func (l listing) filter(keep func(entry) bool) listing {
	return slices.DeleteFunc(slices.Clone(l), func(e entry) bool { return !keep(e) })
}

func (l listing) equal(other listing) bool {
	return slices.EqualFunc(l, other, func(a, b entry) bool { return a.key == b.key && a.revision == b.revision })
}

func (r Record) list(ctx context.Context) (listing, error) {
	prefix := r.format().prefix()
	response, err := r.KV.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithLimit(maxEntries))
	if err != nil {
		return nil, err
	}
	if response.More {
		return nil, invalid("the datastore has more than %d keys under %s", maxEntries, prefix).
			WithHint("delete the keys that are no longer used; nothing was changed")
	}

	var entries listing
	for _, kv := range response.Kvs {
		entries = append(entries, entry{key: string(kv.Key), value: kv.Value, revision: kv.ModRevision})
	}
	return entries, nil
}

// put sets the value of a key and returns its new revision. If the key has changed, put returns [errListAgain].
func (r Record) put(ctx context.Context, listed entry, value []byte) (int64, error) {
	return r.writeIfUnchanged(ctx, listed, clientv3.OpPut(listed.key, string(value)))
}

// remove deletes a key unless it has changed. It ends the step, so it returns [errListAgain] even on success.
func (r Record) remove(ctx context.Context, listed entry) error {
	if _, err := r.writeIfUnchanged(ctx, listed, clientv3.OpDelete(listed.key)); err != nil {
		return err
	}
	return errListAgain
}

func (r Record) writeIfUnchanged(ctx context.Context, listed entry, write clientv3.Op) (revision int64, err error) {
	unchanged := clientv3.Compare(clientv3.ModRevision(listed.key), "=", listed.revision)
	txn := r.KV.Txn(ctx).If(unchanged).Then(write)
	if listed.revision != 0 {
		// The result of this read is not used, but kine recognises an update or a deletion only in this form.
		txn = txn.Else(clientv3.OpGet(listed.key))
	}

	response, err := txn.Commit()
	if err != nil {
		return 0, err
	}
	if !response.Succeeded {
		return 0, errListAgain
	}
	return response.Header.Revision, nil
}
