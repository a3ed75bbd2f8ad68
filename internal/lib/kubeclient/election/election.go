// Package election elects one leader among the replicas of a program, with a Kubernetes Lease.
//
// It uses the Lease in the same way as client-go's package leaderelection, so replicas that use either package can take
// part in one election. muster does not import that package, because it links the client of every Kubernetes API into
// the binary (see package kubeclient).
//
// The leader writes its identity into the Lease, and renews the Lease at a short interval. The other replicas poll the
// Lease, and take it when it has no holder or has not changed for its whole duration. Each replica measures that time
// on its own clock, so the clocks need not agree. Every write is conditional on the Lease's resource version, so only
// one of several competing replicas succeeds.
//
// A leader that cannot renew the Lease stops its work before the Lease expires. But if its process is paused, or the
// response to its last renewal is slow, it may go on working for a moment after another replica has taken over. Work
// that must never overlap needs a guard of its own.
package election

import (
	"context"
	"math/rand/v2"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/muster-k8s/muster/internal/lib/periodic"
)

// These are the timings of Kubernetes' own controllers.
const (
	// leaseDuration is how long the other replicas wait after the last renewal before they take the Lease.
	leaseDuration = 15 * time.Second
	// renewDeadline is how long after its last renewal the leader stops its work: the interval until the next renewal,
	// and then ten seconds of failed attempts. It must be shorter than leaseDuration.
	renewDeadline = retryPeriod + 10*time.Second
	// releaseTimeout limits how long a leader that is shutting down tries to release the Lease.
	releaseTimeout = 10 * time.Second
	// retryPeriod is the interval of renewals, and the shortest interval of attempts to take the Lease.
	retryPeriod = 2 * time.Second
)

// Leases is a client for the Leases in one namespace.
type Leases interface {
	Get(ctx context.Context, name string, options meta.GetOptions) (*coordination.Lease, error)
	Create(ctx context.Context, lease *coordination.Lease, options meta.CreateOptions) (*coordination.Lease, error)
	Update(ctx context.Context, lease *coordination.Lease, options meta.UpdateOptions) (*coordination.Lease, error)
}

// Candidate is one replica in an election.
type Candidate struct {
	// Leases is the client for the Lease's namespace.
	Leases Leases
	// LeaseName names the Lease. The Lease is created if it does not exist.
	LeaseName string
	// Identity names this replica. No other replica may have the same identity.
	Identity string
	// OnOtherLeader is called when the candidate is waiting and sees that another replica has become the leader.
	OnOtherLeader func(identity string)

	// observedVersion is the Lease's resource version when it was last read, and observedAt is when that version was
	// first seen.
	observedVersion string
	observedAt      time.Time
	// written is the Lease as this candidate last wrote it. It is nil if the last attempt to hold the Lease failed.
	written *coordination.Lease
}

// Lead waits until the candidate is elected, calls work, and then releases the Lease. It must not be called
// concurrently. If ctx ends before the candidate is elected, Lead returns the context's error.
//
// The context of work ends when ctx ends, or when the candidate loses the lead. The result lost reports the second
// case. Lead goes on renewing the Lease until work has returned, even after ctx has ended, so that no other replica
// starts while this replica is shutting down.
func (c *Candidate) Lead(ctx context.Context, work func(context.Context) error) (lost bool, err error) {
	if err := c.awaitElection(ctx); err != nil {
		return false, err
	}
	defer c.release(context.WithoutCancel(ctx))

	// The term ends when the renewals have failed for too long.
	term, endTerm := context.WithCancel(context.WithoutCancel(ctx))
	renewalsStopped := make(chan struct{})
	go func() {
		defer close(renewalsStopped)
		c.renew(term, endTerm)
	}()

	workCtx, stopWork := context.WithCancel(ctx)
	defer stopWork()
	context.AfterFunc(term, stopWork)
	err = work(workCtx)
	lost = term.Err() != nil

	endTerm()
	<-renewalsStopped
	return lost, err
}

