package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// This file opens the store's header, or creates it, and decides which stores a server may start on.

var errNoHeader = fmt.Errorf("%w: it has records, but no header", store.ErrDamaged)

// unauthenticatedKeys returns the keys of the records that have no MAC. The header protects itself. The claim of a
// restore is read before any key is known. The anchor must never be rewritten, and nothing depends on its value.
func unauthenticatedKeys() []string {
	return []string{datakey.HeaderKey, restoreClaimKey, replicas.AnchorKey}
}

// unseal loads the data key, and creates it if the store is new.
func (d *Dir) unseal(ctx context.Context) error {
	// The listing comes first. A header commits no later than any other record, so a store that has records now, and no
	// header afterwards, is not being set up by another server.
	anyRecords, err := d.engine.List(ctx, "", "", 1)
	if err != nil {
		return err
	}

	found, err := d.DataKey.Load(ctx, d.KeyLock)
	if err == nil && !found {
		err = d.initialize(ctx, len(anyRecords) > 0)
	}
	if err != nil {
		return d.explainLoad(err)
	}
	return d.checkNotRolledBack()
}

// initialize writes the header of a store that has none, if the store is really new.
func (d *Dir) initialize(ctx context.Context, hasRecords bool) error {
	if err := d.Ledger.View(ctx, d.checkNoRestore); err != nil {
		return err
	}
	switch {
	case hasRecords:
		return errNoHeader
	case !d.Shared() && d.has(idFile):
		return d.storeLost()
	case d.Shared() && (d.has(StoreFile) || d.has(datastoreFile)):
		return invalid("the server in %s has run before, and %s has none of its records: "+
			"it would start with an empty store and another pin", d.Path, d.StoreName()).
			WithHint("check --datastore; copy the records there with `muster backup` and " +
				"`muster restore --datastore`; or, to start with an empty store, use another --data-dir")
	}

	if err := d.ensureToken(); err != nil {
		return err
	}
	return d.DataKey.Create(ctx, d.Ledger, d.KeyLock, func(tx *ledger.Tx) error {
		tx.Audit(audit.ActorServer, audit.Initialize, "server/"+d.ID, "")
		return d.checkNoRestore(tx)
	})
}

func (d *Dir) checkNoRestore(tx *ledger.Tx) error {
	if restoreClaims.Get(tx, restoreClaimName) == nil {
		return nil
	}
	return invalid("a restore into the store in %s has not finished", d.StoreName()).
		WithHint("wait for the restore, or run `muster restore` again")
}

// explainLoad adds the fix to an error of [datakey.Keyring.Load].
func (c Config) explainLoad(err error) error {
	if errors.Is(err, seal.ErrWrongToken) {
		return invalid("the server token is wrong: it does not open the store in %s", c.StoreName()).
			WithHint("pass the store's token with --token-file; nothing was changed")
	}
	return explainUnlock("the store in "+c.StoreName(), err)
}

// explainUnlock adds the fix to the errors that a store and a backup have in common. subject names which one it is.
func explainUnlock(subject string, err error) error {
	if _, unknown := errors.AsType[*datakey.FormatError](err); unknown {
		return invalid("%s %v", subject, err).WithHint("use the newer muster that wrote it; nothing was changed")
	}
	if _, needed := errors.AsType[*datakey.SealKeyNeededError](err); needed {
		return invalid("cannot open %s: %v", subject, err).
			WithHint("pass --seal-key, with --pkcs11-pin-file or the --vault flags; nothing was changed")
	}
	if failure, failed := errors.AsType[*datakey.SealKeyError](err); failed {
		explained := api.Errorf(api.CodeUnavailable, "cannot use %s: %v", subject, err).
			WithHint("check --seal-key; nothing was changed")
		if cause, ok := errors.AsType[*api.Error](failure.Cause); ok {
			explained.Code = cause.Code
			explained.Hint = cmp.Or(cause.Hint, explained.Hint)
		}
		return explained
	}
	return err
}

// CheckStore returns an error unless the store can be read, and is still the store that the server started on.
func (d *Dir) CheckStore(ctx context.Context) error {
	if err := d.Ledger.CheckAnchor(ctx); err != nil {
		return err
	}
	if err := d.DataKey.Refresh(ctx); err != nil {
		return fmt.Errorf("%w: %w", ledger.ErrStore, err)
	}
	return nil
}

// CheckWritable returns an error if the store is full, or has refused the latest write. It writes nothing.
func (d *Dir) CheckWritable() error { return d.Store.CheckWritable() }
