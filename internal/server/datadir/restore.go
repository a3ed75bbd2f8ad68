package datadir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/server/adminkeys"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/backup"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/authenticated"
)

// A restore takes many commits. The first commit writes a claim, which keeps servers out of the store. Each later
// commit checks that the claim is unchanged. The last commit replaces the claim with the store's header.
const restoreClaims ledger.Table[string] = "meta/"

const (
	restoreClaimName = "restoring"
	restoreClaimKey  = string(restoreClaims) + restoreClaimName
)

// maxRestoreBatchBytes leaves room for the MAC of each record.
const maxRestoreBatchBytes = store.MaxBytes - store.MaxOps*authenticated.Overhead

var errSuperseded = errors.New("another restore into this store has begun, so this restore has stopped")

// RestoreSteps are the caller's own steps of a restore. An error from any of them ends the restore.
type RestoreSteps struct {
	// Inspect is called with each record of the backup, and then Prepare is called. Nothing has been written yet.
	Inspect func(backup.Record) error
	Prepare func(BackupSummary) error
	// Complete is called when the records are in the store, and before any server can use the store.
	Complete func(context.Context, *Dir) error
}

// Restore fills an empty store from a backup file. It writes nothing unless the whole file can be decrypted. If it is
// interrupted, no server accepts the store until the restore has been run again.
func Restore(ctx context.Context, config Config, from string, steps RestoreSteps) (err error) {
	source, err := openBackup(ctx, config, from, steps.Inspect)
	if err != nil {
		return err
	}
	defer source.file.Close()
	if err := steps.Prepare(source.summary); err != nil {
		return err
	}

	r := &restorer{backupFile: source, steps: steps, dir: &Dir{Config: config}, claim: rand.Text()}
	defer func() { err = errors.Join(config.Explain(err), r.dir.Close()) }()
	if !config.Shared() {
		if err := r.dir.lock(); err != nil {
			return err
		}
	}
	if err := r.dir.openStore(offlineChain); err != nil {
		return err
	}
	r.dir.DataKey.Adopt(r.keys)

	for _, step := range []func(context.Context) error{r.claimStore, r.clear, r.fill, r.complete, r.finish} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// restorer is one run of [Restore].
type restorer struct {
	*backupFile
	steps RestoreSteps
	dir   *Dir
	// claim identifies this run.
	claim string
	// claimUnchanged makes a commit fail if another run has claimed the store.
	claimUnchanged store.Check
}

// claimStore accepts an empty store, or a store that an unfinished restore has left.
func (r *restorer) claimStore(ctx context.Context) error {
	err := r.dir.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		found, err := r.dir.engine.List(ctx, "", "", 1)
		if err != nil {
			return err
		}
		if datakey.HasHeader(tx) || len(found) > 0 && restoreClaims.Get(tx, restoreClaimName) == nil {
			return invalid("the store in %s already has data, and a restore never replaces data", r.dir.StoreName()).
				WithHint("restore into a new --data-dir, or an etcd that has no keys under /muster/; " +
					"nothing was written")
		}
		restoreClaims.Put(tx, restoreClaimName, &r.claim)
		return nil
	})
	if err != nil {
		return err
	}

	return r.dir.Ledger.View(ctx, func(tx *ledger.Tx) error {
		r.claimUnchanged = store.Check{
			Key:      restoreClaimKey,
			Revision: restoreClaims.Revision(tx, restoreClaimName),
		}
		return r.checkClaim(tx)
	})
}

func (r *restorer) checkClaim(tx *ledger.Tx) error {
	if claim := restoreClaims.Get(tx, restoreClaimName); claim == nil || *claim != r.claim {
		return errSuperseded
	}
	return nil
}

func (r *restorer) transaction(writes []store.Write) store.Txn {
	return store.Txn{Checks: []store.Check{r.claimUnchanged}, Writes: writes}
}

func (r *restorer) commit(ctx context.Context, writes []store.Write) error {
	_, err := r.dir.Store.Commit(ctx, r.transaction(writes))
	if _, conflict := errors.AsType[*store.ConflictError](err); conflict {
		return errSuperseded
	}
	if err != nil {
		return notFinished(err)
	}
	return nil
}

// clear removes the records of an unfinished restore, which may have come from another backup.
func (r *restorer) clear(ctx context.Context) error {
	for {
		page, err := r.dir.engine.List(ctx, "", "", store.MaxOps)
		if err != nil {
			return err
		}

		var deletions []store.Write
		for _, entry := range page {
			if entry.Key != r.claimUnchanged.Key {
				deletions = append(deletions, store.Write{Key: entry.Key})
			}
		}
		if deletions == nil {
			return nil
		}
		if err := r.commit(ctx, deletions); err != nil {
			return err
		}
	}
}

// fill writes the backup's records, in batches that are as large as the store allows.
func (r *restorer) fill(ctx context.Context) error {
	var batch []store.Write
	now := r.dir.Now().UTC()
	err := r.read(func(record backup.Record) error {
		if record.Key == settingsKey || ledger.IsAuditHold(record.Key) {
			return nil
		}
		value := records.Restored(record.Key, record.Value, r.header.CreatedAt, now)
		write := store.Write{Key: record.Key, Value: adminkeys.Restored(record.Key, value)}

		batch = append(batch, write)
		if len(batch) <= store.MaxOps && r.transaction(batch).Size() <= maxRestoreBatchBytes {
			return nil
		}
		full := batch[:len(batch)-1]
		batch = []store.Write{write}
		return r.commit(ctx, full)
	})
	if err != nil {
		return err
	}
	return r.commit(ctx, batch)
}

// complete runs the caller's last step. The ledger is anchored to the claim, so its commits check the claim too.
func (r *restorer) complete(ctx context.Context) error {
	if err := restoreClaims.Anchor(ctx, r.dir.Ledger, restoreClaimName); err != nil {
		return notFinished(err)
	}

	err := r.dir.Ledger.View(ctx, r.checkClaim)
	if err == nil {
		err = r.steps.Complete(ctx, r.dir)
	}
	if err == nil || errors.Is(err, errSuperseded) {
		return err
	}
	if anchorErr := r.dir.Ledger.CheckAnchor(ctx); errors.Is(anchorErr, ledger.ErrReplaced) {
		return errSuperseded
	}
	return notFinished(err)
}

func notFinished(cause error) error {
	return fmt.Errorf("the restore has not finished, so run it again: %w", cause)
}

func (r *restorer) finish(ctx context.Context) error {
	// The backup may be from before the store was upgraded, or before its data key was rotated.
	if _, err := atomicfile.Remove(r.dir.File(authenticatedFile)); err != nil {
		return err
	}
	if !r.dir.Shared() {
		if _, err := atomicfile.Remove(r.dir.File(datastoreFile)); err != nil {
			return err
		}
	}

	err := r.dir.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if err := r.checkClaim(tx); err != nil {
			return err
		}
		restoreClaims.Delete(tx, restoreClaimName)
		r.keys.PutHeader(tx)
		detail := "from the backup of " + r.header.CreatedAt.Format(time.RFC3339)
		tx.Audit(audit.ActorOffline, audit.Restore, "store", detail)
		return nil
	})
	if errors.Is(err, ledger.ErrStore) {
		return fmt.Errorf("the store failed during the last step of the restore, so run it again; "+
			"if the command then reports that the store already has data, the restore was complete: %w", err)
	}
	return err
}