// awaitElection polls the Lease until the candidate holds it.
func (c *Candidate) awaitElection(ctx context.Context) error {
	reportedLeader := ""
	for {
		holder := c.tryToHold(ctx)
		if holder == c.Identity {
			return nil
		}
		if holder != "" && holder != reportedLeader {
			reportedLeader = holder
			c.OnOtherLeader(holder)
		}

		// The random part keeps the replicas from polling at the same instant.
		select {
		case <-time.After(retryPeriod + rand.N(retryPeriod)): //nolint:gosec // The delay need not be unpredictable.
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// renew renews the Lease until the term ends. It calls endTerm when renewDeadline has passed without a renewal.
func (c *Candidate) renew(term context.Context, endTerm func()) {
	deadline := time.AfterFunc(renewDeadline, endTerm)
	defer deadline.Stop()

	periodic.Job{
		FirstDelay: retryPeriod,
		Interval:   retryPeriod,
		Do: func(ctx context.Context) error {
			if c.tryToRenew(ctx) || c.tryToHold(ctx) == c.Identity {
				deadline.Reset(renewDeadline)
			}
			return nil
		},
	}.Run(term)
}

// tryToRenew renews the Lease without reading it first, so that a slow API server delays a renewal only once. The write
// fails if anyone else has changed the Lease.
func (c *Candidate) tryToRenew(ctx context.Context) bool {
	if c.written == nil {
		return false
	}

	c.claim(c.written)
	lease, err := c.Leases.Update(ctx, c.written, meta.UpdateOptions{})
	if err != nil {
		return false
	}
	c.written = lease
	return true
}

// tryToHold takes or renews the Lease, unless another replica holds it. It returns the identity of the holder, or "" if
// a call to the API server failed.
func (c *Candidate) tryToHold(ctx context.Context) (holder string) {
	c.written = nil

	lease, err := c.Leases.Get(ctx, c.LeaseName, meta.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		lease = &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: c.LeaseName}}
		c.claim(lease)
		lease, err = c.Leases.Create(ctx, lease, meta.CreateOptions{})
	case err != nil:
		return ""
	case c.isHeldByOther(lease):
		return holderOf(lease)
	default:
		c.claim(lease)
		lease, err = c.Leases.Update(ctx, lease, meta.UpdateOptions{})
	}

	if err != nil {
		return ""
	}
	c.written = lease
	return c.Identity
}

// isHeldByOther notes when the Lease last changed, and reports whether another replica holds it and is still in time.
func (c *Candidate) isHeldByOther(lease *coordination.Lease) bool {
	if lease.ResourceVersion != c.observedVersion {
		c.observedVersion = lease.ResourceVersion
		c.observedAt = time.Now()
	}

	holder := holderOf(lease)
	duration := time.Duration(valueOf(lease.Spec.LeaseDurationSeconds)) * time.Second
	return holder != "" && holder != c.Identity && time.Since(c.observedAt) < duration
}

// claim changes the Lease in memory so that it shows the candidate as its holder, and as just renewed.
func (c *Candidate) claim(lease *coordination.Lease) {
	now := meta.NowMicro()
	spec := &lease.Spec
	if holderOf(lease) != c.Identity {
		transitions := valueOf(spec.LeaseTransitions)
		if lease.ResourceVersion != "" { // Creating the Lease does not count as a transition.
			transitions++
		}
		spec.LeaseTransitions = &transitions
		spec.HolderIdentity = new(c.Identity)
		spec.AcquireTime = &now
	}
	spec.LeaseDurationSeconds = new(int32(leaseDuration / time.Second))
	spec.RenewTime = &now
}

// release removes the candidate from the Lease, so that the next leader need not wait for the Lease to expire. Failures
// are ignored, because the Lease expires anyway.
func (c *Candidate) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()

	// The update conflicts if a renewal that was cancelled reaches the API server late.
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := c.Leases.Get(ctx, c.LeaseName, meta.GetOptions{})
		if err != nil || holderOf(lease) != c.Identity {
			return err
		}
		lease.Spec.HolderIdentity = new("")
		lease.Spec.LeaseDurationSeconds = new(int32(1))
		_, err = c.Leases.Update(ctx, lease, meta.UpdateOptions{})
		return err
	})
}

func holderOf(lease *coordination.Lease) string { return valueOf(lease.Spec.HolderIdentity) }

// valueOf returns the value of an optional field, or the zero value if the field is not set.
func valueOf[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}
