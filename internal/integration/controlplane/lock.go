package controlplane

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// stalePolls is for how many polls locks stay unchanged before their holders count as dead.
const stalePolls = 5

// lock is the right to write the first record. It is the record's key with an
// empty value, and the record replaces it only at the revision that its holder
// gave it. So a holder that was wrongly taken for dead can no longer write.
type lock struct {
	record Record
	key    string
	// revision is that of the last lock that was taken here.
	revision int64

	seen  listing
	polls int
}

func (l *lock) heldIn(entries listing) bool {
	e := entries.at(l.key)
	return e.isLock() && e.revision == l.revision
}

// acquire is one step on a listing with no record, and returns nil once that
// shows this lock alone. Servers with different tokens lock different keys in
// k3s's format: the later of two always sees the earlier, which removes it.
func (l *lock) acquire(ctx context.Context, locks listing) error {
	if !locks.equal(l.seen) {
		l.seen, l.polls = locks, 0
	}
	held, stale := l.heldIn(locks), l.polls >= stalePolls
	rivals := locks.where(func(e entry) bool { return e.key != l.key })
	first := held && !slices.ContainsFunc(rivals, func(e entry) bool { return e.revision < l.revision })
	switch {
	case len(rivals) > 0 && (first || stale):
		return l.record.remove(ctx, rivals[0])
	case first:
		return nil
	case len(locks) == 0 || stale:
		return l.take(ctx, locks.at(l.key))
	}
	l.polls++
	return api.Errorf(api.CodeBusy, "another server holds the lock, and has not stored the record yet").
		WithHint("allow a longer --timeout: a lock is taken over after %d seconds", stalePolls)
}

func (l *lock) take(ctx context.Context, e entry) error {
	revision, err := l.record.put(ctx, e, nil)
	if err != nil {
		return err
	}
	if l.revision = revision; e.isLock() {
		l.record.Note("took over the lock, whose holder stored nothing")
	}
	return errLookAgain
}
