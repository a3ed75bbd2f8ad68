package secret

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Remote holds the values of secrets outside the store. Its own failures are [*api.Error] values with a temporary code.
type Remote interface {
	// Read returns an owner's values. It returns nil if nothing was ever stored for the owner.
	Read(context.Context, Owner) (api.Secrets, error)
	// Update calls edit on the owner's values, and stores the result. It may call edit more than once.
	Update(ctx context.Context, o Owner, edit func(api.Secrets) error) error
}

func (k *Keeper) readRemote(ctx context.Context, o Owner) (api.Secrets, error) {
	expectValues, err := k.moveToRemote(ctx, o)
	if err != nil {
		return nil, err
	}

	secrets, err := k.Remote.Read(ctx, o)
	if err != nil || secrets != nil {
		return secrets, err
	}
	if expectValues {
		// The server may be using the wrong Vault or mount. An empty set would make the server generate new secrets,
		// and make agents delete the secrets that they have.
		return nil, api.Errorf(api.CodeUnavailable, "Vault had secrets of %s, and now has no such path: "+
			"check --vault-addr and --vault-mount; to start again without the old secrets, put a secret", o)
	}
	return api.Secrets{}, nil
}

// changeRemote changes the values in the remote first, and then commits the index together with the caller's record.
func (k *Keeper) changeRemote(
	ctx context.Context, o Owner, edit func(api.Secrets) error, record func(*ledger.Tx) error,
) error {
	if _, err := k.moveToRemote(ctx, o); err != nil {
		return err
	}

	var hasValues bool
	err := k.Remote.Update(ctx, o, func(secrets api.Secrets) error {
		err := edit(secrets)
		hasValues = len(secrets) > 0
		return err
	})
	if err != nil {
		return err
	}

	return k.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		indexes.Put(tx, o.ID, &index{Owner: o, Remote: true, RemoteHasValues: hasValues})
		return record(tx)
	})
}

// moveToRemote moves an owner's values from the store to the remote, if they are still in the store. It reports whether
// the remote should now have values of the owner.
//
// The remote is written before the transaction commits, so the store gives up a value only after the remote has it. If
// the commit fails, the next call repeats the move.
func (k *Keeper) moveToRemote(ctx context.Context, o Owner) (hasValues bool, err error) {
	err = k.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		idx := indexes.Get(tx, o.ID)
		if idx == nil || idx.Remote {
			hasValues = idx != nil && idx.RemoteHasValues
			return nil
		}

		stored, err := k.readStored(tx, o)
		if err != nil {
			return err
		}
		if tx.Err() != nil {
			return nil // a read failed, so stored may be incomplete; Update returns that failure
		}
		hasValues = len(stored) > 0

		deleteStored(tx, idx)
		indexes.Put(tx, o.ID, &index{Owner: o, Remote: true, RemoteHasValues: hasValues})
		return k.Remote.Update(ctx, o, func(remote api.Secrets) error {
			// A value that is already in the remote wins. Another caller may have moved it, and then changed it.
			for key, value := range stored {
				if _, exists := remote[key]; !exists {
					remote[key] = value
				}
			}
			return nil
		})
	})
	return hasValues, err
}

// MoveAll moves every value that is still in the store to the remote.
func (k *Keeper) MoveAll(ctx context.Context) error {
	return k.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, idx := range indexes.Scan(tx, "") {
			if idx.Remote {
				continue
			}
			if _, err := k.moveToRemote(ctx, idx.Owner); err != nil {
				return err
			}
		}
		return nil
	})
}
