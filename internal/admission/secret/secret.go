// Package secret keeps the secrets of members and grants: sealed in the store,
// or else in a remote such as Vault. Either way, each change is a change of the
// store, so that it can be audited and followed.
package secret

import (
	"bytes"
	"context"
	"maps"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Kind is that of an [Owner].
type Kind string

// The kinds.
const (
	Member Kind = "member"
	Grant  Kind = "grant"
)

// Owner is a member or a grant. Secrets go by its ID, so that a later one of
// the same name has none of them.
type Owner struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	ID   string `json:"id"`
}

func (o Owner) String() string { return string(o.Kind) + "/" + o.Name }

// Each value has a record of its own, since all of an owner's would not fit in one.
const (
	indexes ledger.Table[index]  = "secret-sets/" // by owner's ID
	values  ledger.Table[[]byte] = "secrets/"     // by owner's ID and key
)

// Drops has, by ID, when each owner went whose values a remote may still have.
// Only these are deleted there: an ID that the store merely lacks may be that
// of a member who joined after the backup that the store was restored from.
const Drops ledger.Table[time.Time] = "vault-drops/"

type index struct {
	Owner Owner `json:"owner"`
	// Keys are those that have a value in the store.
	Keys []string `json:"keys,omitempty"`
	// Remote is set once the values are not in the store.
	Remote bool `json:"remote,omitempty"`
	// Held is whether the remote had values after the last change.
	Held bool `json:"held,omitempty"`
}

// Remote holds values outside the store. Its errors are temporary ones of package api.
type Remote interface {
	// Read returns nil if nothing was ever stored for the owner.
	Read(context.Context, Owner) (api.Secrets, error)
	// Update calls edit on the owner's values, perhaps several times, and stores the last result.
	Update(ctx context.Context, o Owner, edit func(api.Secrets) error) error
}

// Keeper is all the secrets of a store.
type Keeper struct {
	Ledger  *ledger.Ledger
	DataKey *seal.Key
	// Remote is nil if values are kept in the store.
	Remote Remote
}

// Read returns an owner's secrets.
func (k *Keeper) Read(ctx context.Context, o Owner) (all api.Secrets, err error) {
	if k.Remote != nil {
		return k.readRemote(ctx, o)
	}
	err = k.Ledger.View(ctx, func(tx *ledger.Tx) error {
		all, err = k.load(tx, o)
		return err
	})
	return all, err
}

func (k *Keeper) readRemote(ctx context.Context, o Owner) (api.Secrets, error) {
	held, err := k.move(ctx, o)
	if err != nil {
		return nil, err
	}
	all, err := k.Remote.Read(ctx, o)
	switch {
	case err != nil || all != nil:
		return all, err
	case held: // to say that there are none would have new ones generated, and agents delete theirs
		return nil, api.Errorf(api.CodeUnavailable, "Vault had secrets of %s, and now has no such path: check --vault-addr and --vault-mount; or, to start anew, put a secret", o)
	}
	return api.Secrets{}, nil
}

// Change has edit change an owner's secrets, and commits what record does with
// that. In the store, an error from record undoes the change.
func (k *Keeper) Change(ctx context.Context, o Owner, edit func(api.Secrets) error, record func(*ledger.Tx) error) error {
	var after int
	limited := func(all api.Secrets) error {
		before := len(all)
		err := edit(all)
		if after = len(all); err != nil || after <= max(before, api.MaxSecrets) {
			return err
		}
		return api.Errorf(api.CodeTooLarge, "%s would have %d secrets, and the limit is %d", o, len(all), api.MaxSecrets)
	}
	if k.Remote != nil {
		if _, err := k.move(ctx, o); err != nil {
			return err
		}
		if err := k.Remote.Update(ctx, o, limited); err != nil {
			return err
		}
	}
	return k.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if k.Remote != nil {
			indexes.Put(tx, o.ID, &index{Owner: o, Remote: true, Held: after > 0})
		} else if err := k.editStored(tx, o, limited); err != nil {
			return err
		}
		return record(tx)
	})
}

