package bolt

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/must"
)

func open(t *testing.T) *Store {
	s := must.Get(Open(filepath.Join(t.TempDir(), "db")))
	t.Cleanup(func() { must.Do(s.Close()) })
	return s
}

func TestConformance(t *testing.T) {
	storetest.Conformance(t, func(t *testing.T) store.Store { return open(t) })
}

func TestSecondOpenIsRefused(t *testing.T) {
	if _, err := Open(open(t).db.Path()); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v", err)
	}
}

func TestWatcherThatFallsBehindIsClosedAndDelaysNoCommit(t *testing.T) {
	s := open(t)
	s.db.NoSync = true
	changes := s.Watch(t.Context(), "")
	for range store.WatchBacklog + 1 {
		must.Get(s.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "k", Value: []byte("v")}}}))
	}
	received := 0
	for range changes {
		received++
	}
	must.Equal(t, "changes before the close", received, store.WatchBacklog)
}
