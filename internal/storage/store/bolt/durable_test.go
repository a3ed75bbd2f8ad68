package bolt

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/lab/disk"
	"github.com/muster-k8s/muster/test/must"
)

// failingStore is a store on a disk whose syncs can be made to fail. Only calls through [disk.Disk.Do] are affected.
type failingStore struct {
	*Store
	*disk.Disk
	t *testing.T
	// good is how many more syncs succeed. All later syncs fail.
	good atomic.Int64
	// synced counts the syncs that succeeded.
	synced atomic.Int64
}

func openFailing(t *testing.T) *failingStore {
	a := &failingStore{Store: open(t), t: t}
	a.repairDisk()
	a.Disk = disk.Watch(t, filepath.Dir(a.db.Path()), func(call disk.Call) disk.Verdict {
		if call.Op == disk.SyncData {
			if a.good.Add(-1) < 0 {
				return disk.Fail
			}
			a.synced.Add(1)
		}
		return disk.Pass
	})
	return a
}

func (a *failingStore) repairDisk() { a.good.Store(1 << 30) }

// fill writes the same value to a hundred keys, which take many pages.
func (a *failingStore) fill(letter string) (err error) {
	var txn store.Txn
	for i := range 100 {
		txn.Writes = append(txn.Writes, store.Write{Key: fmt.Sprint(i), Value: []byte(strings.Repeat(letter, 500))})
	}
	a.Do(func() { _, err = a.Commit(a.t.Context(), txn) })
	return err
}

func (a *failingStore) letter() (letter string, err error) {
	a.Do(func() {
		var entry store.Entry
		entry, err = a.Get(a.t.Context(), "0")
		letter = fmt.Sprintf("%.1s", entry.Value)
	})
	return letter, err
}

func TestCommitWhoseLastSyncFailedIsNotReadUntilItIsDurable(t *testing.T) {
	a := openFailing(t)
	must.Do(a.fill("a"))
	a.good.Store(1)
	must.Fail(t, a.fill("b"), "", "input/output error")
	_, err := a.letter()
	must.Fail(t, err, "", "input/output error")

	a.repairDisk()
	a.synced.Store(0)
	must.Equal(t, "value", must.Get(a.letter()), "b")
	must.Equal(t, "syncs before it was read", a.synced.Load(), 1)
	must.Get(a.letter())
	must.Equal(t, "syncs after another read", a.synced.Load(), 1)
}

func TestCommitIsNotReadDuringItsLastSyncAndOtherKeysAre(t *testing.T) {
	a := &failingStore{Store: open(t), t: t}
	must.Get(a.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "0", Value: []byte("old")}}}))
	read := func(prefix string) error { return a.viewDurable(prefix, func(*bbolt.Bucket) {}) }
	reads := make(chan [2]error, 2)
	a.Disk = disk.Watch(t, filepath.Dir(a.db.Path()), func(call disk.Call) disk.Verdict {
		if call.Op == disk.SyncData {
			reads <- [2]error{read("0"), read("other")}
		}
		return disk.Pass
	})
	must.Do(a.fill("a"))
	must.Equal(t, "reads during the first sync", <-reads, [2]error{})
	must.Equal(t, "reads during the last", <-reads, [2]error{errUnsynced, nil})
	must.Do(read("0"))
}

func TestStoreIsReadWhileItsCommitsAreLost(t *testing.T) {
	a := openFailing(t)
	must.Do(a.fill("a"))
	a.good.Store(0)
	must.Fail(t, a.fill("b"), "", "input/output error")
	must.Equal(t, "value", must.Get(a.letter()), "a")
}

func TestSnapshotOutlastsACommitWhoseLastSyncFailed(t *testing.T) {
	a := openFailing(t)
	for range 4 { // so that the file need not grow, which would wait for the snapshot
		must.Do(a.fill("a"))
	}
	later := make(chan error, 1)
	seen := 0
	must.Do(a.Snapshot(t.Context(), func(e store.Entry) error {
		seen++
		if seen == 1 {
			a.good.Store(1)
			must.Fail(t, a.fill("b"), "", "input/output error")
			a.repairDisk()
			go func() { later <- a.fill("c") }()
			// The next commit either waits for the snapshot, or ends.
			for len(later) == 0 && a.reading.TryRLock() {
				a.reading.RUnlock()
				runtime.Gosched()
			}
		}
		must.Equal(t, "value of "+e.Key, fmt.Sprintf("%.1s", e.Value), "a")
		return nil
	}))
	must.Equal(t, "entries", seen, 100)
	must.Do(<-later)
}
