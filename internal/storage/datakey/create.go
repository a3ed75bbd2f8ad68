package datakey

import (
	"cmp"
	"context"

	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// This file gives a store its first header, which is either new or from a backup.

// Create writes the header of a new store, in one transaction with the changes of also. If several servers start
// together on a new store, one commit wins, and the others load what it wrote.
func (k *Keyring) Create(ctx context.Context, l *ledger.Ledger, lock Lock, also func(*ledger.Tx) error) error {
	first := contents{key: seal.NewKey(), state: state{Generation: 1}}
	wrapped, err := lock.wrap(ctx, Format, first.key)
	if err != nil {
		return err
	}
	h := header{Format: Format, Envelope: newEnvelope(wrapped, first.key, first.state)}
	k.Adopt(&Unlocked{view: view{header: h, contents: first}, lock: lock})

	err = l.Update(ctx, func(tx *ledger.Tx) error {
		if HasHeader(tx) {
			return nil
		}
		headers.Put(tx, "", &h)
		return also(tx)
	})

	// If another server has won, the error of Load says best why its header does not open.
	_, loadErr := k.Load(ctx, lock)
	return cmp.Or(loadErr, err)
}

// HasHeader reports whether the store has a header.
func HasHeader(tx *ledger.Tx) bool { return headers.Revision(tx, "") != 0 }

// Unlocked is an envelope that has been opened, and that is not in a store.
type Unlocked struct {
	view view
	lock Lock
}

// Unlock opens the envelope of a backup whose records have the given format.
func Unlock(ctx context.Context, lock Lock, format int, envelope Envelope) (*Unlocked, error) {
	if err := CheckFormat(format); err != nil {
		return nil, err
	}
	opened, err := lock.open(ctx, format, envelope)
	if err != nil {
		return nil, err
	}
	return &Unlocked{view: view{header: header{Format: format, Envelope: envelope}, contents: opened}, lock: lock}, nil
}

// Key returns the data key.
func (u *Unlocked) Key() *seal.Key { return u.view.key }

// PutHeader makes the envelope the store's header.
func (u *Unlocked) PutHeader(tx *ledger.Tx) { headers.Put(tx, "", &u.view.header) }

// Adopt makes the keyring use keys whose header is not in the store yet. Commits then succeed for as long as the store
// has no header.
func (k *Keyring) Adopt(u *Unlocked) {
	k.loading.Lock()
	defer k.loading.Unlock()

	k.lock = u.lock
	k.current.Store(&u.view)
}
