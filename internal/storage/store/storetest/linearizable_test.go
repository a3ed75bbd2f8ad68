package storetest

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/test/must"
)

// stale answers every Get of a key with the result of the first Get.
type stale struct {
	store.Store
	first sync.Map
}

func (s *stale) Get(ctx context.Context, key string) (store.Entry, error) {
	entry, _ := s.first.LoadOrStore(key, must.Get(s.Store.Get(ctx, key)))
	return entry.(store.Entry), nil
}

func TestStaleReadsAreNotLinearizable(t *testing.T) {
	s := must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))
	defer s.Close()
	must.Fail(t, Linearizable(t.Context(), func() {}, &stale{Store: s}), "", "not linearizable")
}
