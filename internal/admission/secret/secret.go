// Package secret keeps the secrets of members and grants.
//
// A [Keeper] holds the values in one of two places. By default they are in the store, each sealed under the data key
// (stored.go). If the server has a [Remote], such as Vault, the values are there instead (remote.go). Values that were
// stored before the remote was configured move to the remote on first use. They never move back.
//
// In both cases, the store has one index record for each [Owner], and every change of a secret rewrites that record.
// Changes can therefore be audited and followed in the same way, wherever the values are.
//
// An agent deletes its copy of a secret that the server no longer lists, and the server generates a secret that is
// missing. A keeper that cannot reach the values therefore returns an error, and never an empty set.
//
// This package does not decide who may read or change a secret. Its callers do.
package secret

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Kind says whether an [Owner] is a member or a grant.
type Kind string

// The values of [Kind].
const (
	Member Kind = "member"
	Grant  Kind = "grant"
)

// Owner is the member or the grant that a set of secrets belongs to. Secrets are stored by ID, so a later owner with
// the same name does not inherit them.
type Owner struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	ID   string `json:"id"`
}

// String returns the kind and the name, as in "member/worker-1".
func (o Owner) String() string { return string(o.Kind) + "/" + o.Name }

// indexes holds the index of each owner that has ever had a secret, by the owner's ID.
const indexes ledger.Table[index] = "secret-sets/"

// index says where the values of one owner are.
type index struct {
	Owner Owner `json:"owner"`
	// Keys lists the keys that have a value in the store.
	Keys []string `json:"keys,omitempty"`
	// Remote is true if the values are in the remote.
	Remote bool `json:"remote,omitempty"`
	// RemoteHasValues is true if the remote had at least one value after the last change.
	RemoteHasValues bool `json:"held,omitempty"`
}

// Drops lists the deleted owners whose values the remote may still have. It maps the owner's ID to the time of the
// deletion.
//
// Only these owners' values are deleted from the remote. An ID that is merely missing from the store is not enough,
// because the store may have been restored from a backup that is older than that member.
const Drops ledger.Table[time.Time] = "vault-drops/"

// Keeper reads and changes all the secrets of one store.
type Keeper struct {
	Ledger  *ledger.Ledger
	DataKey seal.Sealer
	// Remote is nil if the values are kept in the store.
	Remote Remote
}

// Read returns an owner's secrets.
func (k *Keeper) Read(ctx context.Context, o Owner) (api.Secrets, error) {
	if k.Remote != nil {
		return k.readRemote(ctx, o)
	}

	var secrets api.Secrets
	err := k.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		secrets, err = k.readStored(tx, o)
		return err
	})
	return secrets, err
}

// Change calls edit to change an owner's secrets. It then calls record in the transaction that commits the change, so
// that the caller can add an audit entry. Both functions may be called more than once.
//
// If the values are in the store, an error from record undoes the change. If they are in the remote, the remote has
// already been changed when record is called.
func (k *Keeper) Change(
	ctx context.Context, o Owner, edit func(api.Secrets) error, record func(*ledger.Tx) error,
) error {
	edit = withLimit(o, edit)
	if k.Remote != nil {
		return k.changeRemote(ctx, o, edit, record)
	}

	return k.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if err := k.editStored(tx, o, edit); err != nil {
			return err
		}
		return record(tx)
	})
}

// withLimit wraps edit so that it cannot take an owner above [api.MaxSecrets]. An owner can already be above the limit,
// if someone wrote to the remote directly. Such an owner can still change and delete secrets.
func withLimit(o Owner, edit func(api.Secrets) error) func(api.Secrets) error {
	return func(secrets api.Secrets) error {
		limit := max(len(secrets), api.MaxSecrets)
		if err := edit(secrets); err != nil {
			return err
		}
		if len(secrets) > limit {
			return api.Errorf(api.CodeTooLarge,
				"%s would have %d secrets, and the limit is %d", o, len(secrets), api.MaxSecrets)
		}
		return nil
	}
}

// IsNew reports whether the owner is known never to have had a secret. With a remote, that is never known.
func (k *Keeper) IsNew(tx *ledger.Tx, o Owner) bool {
	return k.Remote == nil && indexes.Revision(tx, o.ID) == 0
}

// Create stores an owner's first secrets in the caller's transaction. [Keeper.IsNew] must be true for the owner.
func (k *Keeper) Create(tx *ledger.Tx, o Owner, secrets api.Secrets) {
	k.writeStored(tx, o, nil, secrets)
}

// Drop deletes an owner's secrets from the store. If the remote may have values of the owner, Drop adds the owner to
// [Drops].
func (k *Keeper) Drop(tx *ledger.Tx, o Owner) {
	idx := indexes.Get(tx, o.ID)
	if idx != nil {
		deleteStored(tx, idx)
		indexes.Delete(tx, o.ID)
	}

	wasRemote := idx != nil && idx.Remote
	if k.Remote != nil || wasRemote {
		Drops.Put(tx, o.ID, new(tx.Now()))
	}
}

// Follow calls changed once for each owner of secrets, and again whenever an owner's secrets change. It returns when
// ctx ends.
func (k *Keeper) Follow(ctx context.Context, changed func(Owner)) {
	indexes.Follow(ctx, k.Ledger, ledger.Follower[index]{Changed: func(_ string, idx *index) {
		if idx != nil {
			changed(idx.Owner)
		}
	}})
}
