package authenticated

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// maxRefusals limits how many refused records are remembered and logged. Further records are still refused.
const maxRefusals = 1000

// refusals remembers the records that were refused, so that each one is logged once and can be reported later.
type refusals struct {
	log *slog.Logger

	mu        sync.Mutex
	revisions map[string]store.Revision
}

func (r *refusals) add(entry store.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()

	revision, known := r.revisions[entry.Key]
	if revision == entry.Revision || !known && len(r.revisions) >= maxRefusals {
		return
	}
	if r.revisions == nil {
		r.revisions = map[string]store.Revision{}
	}
	r.revisions[entry.Key] = entry.Revision
	r.log.Error("refused a record that no muster server wrote: someone else can write to the store",
		"record", fmt.Sprintf("%.200s", entry.Key))
}

func (r *refusals) remove(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.revisions, key)
}

// RefusedKeys returns the sorted keys of the records that this store has refused.
func (s *Store) RefusedKeys() []string {
	s.refusals.mu.Lock()
	defer s.refusals.mu.Unlock()
	return slices.Sorted(maps.Keys(s.refusals.revisions))
}

// RecheckRefused forgets the refused records that have since been deleted or repaired.
func (s *Store) RecheckRefused(ctx context.Context) error {
	for _, key := range s.RefusedKeys() {
		_, err := s.Get(ctx, key)
		if err == nil {
			s.refusals.remove(key)
		} else if !errors.Is(err, store.ErrNotAuthentic) {
			return err
		}
	}
	return nil
}
