package replicas

import (
	"context"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// The leader is the server that holds the lease, which is one record in the store.
//
// The leader rewrites the record in each renewInterval. If it has not succeeded for leaseDuration, it stops its work.
// Another server takes the lease when it has seen the same revision of the record for takeOverAfter. The difference
// between the two durations gives the old leader's work time to end.
//
// The record contains no time. Each server measures these durations with its own monotonic clock, so the election is
// not affected by clocks that disagree or jump.
const (
	renewInterval = 2 * time.Second
	leaseDuration = 7 * time.Second
	takeOverAfter = 10 * time.Second

	// releaseTimeout bounds the release of the lease, which delays the server's exit.
	releaseTimeout = time.Second
)

const (
	leases    ledger.Table[lease] = Prefix
	leaseName string              = "leader"
)

// lease names the leader's server and process.
type lease struct {
	Server string `json:"server"`
	RunID  string `json:"run"`
}

// Lead takes part in the election until ctx ends, and calls work each time that this server becomes the leader.
//
// The context of work ends before another server becomes the leader, unless this process is paused for several seconds.
// So it must be safe, although it may be wasteful, for two servers to run work at the same time.
func (p *Group) Lead(ctx context.Context, work func(context.Context)) {
	e := &election{Group: p}
	defer e.release(ctx)

	leadIfElected := func(ctx context.Context) error {
		if expiry, acquired := e.tryAcquire(ctx); acquired {
			p.Log.Info("this server now does the background work")
			e.lead(ctx, expiry, work)
			p.Log.Info("this server no longer does the background work")
		}
		return nil
	}
	periodic.Job{Interval: renewInterval, Do: leadIfElected}.Run(ctx)
}

// election is the state of one call of Lead.
type election struct {
	*Group
	// seen is the revision that the lease had at the latest read. seenAt is when this server first read that revision.
	seen   store.Revision
	seenAt time.Time
}

// tryAcquire takes or renews the lease, if this server is allowed to. It returns when the lease will expire.
func (e *election) tryAcquire(ctx context.Context) (expiry time.Time, acquired bool) {
	// The lease is counted from before the write. The other servers count from after the write, so they never think
	// that the lease is older than its holder does.
	expiry = time.Now().Add(leaseDuration)
	ctx, cancel := context.WithDeadline(ctx, expiry)
	defer cancel()

	err := e.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		current := leases.Get(tx, leaseName)
		if revision := leases.Revision(tx, leaseName); revision != e.seen {
			e.seen = revision
			e.seenAt = time.Now()
		}

		acquired = current == nil || current.RunID == e.runID || time.Since(e.seenAt) >= takeOverAfter
		if acquired {
			leases.Put(tx, leaseName, &lease{Server: e.ID, RunID: e.runID})
		}
		return nil
	})
	return expiry, acquired && err == nil
}

// lead runs work and renews the lease, until the lease expires or ctx ends. It then waits for work to return.
func (e *election) lead(ctx context.Context, expiry time.Time, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// A timer ends the work, so that the work ends in time even while a renewal is blocked.
	expiryTimer := time.AfterFunc(time.Until(expiry), cancel)
	defer expiryTimer.Stop()

	var working sync.WaitGroup
	working.Go(func() { work(ctx) })

	renew := func(ctx context.Context) error {
		if expiry, acquired := e.tryAcquire(ctx); acquired {
			expiryTimer.Reset(time.Until(expiry))
		}
		return nil
	}
	periodic.Job{Interval: renewInterval, FirstDelay: renewInterval, Do: renew}.Run(ctx)
	working.Wait()
}

// release deletes the lease if this process holds it, so that another server can take over at once. If that fails, the
// other servers take over after takeOverAfter.
func (e *election) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()

	_ = e.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		current := leases.Get(tx, leaseName)
		if current != nil && current.RunID == e.runID {
			leases.Delete(tx, leaseName)
		}
		return nil
	})
}
