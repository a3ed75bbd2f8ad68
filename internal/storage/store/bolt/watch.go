package bolt

import (
	"context"
	"strings"

	"github.com/muster-k8s/muster/internal/storage/store"
)

type watcher struct {
	prefix  string
	changes chan []store.Entry
	release func() bool
}

// Watch implements [store.Store].
func (s *Store) Watch(ctx context.Context, prefix string) <-chan []store.Entry {
	w := &watcher{prefix: prefix, changes: make(chan []store.Entry, store.WatchBacklog)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	w.release = context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.drop(w)
	})
	return w.changes
}

// The methods below need s.mu.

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

func (s *Store) drop(w *watcher) {
	if _, ok := s.watchers[w]; ok {
		delete(s.watchers, w)
		w.release()
		close(w.changes)
	}
}

func (s *Store) dropWatchers() {
	for w := range s.watchers {
		s.drop(w)
	}
}
