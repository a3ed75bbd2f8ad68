package etcd

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// rewatchPause is the pause before a watch tries the next etcd member.
const rewatchPause = 100 * time.Millisecond

// Watch implements [store.Store]. The watch survives the loss of an etcd member and the loss of quorum. It ends if
// etcd compacts changes that the watch has not yet delivered.
func (s *Store) Watch(ctx context.Context, prefix string) <-chan []store.Entry {
	changes := make(chan []store.Entry, store.WatchBacklog)
	revision, err := s.revision(ctx)
	if err != nil {
		close(changes)
		return changes
	}

	w := &watcher{changes: changes, delivered: revision}
	go w.run(ctx, s.client, Prefix+prefix)
	return changes
}

// watcher joins a series of etcd watches into one watch without gaps.
type watcher struct {
	changes chan []store.Entry
	// delivered is the revision up to which every change has been delivered.
	delivered int64
}

// run starts one etcd watch after another, and closes the channel when it cannot continue.
func (w *watcher) run(ctx context.Context, client *clientv3.Client, prefix string) {
	defer close(w.changes)

	for w.follow(ctx, client, prefix) {
		select {
		case <-time.After(rewatchPause):
		case <-ctx.Done():
			return
		case <-client.Ctx().Done():
			return
		}
	}
}

// follow watches through one etcd member until that watch ends. It reports whether a new watch could continue without
// a gap.
func (w *watcher) follow(ctx context.Context, client *clientv3.Client, prefix string) (resumable bool) {
	// A member that has no leader must end the watch. Otherwise it would stay silent while the other members commit.
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()

	for response := range client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(w.delivered+1)) {
		if response.CompactRevision != 0 {
			return false
		}
		if !w.deliver(response.Events) {
			return false
		}
	}
	return true
}

// deliver sends one slice for each transaction in events. etcd never splits a transaction across responses. deliver
// returns false if the reader has fallen too far behind.
func (w *watcher) deliver(events []*clientv3.Event) bool {
	var commit []store.Entry
	for i, event := range events {
		entry := entryOf(event.Kv)
		if event.Type == mvccpb.Event_DELETE {
			entry.Value = nil
		}
		commit = append(commit, entry)

		commitContinues := i+1 < len(events) && events[i+1].Kv.ModRevision == event.Kv.ModRevision
		if commitContinues {
			continue
		}

		select {
		case w.changes <- commit:
			w.delivered = event.Kv.ModRevision
			commit = nil
		default:
			return false
		}
	}
	return true
}
