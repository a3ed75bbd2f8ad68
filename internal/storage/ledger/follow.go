package ledger

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// followRetry is the pause before a follower that lost its watch starts over.
const followRetry = 100 * time.Millisecond

// Follower is told what happens to a table. Its functions are called one at a time.
type Follower[T any] struct {
	// Changed gets each record, and then each change; nil is a deletion. It
	// may miss a state that did not last, but never goes back to an older one.
	Changed func(name string, record *T)
	// Current, if set, is called each time that Changed has had every record.
	Current func()
}

// Follow keeps f up to date until ctx ends. It passes over a damaged record,
// which every transaction that needs it reports.
func (t Table[T]) Follow(ctx context.Context, l *Ledger, f Follower[T]) {
	seen := map[string]store.Revision{}
	deliver := func(entry store.Entry) {
		var record *T
		if entry.Value == nil {
			delete(seen, entry.Key)
		} else if seen[entry.Key] = entry.Revision; json.Unmarshal(entry.Value, &record) != nil {
			return
		}
		f.Changed(strings.TrimPrefix(entry.Key, string(t)), record)
	}
	for {
		watch, endWatch := context.WithCancel(ctx)
		changes := l.store.Watch(watch, string(t))
		if l.CheckAnchor(watch) == nil && catchUp(watch, l.store, string(t), seen, deliver) == nil {
			if f.Current != nil {
				f.Current()
			}
			for commit := range changes {
				for _, entry := range commit {
					if entry.Revision > seen[entry.Key] { // or the listing was already ahead of it
						deliver(entry)
					}
				}
			}
		}
		endWatch()
		select {
		case <-time.After(followRetry):
		case <-ctx.Done():
			return
		}
	}
}

// catchUp delivers every difference between the store and what was seen.
func catchUp(ctx context.Context, s store.Store, prefix string, seen map[string]store.Revision, deliver func(store.Entry)) error {
	present := map[string]bool{}
	for last, more := "", true; more; {
		page, err := s.List(ctx, prefix, last, scanPage)
		if err != nil {
			return err
		}
		for _, entry := range page {
			if present[entry.Key], last = true, entry.Key; entry.Revision != seen[entry.Key] {
				deliver(entry)
			}
		}
		more = len(page) == scanPage
	}
	for key := range seen {
		if !present[key] {
			deliver(store.Entry{Key: key})
		}
	}
	return nil
}
