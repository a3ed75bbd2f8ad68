package roster

import (
	"context"
	"hash/maphash"
)

// joinLocks makes the joins that update the same counter, such as the uses of a ticket, run one at a time. The joins
// would be correct without it, but each commit would make all the others conflict and start again.
type joinLocks struct {
	seed  maphash.Seed
	locks [256]chan struct{}
}

func newJoinLocks() *joinLocks {
	j := &joinLocks{seed: maphash.MakeSeed()}
	for i := range j.locks {
		j.locks[i] = make(chan struct{}, 1)
	}
	return j
}

// lock waits until it has the named counter's lock, or until ctx ends. An empty name needs no lock.
func (j *joinLocks) lock(ctx context.Context, counter string) (unlock func()) {
	if counter == "" {
		return func() {}
	}

	lock := j.locks[maphash.String(j.seed, counter)%uint64(len(j.locks))]
	select {
	case lock <- struct{}{}:
		return func() { <-lock }
	case <-ctx.Done():
		return func() {}
	}
}
