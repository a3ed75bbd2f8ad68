package spoke

import (
	"context"
	"os"
	"sync"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/muster-k8s/muster/internal/lib/names"
)

// These are the timings that Kubernetes' own controllers use.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// election is one replica's part in the leader election.
type election struct {
	spoke     *Spoke
	lock      resourcelock.Interface
	onWaiting func(reason string)
}

func newElection(spoke *Spoke, onWaiting func(reason string)) *election {
	hostname, _ := os.Hostname() // The host name only helps people to recognize the replica.
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  meta.ObjectMeta{Namespace: spoke.Namespace, Name: electionLease},
		Client:     spoke.leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: hostname + "_" + names.Random()},
	}
	return &election{spoke: spoke, lock: lock, onWaiting: onWaiting}
}

// ensureLease creates the Lease if it does not exist. client-go would create it too, but would retry silently if the
// agent lacks the permission or the namespace is missing.
func (e *election) ensureLease(ctx context.Context) error {
	leases := e.spoke.leases.Leases(e.spoke.Namespace)

	_, err := leases.Get(ctx, electionLease, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease := &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: electionLease}}
		err = e.spoke.createInNamespace(ctx, func() error {
			_, err := leases.Create(ctx, lease, meta.CreateOptions{})
			return err
		})
	}

	if err != nil && !apierrors.IsAlreadyExists(err) {
		return e.spoke.apiError("create Lease "+e.spoke.Namespace+"/"+electionLease, err)
	}
	return nil
}

// run calls work each time that this replica is elected, and cancels it when the replica loses the Lease. It returns
// when work ends by itself, or when ctx ends.
func (e *election) run(ctx context.Context, work func(context.Context) error) error {
	for {
		lostLease, err := e.runTerm(ctx, work)
		if !lostLease {
			return err
		}
		e.spoke.log.Warn("this replica is no longer the leader")
	}
}

// runTerm waits until this replica is elected, and then calls work once.
func (e *election) runTerm(ctx context.Context, work func(context.Context) error) (lostLease bool, err error) {
	// The channel delivers a context that ends when the replica loses the Lease.
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            e.lock,
		LeaseDuration:   leaseDuration,
		RenewDeadline:   renewDeadline,
		RetryPeriod:     retryPeriod,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
			OnNewLeader:      e.reportLeader,
		},
	})
	if err != nil {
		return false, err
	}

	// The elector outlives ctx, so that it releases the Lease only after the work has stopped.
	electorCtx, stopElector := context.WithCancel(context.WithoutCancel(ctx))
	var electing sync.WaitGroup
	electing.Go(func() { elector.Run(electorCtx) })
	defer electing.Wait()
	defer stopElector()

	var term context.Context
	select {
	case term = <-elected:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	e.spoke.log.Info("this replica leads")

	workCtx, stopWork := context.WithCancel(ctx)
	defer stopWork()
	stopWatchingTerm := context.AfterFunc(term, stopWork)
	defer stopWatchingTerm()

	err = work(workCtx)
	return term.Err() != nil && ctx.Err() == nil, err
}

func (e *election) reportLeader(leader string) {
	if leader == "" || leader == e.lock.Identity() {
		return
	}
	e.spoke.log.Info("standing by, because another replica is the leader", "leader", leader)
	e.onWaiting("replica " + leader + " leads")
}
