package ledger

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/must"
)

// rewindable is a store that can be restored from a snapshot. As in etcd, the snapshot keeps its old revisions.
type rewindable struct {
	*storetest.Faulty
	t    *testing.T
	path string
}

func newRewindable(t *testing.T) *rewindable {
	s := &rewindable{t: t, path: filepath.Join(t.TempDir(), "db")}
	s.Faulty = &storetest.Faulty{Store: must.Get(bolt.Open(s.path))}
	t.Cleanup(func() { must.Do(s.Close()) })
	must.Get(s.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "numbers/anchor", Value: []byte("1")}}}))
	return s
}

func (s *rewindable) snapshot() (restore func()) {
	saved := must.Get(os.ReadFile(s.path))
	return func() {
		must.Do(errors.Join(s.Close(), os.WriteFile(s.path, saved, 0o600)))
		s.Store = must.Get(bolt.Open(s.path))
	}
}

func (s *rewindable) server(name string) *Ledger {
	l := Open(s, name, time.Now)
	s.t.Cleanup(l.Close)
	l.EnableReadCache()
	must.Do(errors.Join(l.Update(s.t.Context(), increment(name)), numbers.Anchor(s.t.Context(), l, "anchor")))
	return l
}

func unaudited(tx *Tx) error {
	numbers.Put(tx, "quiet", new(1))
	return nil
}

func TestStoreThatWentBackDecidesNothingHoweverFarOthersHaveTakenIt(t *testing.T) {
	for _, laterRevisions := range []int{0, 1, 10} {
		s := newRewindable(t)
		ctx := t.Context()
		l := s.server("a")
		restore := s.snapshot()
		must.Do(l.Update(ctx, unaudited))
		restore()
		for range laterRevisions {
			must.Get(s.Commit(ctx, store.Txn{Writes: []store.Write{{Key: "other", Value: []byte("1")}}}))
		}
		for what, err := range map[string]error{
			"an audited write":   l.Update(ctx, increment("a")),
			"another write":      l.Update(ctx, unaudited),
			"an optimistic read": l.UpdateOptimistic(ctx, func(*Tx) error { return nil }),
			"a refusal":          l.View(ctx, func(*Tx) error { return context.Canceled }),
		} {
			if !errors.Is(err, ErrStore) || !errors.Is(err, ErrReplaced) {
				t.Errorf("%s, %d revisions later: %v", what, laterRevisions, err)
			}
		}
		restarted := s.server("a")
		must.Equal(t, "entries after a restart", len(must.Get(restarted.AuditLog(ctx))), 2)
	}
}

func TestServerThatLostNoWriteIsToldByOneThatDid(t *testing.T) {
	s := newRewindable(t)
	ctx := t.Context()
	busy := s.server("busy")
	idle := s.server("idle")
	restore := s.snapshot()
	must.Do(busy.Update(ctx, unaudited))
	restore()
	must.Fail(t, busy.CheckAnchor(ctx), "", "gone back")
	must.Fail(t, idle.CheckAnchor(ctx), "", ErrReplaced.Error())

	restarted := s.server("idle")
	must.Fail(t, busy.CheckAnchor(ctx), "", ErrReplaced.Error())
	must.Do(restarted.CheckAnchor(ctx))
}

func TestFailedWriteIsNotTakenForARestore(t *testing.T) {
	for _, fault := range storetest.Faults {
		s := newRewindable(t)
		ctx := t.Context()
		l := s.server("a")
		s.FailAfter(0, fault)
		must.Fail(t, l.Update(ctx, unaudited), "", storetest.ErrInjected.Error())
		must.Do(errors.Join(l.CheckAnchor(ctx), l.UpdateOptimistic(ctx, func(*Tx) error { return nil })))
		must.Do(l.Update(ctx, increment("a")))
		must.Equal(t, "entries", len(must.Get(l.AuditLog(ctx))), 2)
	}
}
