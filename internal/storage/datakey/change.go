package datakey

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// The methods in this file change the header, each in one commit.

// ErrUnfinished means that [Keyring.Finish] must be called before another rotation can begin.
var ErrUnfinished = errors.New("the store's records are still being rewritten")

// replace writes a header in place of the header of base, together with the changes of also, and loads the result.
func (k *Keyring) replace(ctx context.Context, l *ledger.Ledger, base *view, h header, also func(*ledger.Tx)) error {
	err := l.Update(ctx, func(tx *ledger.Tx) error {
		if headers.Revision(tx, "") != base.revision {
			return ErrChanged
		}
		headers.Put(tx, "", &h)
		also(tx)
		return nil
	})
	if err != nil {
		return err
	}
	return k.Refresh(ctx)
}

// nextHeader returns a header of format 2 that has the key of v, a later generation, and no staged key.
func (v *view) nextHeader(wrapped seal.Wrapped, s state) header {
	s.Generation = v.Generation + 1
	return header{Format: Format, Envelope: newEnvelope(wrapped, v.key, s)}
}

// CheckLock returns nil if the lock unwraps the current data key, and would wrap a key in the same way.
func (k *Keyring) CheckLock(ctx context.Context, lock Lock) error {
	return k.current.Load().checkLock(ctx, lock)
}

func (v *view) checkLock(ctx context.Context, lock Lock) error {
	if lock.SealKey != nil && v.header.DataKey.SealKey == "" {
		return seal.ErrWrongToken
	}
	_, err := lock.unwrap(ctx, v.header.Format, v.header.DataKey)
	return err
}

// Rewrap makes another lock open the store, in place of the current lock. It keeps the data key. It drops a staged key,
// which the earlier lock may still open. It returns false if there was nothing to change.
func (k *Keyring) Rewrap(ctx context.Context, l *ledger.Ledger, lock Lock, actor string) (changed bool, err error) {
	v := k.current.Load()
	if v.header.Staged == nil && v.checkLock(ctx, lock) == nil {
		return false, nil
	}

	wrapped, err := lock.wrap(ctx, v.header.Format, v.key)
	if err != nil {
		return false, err
	}
	h := header{Format: PlainFormat, Envelope: Envelope{DataKey: wrapped}}
	if v.header.Format == Format {
		h = v.nextHeader(wrapped, v.state)
	}

	var detail string
	if lock.SealKey != nil {
		detail = "seal key " + lock.SealKey.URI()
	}
	return true, k.replace(ctx, l, v, h, func(tx *ledger.Tx) { tx.Audit(actor, audit.RotateToken, "store", detail) })
}

// BeginUpgrade changes the header to format 2, unless it has that format already. The lock must open the store.
func (k *Keyring) BeginUpgrade(ctx context.Context, l *ledger.Ledger, lock Lock, actor string) error {
	v := k.current.Load()
	if v.header.Format == Format {
		return nil
	}
	if err := v.checkLock(ctx, lock); err != nil {
		return err
	}

	wrapped, err := lock.wrap(ctx, Format, v.key)
	if err != nil {
		return err
	}
	return k.replace(ctx, l, v, v.nextHeader(wrapped, state{Upgrading: true}), func(tx *ledger.Tx) {
		tx.Audit(actor, audit.UpgradeStore, "store", "begun")
	})
}

// Staging is a new data key that is in the header, and that is not in use yet.
type Staging struct {
	// Revision is the revision of the header that holds the key.
	Revision store.Revision
	staged   *view
	key      *seal.Key
}

// Stage puts a new data key into the header, wrapped with the lock. It replaces any key that was staged before.
// newToken says that the lock differs from the lock of the current key.
func (k *Keyring) Stage(ctx context.Context, l *ledger.Ledger, lock Lock, newToken bool) (*Staging, error) {
	v := k.current.Load()
	switch {
	case v.header.Format == PlainFormat:
		return nil, ErrPlainFormat
	case v.Upgrading || v.previous != nil:
		return nil, ErrUnfinished
	}

	key := seal.NewKey()
	wrapped, err := lock.wrap(ctx, Format, key)
	if err != nil {
		return nil, err
	}
	promoted := state{
		Generation: v.Generation + 2,
		Previous:   key.SealKey(previousKeyLabel, v.key),
		NewToken:   newToken,
		Dropped:    v.Dropped,
	}
	h := v.nextHeader(v.header.DataKey, v.state)
	h.Staged = new(newEnvelope(wrapped, key, promoted))

	if err := k.replace(ctx, l, v, h, func(*ledger.Tx) {}); err != nil {
		return nil, err
	}
	staged := k.current.Load()
	if staged.header.Staged == nil {
		return nil, ErrChanged
	}
	if _, err := staged.header.Staged.openWith(key); err != nil {
		return nil, ErrChanged
	}
	return &Staging{Revision: staged.revision, staged: staged, key: key}, nil
}

// TryStaged unwraps the staged key, so that this server is ready for [Keyring.Promote]. It returns the revision of the
// header that it examined, or zero if no key is staged.
func (k *Keyring) TryStaged(ctx context.Context, lock Lock) (store.Revision, error) {
	v := k.current.Load()
	if v.header.Staged == nil {
		return 0, nil
	}
	staged, err := lock.open(ctx, Format, *v.header.Staged)
	if err == nil {
		k.rememberStaged(staged.key)
	}
	return v.revision, err
}

func (k *Keyring) rememberStaged(key *seal.Key) {
	k.loading.Lock()
	defer k.loading.Unlock()
	k.staged = key
}

// Promote makes every server write with the staged key. It commits together with the changes of also.
func (k *Keyring) Promote(
	ctx context.Context, l *ledger.Ledger, s *Staging, actor string, also func(*ledger.Tx),
) error {
	k.rememberStaged(s.key)
	h := header{Format: Format, Envelope: *s.staged.header.Staged}
	return k.replace(ctx, l, s.staged, h, func(tx *ledger.Tx) {
		tx.Audit(actor, audit.RotateDataKey, "store", "key "+s.key.ID()+" replaces key "+s.staged.key.ID())
		also(tx)
	})
}