// IsNew reports whether the owner is known never to have had a secret.
func (k *Keeper) IsNew(tx *ledger.Tx, o Owner) bool {
	return k.Remote == nil && indexes.Revision(tx, o.ID) == 0
}

// Create gives an owner that [Keeper.IsNew] its first secrets.
func (k *Keeper) Create(tx *ledger.Tx, o Owner, all api.Secrets) { k.store(tx, o, nil, all) }

func (k *Keeper) editStored(tx *ledger.Tx, o Owner, edit func(api.Secrets) error) error {
	before, err := k.load(tx, o)
	if err != nil {
		return err
	}
	after := maps.Clone(before)
	if err := edit(after); err != nil {
		return err
	}
	k.store(tx, o, before, after)
	return nil
}

func (k *Keeper) store(tx *ledger.Tx, o Owner, before, after api.Secrets) {
	for key := range before {
		if _, stays := after[key]; !stays {
			values.Delete(tx, o.ID+"/"+key)
		}
	}
	for key, value := range after {
		if old, was := before[key]; !was || !bytes.Equal(old, value) {
			values.Put(tx, o.ID+"/"+key, new(k.DataKey.Seal(label(o, key), value)))
		}
	}
	indexes.Put(tx, o.ID, &index{Owner: o, Keys: after.Keys()})
}

func label(o Owner, key string) string { return string(values) + o.ID + "/" + key }

func (k *Keeper) load(tx *ledger.Tx, o Owner) (all api.Secrets, err error) {
	all = api.Secrets{}
	i := indexes.Get(tx, o.ID)
	if i == nil {
		return all, nil
	}
	// To say that there are none would have agents delete theirs.
	if i.Remote {
		return nil, api.Errorf(api.CodeUnavailable, "the secrets of %s are in Vault, and this server has no --vault-addr", o)
	}
	for _, key := range i.Keys {
		if sealed := values.Get(tx, o.ID+"/"+key); sealed != nil {
			if all[key], err = k.DataKey.Open(label(o, key), *sealed); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

// move takes values that were stored before there was a remote there, and
// reports whether the remote should now have any.
func (k *Keeper) move(ctx context.Context, o Owner) (held bool, err error) {
	err = k.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		i := indexes.Get(tx, o.ID)
		if i == nil || i.Remote {
			held = i != nil && i.Held
			return nil
		}
		stored, err := k.load(tx, o)
		if err != nil || tx.Err() != nil {
			return err
		}
		held = len(stored) > 0
		i.deleteValues(tx)
		indexes.Put(tx, o.ID, &index{Owner: o, Remote: true, Held: held})
		return k.Remote.Update(ctx, o, func(all api.Secrets) error {
			// Another caller may have moved them, and changed one since.
			maps.Copy(stored, all)
			maps.Copy(all, stored)
			return nil
		})
	})
	return held, err
}

// MoveAll moves every value that is still in the store to the remote.
func (k *Keeper) MoveAll(ctx context.Context) error {
	return k.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, i := range indexes.Scan(tx, "") {
			if i.Remote {
				continue
			}
			if _, err := k.move(ctx, i.Owner); err != nil {
				return err
			}
		}
		return nil
	})
}

// Drop deletes what the store has of an owner's secrets, and notes the owner in [Drops].
func (k *Keeper) Drop(tx *ledger.Tx, o Owner) {
	i := indexes.Get(tx, o.ID)
	if i != nil {
		i.deleteValues(tx)
		indexes.Delete(tx, o.ID)
	}
	if k.Remote != nil || i != nil && i.Remote {
		Drops.Put(tx, o.ID, new(tx.Now()))
	}
}

func (i *index) deleteValues(tx *ledger.Tx) {
	for _, key := range i.Keys {
		values.Delete(tx, i.Owner.ID+"/"+key)
	}
}

// Follow calls changed with each owner of secrets, and again whenever they change, until ctx ends.
func (k *Keeper) Follow(ctx context.Context, changed func(Owner)) {
	indexes.Follow(ctx, k.Ledger, ledger.Follower[index]{Changed: func(_ string, i *index) {
		if i != nil {
			changed(i.Owner)
		}
	}})
}
