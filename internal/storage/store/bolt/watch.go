package bolt

import (
	"context"
	"strings"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// watcher is one call of Watch.
type watcher struct {
	prefix  string
	changes chan []store.Entry
	// stopAfterFunc unregisters the function that drops the watcher when its context ends.
	stopAfterFunc func() bool
}

// Watch implements [store.Store].
func (s *Store) Watch(ctx context.Context, prefix string) <-chan []store.Entry {
	w := &watcher{prefix: prefix, changes: make(chan []store.Entry, store.WatchBacklog)}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	w.stopAfterFunc = context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.drop(w)
	})
	return w.changes
}

// publish delivers the changes of one commit. It never waits: a watcher whose channel is full is dropped. The caller
// holds s.mu.
func (s *Store) publish(changes []store.Entry) {
	for w := range s.watchers {
		var matching []store.Entry
		for _, change := range changes {
			if strings.HasPrefix(change.Key, w.prefix) {
				matching = append(matching, change)
			}
		}
		if matching == nil {
			continue
		}

		select {
		case w.changes <- matching:
		default:
			s.drop(w)
		}
	}
}

// drop ends a watch, unless the watch has already ended. The caller holds s.mu.
func (s *Store) drop(w *watcher) {
	if _, ok := s.watchers[w]; ok {
		delete(s.watchers, w)
		w.stopAfterFunc()
		close(w.changes)
	}
}

// dropWatchers ends every watch. The caller holds s.mu.
func (s *Store) dropWatchers() {
	for w := range s.watchers {
		s.drop(w)
	}
}
