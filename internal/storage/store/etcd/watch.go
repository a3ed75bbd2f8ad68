package etcd

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// rewatchPause comes before a watch tries the next member.
const rewatchPause = 100 * time.Millisecond

// Watch implements [store.Store]. It outlasts the loss of a member and of
// quorum, and ends if the changes that it has yet to deliver are compacted away.
func (s *Store) Watch(ctx context.Context, prefix string) <-chan []store.Entry {
	w := &watcher{changes: make(chan []store.Entry, store.WatchBacklog)}
	var err error
	if w.delivered, err = s.revision(ctx); err != nil {
		close(w.changes)
		return w.changes
	}
	go func() {
		defer close(w.changes)
		for w.follow(ctx, s.client, Prefix+prefix) {
			select {
			case <-time.After(rewatchPause):
			case <-ctx.Done():
				return
			case <-s.client.Ctx().Done():
				return
			}
		}
	}()
	return w.changes
}

type watcher struct {
	changes chan []store.Entry
	// delivered is the revision up to which nothing is missing.
	delivered int64
}

// follow watches through one member, and reports whether another could go on
// without a gap. A member that has no leader ends the watch: it would stay
// silent while the others commit.
func (w *watcher) follow(ctx context.Context, client *clientv3.Client, prefix string) bool {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for response := range client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(w.delivered+1)) {
		if response.CompactRevision != 0 {
			return false
		}
		// A response holds whole transactions.
		var commit []store.Entry
		for i, event := range response.Events {
			entry := entryOf(event.Kv)
			if event.Type == mvccpb.Event_DELETE {
				entry.Value = nil
			}
			if commit = append(commit, entry); i+1 < len(response.Events) && response.Events[i+1].Kv.ModRevision == event.Kv.ModRevision {
				continue
			}
			select {
			case w.changes <- commit:
				commit, w.delivered = nil, event.Kv.ModRevision
			default:
				return false
			}
		}
	}
	return true
}
