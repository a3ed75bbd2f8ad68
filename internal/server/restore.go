package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/backup"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// A restore takes many commits. The first writes a claim, which keeps servers
// out and which each of the others checks; the last swaps it for the header.
const restores ledger.Table[string] = "meta/"

const restoreName = "restoring"

// Restored describes a backup that is now a store.
type Restored struct {
	Pin       api.Pin   `json:"pin"`
	CreatedAt time.Time `json:"createdAt"`
	Records   int       `json:"records"`
}

// Restore fills an empty store from a backup. It writes nothing unless the
// whole file opens. If it is cut short, no server takes the store until it has
// been run again.
func Restore(ctx context.Context, config Config, from string) (result Restored, err error) {
	r := &restoring{Server: newServer(config), claim: rand.Text()}
	defer func() { err = errors.Join(err, r.Close()) }()
	token, err := r.neededToken()
	if err != nil {
		return result, err
	}
	if r.file, err = os.Open(from); err != nil {
		return result, invalid("--from: %v", err)
	}
	defer r.file.Close()
	if result, err = r.verify(token); err != nil {
		return result, fmt.Errorf("%s: %w", from, err)
	}
	if !r.shared() {
		if err := r.lockDataDir(); err != nil {
			return result, err
		}
	}
	if err := r.openStore(offlineChain); err != nil {
		return result, err
	}
	for _, step := range []func(context.Context) error{r.begin, r.clear, r.fill, r.finish} {
		if err := step(ctx); err != nil {
			return result, err
		}
	}
	return result, nil
}

type restoring struct {
	*Server
	file   *os.File
	header backup.Header
	// claim is this run's, and claimed checks that it still stands.
	claim   string
	claimed store.Check
}

func (r *restoring) content() io.Reader { return io.NewSectionReader(r.file, 0, math.MaxInt64) }

func (r *restoring) verify(token string) (result Restored, err error) {
	if info, err := r.file.Stat(); err == nil && !info.Mode().IsRegular() {
		return result, invalid("it is not a regular file").WithHint("a backup is read more than once, so save it to a file first")
	}
	if r.header, err = backup.Check(r.content()); err != nil {
		return result, err
	}
	if r.header.StoreFormat != storeFormat {
		return result, invalid("the backup's records have format %d, and this muster reads format %d", r.header.StoreFormat, storeFormat).WithHint("use the newer muster that wrote it")
	}
	if r.dataKey, err = r.header.DataKey.Unwrap(token); errors.Is(err, seal.ErrWrongToken) {
		return result, invalid("the server token is wrong: it does not open the backup").
			WithHint("pass the token that the server had on %s with --token-file; nothing was written", r.header.CreatedAt.Format(time.DateOnly))
	} else if err != nil {
		return result, invalid("%v", err)
	}
	result = Restored{Pin: r.header.Pin, CreatedAt: r.header.CreatedAt}
	err = backup.Read(r.content(), r.dataKey, func(backup.Record) error { result.Records++; return nil })
	return result, err
}

func (r *restoring) begin(ctx context.Context) error {
	err := r.ledger.Update(ctx, func(tx *ledger.Tx) error {
		found, err := r.store.List(ctx, "", "", 1)
		if err != nil {
			return err
		}
		if headers.Revision(tx, headerName) != 0 || len(found) > 0 && restores.Get(tx, restoreName) == nil {
			return invalid("the store in %s already has data, and a restore replaces none", r.storeName()).
				WithHint("restore into a new --data-dir, or an etcd that has no keys under /muster/; nothing was written")
		}
		restores.Put(tx, restoreName, &r.claim)
		return nil
	})
	if err != nil {
		return err
	}
	return r.ledger.View(ctx, func(tx *ledger.Tx) error {
		r.claimed = store.Check{Key: string(restores) + restoreName, Revision: restores.Revision(tx, restoreName)}
		return r.checkClaim(tx)
	})
}

var errOvertaken = errors.New("another restore into this store has begun, and this one has stopped")

func (r *restoring) checkClaim(tx *ledger.Tx) error {
	if claim := restores.Get(tx, restoreName); claim == nil || *claim != r.claim {
		return errOvertaken
	}
	return nil
}

func (r *restoring) commit(ctx context.Context, writes []store.Write) error {
	_, err := r.store.Commit(ctx, store.Txn{Checks: []store.Check{r.claimed}, Writes: writes})
	if _, conflict := errors.AsType[*store.ConflictError](err); conflict {
		return errOvertaken
	} else if err != nil {
		return fmt.Errorf("the restore has not finished, so run it again: %w", err)
	}
	return nil
}

// clear removes what an unfinished restore left, which may be another backup's.
func (r *restoring) clear(ctx context.Context) error {
	for {
		page, err := r.store.List(ctx, "", "", store.MaxOps)
		var deletions []store.Write
		for _, entry := range page {
			if entry.Key != r.claimed.Key {
				deletions = append(deletions, store.Write{Key: entry.Key})
			}
		}
		if err != nil || deletions == nil {
			return err
		}
		if err := r.commit(ctx, deletions); err != nil {
			return err
		}
	}
}

func (r *restoring) fill(ctx context.Context) error {
	var batch []store.Write
	now := r.config.Now().UTC()
	err := backup.Read(r.content(), r.dataKey, func(record backup.Record) error {
		value := roster.Restored(record.Key, record.Value, r.header.CreatedAt, now)
		write := store.Write{Key: record.Key, Value: restoredAdmin(record.Key, value)}
		if batch = append(batch, write); len(batch) <= store.MaxOps && (store.Txn{Checks: []store.Check{r.claimed}, Writes: batch}).Size() <= store.MaxBytes {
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

func (r *restoring) finish(ctx context.Context) error {
	if !r.shared() {
		if _, err := atomicfile.Remove(r.path(datastoreFile)); err != nil {
			return err
		}
	}
	err := r.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if err := r.checkClaim(tx); err != nil {
			return err
		}
		restores.Delete(tx, restoreName)
		headers.Put(tx, headerName, &header{Format: r.header.StoreFormat, DataKey: r.header.DataKey})
		tx.Audit(audit.ActorOffline, audit.Restore, "store", "from the backup of "+r.header.CreatedAt.Format(time.RFC3339))
		return nil
	})
	if errors.Is(err, ledger.ErrStore) {
		return fmt.Errorf("the restore may not have finished, so run it again, and if that finds data in the store, it had: %w", err)
	}
	return err
}
