package datadir

import (
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/test/must"
)

func TestServerDoesNotStartOnAHeaderThatAcceptsADroppedKey(t *testing.T) {
	ctx := t.Context()
	config := Config{Path: t.TempDir(), Log: slog.New(slog.DiscardHandler), Now: time.Now}
	d := must.Get(Open(ctx, config))
	oldKey := d.DataKey.Status().Key.ID()
	readHeader := func() []byte { return must.Get(d.engine.Get(ctx, datakey.HeaderKey)).Value }

	beforeRotation := readHeader()
	staging := must.Get(d.DataKey.Stage(ctx, d.Ledger, d.KeyLock, false))
	must.Do(d.DataKey.Promote(ctx, d.Ledger, staging, "test", func(*ledger.Tx) {}))
	duringRotation := readHeader()

	// A server can restart in the middle of a rotation.
	must.Do(d.RememberHeader())
	must.Do(d.Close())
	d = must.Get(Open(ctx, config))

	must.Do(d.DataKey.Finish(ctx, datakey.Rewrite{Ledger: d.Ledger, Records: d.Store}))
	afterRotation := readHeader()
	must.Do(d.RememberHeader())
	must.Do(d.Close())

	startWith := func(header []byte) error {
		db := must.Get(bolt.Open(config.File(StoreFile)))
		must.Get(db.Commit(ctx, store.Txn{Writes: []store.Write{{Key: datakey.HeaderKey, Value: header}}}))
		must.Do(db.Close())

		started, err := Open(ctx, config)
		if err != nil {
			return err
		}
		return started.Close()
	}
	must.Fail(t, startWith(beforeRotation), api.CodeInvalid, "has gone back to data key "+oldKey)
	must.Fail(t, startWith(duringRotation), api.CodeInvalid, "has gone back to data key "+oldKey)
	must.Do(startWith(afterRotation))

	// The error's hint says to delete the file after a restore.
	must.Do(os.Remove(config.File(authenticatedFile)))
	must.Do(startWith(beforeRotation))
}
