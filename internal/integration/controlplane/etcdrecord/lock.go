package etcdrecord

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// staleAfterPolls is the number of polls for which the locks must stay unchanged before their holders are assumed to
// have crashed.
const staleAfterPolls = 5

// lock is the right to write the first record.
//
// In etcd, a lock is the record's own key with an empty value. The holder replaces that value with the record, on
// condition that the key still has the revision at which the holder wrote it. Taking a lock over changes the revision.
// So a slow holder that was wrongly assumed to have crashed can no longer write.
type lock struct {
	record Record
	key    string
	// revision is the revision at which this process last took the lock.
	revision int64

	// lastSeen is the listing of the last poll, and unchangedPolls counts the polls that have seen that listing.
	lastSeen       listing
	unchangedPolls int
}

// isHeldIn reports whether the listing shows that this process holds the lock.
func (l *lock) isHeldIn(entries listing) bool {
	listed := entries.at(l.key)
	return listed.isLock() && listed.revision == l.revision
}

// acquire makes one step towards holding the lock, given a listing that has no record. It returns nil once the listing
// has this process's lock and no other.
//
// In k3s's format, servers with different tokens lock different keys, so several locks can exist at once. The oldest
// lock wins. A server with a newer lock always sees the older lock in its next listing, and waits. The server with the
// oldest lock deletes the newer locks before it writes.
func (l *lock) acquire(ctx context.Context, locks listing) error {
	if !locks.equal(l.lastSeen) {
		l.lastSeen = locks
		l.unchangedPolls = 0
	}
	stale := l.unchangedPolls >= staleAfterPolls

	others := locks.filter(func(e entry) bool { return e.key != l.key })
	isOlder := func(other entry) bool { return other.revision < l.revision }
	holdsOldest := l.isHeldIn(locks) && !slices.ContainsFunc(others, isOlder)

	switch {
	case len(others) > 0 && (holdsOldest || stale):
		return l.record.remove(ctx, others[0])
	case holdsOldest:
		return nil
	case len(locks) == 0 || stale:
		return l.take(ctx, locks.at(l.key))
	}

	l.unchangedPolls++
	return api.Errorf(api.CodeBusy, "another server holds the lock, and has not stored the record yet").
		WithHint("allow a longer --timeout: a lock is taken over after %d seconds", staleAfterPolls)
}

// take writes the lock. It ends the step, so it returns [errListAgain] even on success.
func (l *lock) take(ctx context.Context, listed entry) error {
	revision, err := l.record.put(ctx, listed, nil)
	if err != nil {
		return err
	}

	l.revision = revision
	if listed.isLock() {
		l.record.Note("took over the lock, because its holder stored nothing")
	}
	return errListAgain
}
