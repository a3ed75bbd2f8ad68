package ledger

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// followRetry is the pause before a follower that has lost its watch starts a new watch.
const followRetry = 100 * time.Millisecond

// Follower receives the records of a table and their changes. Its functions are never called concurrently.
type Follower[T any] struct {
	// Changed is called first for each existing record, and then for each change. A nil record means a deletion.
	// Changed may miss a state that was soon replaced, but it never gets an older state after a newer state.
	Changed func(name string, record *T)
	// Current, if set, is called whenever Changed has received the whole table: after the first listing, and again
	// after each recovery from a lost watch.
	Current func()
}

// Follow keeps f up to date until ctx ends. Like a Kubernetes informer, it watches and lists the table, and lists the
// table again whenever the watch is lost.
//
// Follow skips a record that cannot be decoded or is not authentic, so the follower keeps the record's last good state.
// Every transaction that needs the record reports the damage.
func (t Table[T]) Follow(ctx context.Context, l *Ledger, f Follower[T]) {
	s := &subscription[T]{Follower: f, ledger: l, prefix: string(t), seen: map[string]store.Revision{}}
	for {
		s.listAndWatch(ctx)

		select {
		case <-time.After(followRetry):
		case <-ctx.Done():
			return
		}
	}
}

// subscription is the state of one call of Follow.
type subscription[T any] struct {
	Follower[T]
	ledger *Ledger
	prefix string
	// seen holds the latest known revision of each existing key.
	seen map[string]store.Revision
}

// listAndWatch delivers changes until the watch ends or the store fails.
func (s *subscription[T]) listAndWatch(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// The watch starts before the listing, so that no change can fall between the two.
	changes := s.ledger.store.Watch(ctx, s.prefix)
	if err := s.ledger.CheckAnchor(ctx); err != nil {
		return
	}
	if err := s.catchUp(ctx); err != nil {
		return
	}
	if s.Current != nil {
		s.Current()
	}

	for commit := range changes {
		for _, entry := range commit {
			// The listing may already have delivered this state of the record, or a newer state.
			if entry.Revision > s.seen[entry.Key] {
				s.deliver(entry)
			}
		}
	}
}

// catchUp lists the table, and delivers every difference from what the follower has seen.
func (s *subscription[T]) catchUp(ctx context.Context) error {
	present := map[string]bool{}
	lastKey := ""
	for {
		page, err := s.ledger.store.List(ctx, s.prefix, lastKey, scanPage)
		if err != nil {
			return err
		}
		for _, entry := range page {
			present[entry.Key] = true
			lastKey = entry.Key
			if entry.Revision != s.seen[entry.Key] {
				s.deliver(entry)
			}
		}
		if len(page) != scanPage {
			break
		}
	}

	for key := range s.seen {
		if !present[key] {
			s.deliver(store.Entry{Key: key})
		}
	}
	return nil
}

// deliver passes one entry to the follower. An entry without a value is a deletion.
func (s *subscription[T]) deliver(entry store.Entry) {
	name := strings.TrimPrefix(entry.Key, s.prefix)
	if entry.Refused {
		s.seen[entry.Key] = entry.Revision
		return
	}
	if entry.Value == nil {
		delete(s.seen, entry.Key)
		s.Changed(name, nil)
		return
	}

	s.seen[entry.Key] = entry.Revision
	var record *T
	if err := json.Unmarshal(entry.Value, &record); err != nil {
		return
	}
	s.Changed(name, record)
}
