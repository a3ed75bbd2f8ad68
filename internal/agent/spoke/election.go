package spoke

import (
	"context"
	"os"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/muster-k8s/muster/internal/lib/names"
)

// These are the timings of Kubernetes' own controllers.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// lead calls work whenever this replica is elected, until that ends by itself or ctx does.
func (s *Spoke) lead(ctx context.Context, config Config, work func(context.Context) error) error {
	if err := s.retry(ctx, config, func() error { return s.ensureLease(ctx) }); err != nil {
		return err
	}
	host, _ := os.Hostname() // it is only for people to read
	lock := &resourcelock.LeaseLock{
		LeaseMeta: meta.ObjectMeta{Namespace: s.Namespace, Name: StateSecret}, Client: s.leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + names.Random()},
	}
	for {
		if finished, err := s.serveTerm(ctx, config, lock, work); finished {
			return err
		}
		s.log.Warn("this replica has lost the lead")
	}
}

func (s *Spoke) serveTerm(ctx context.Context, config Config, lock resourcelock.Interface, work func(context.Context) error) (finished bool, err error) {
	terms := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { terms <- term },
			OnStoppedLeading: func() {},
			OnNewLeader: func(leader string) {
				if leader != lock.Identity() && leader != "" {
					s.log.Info("standing by, since another replica leads", "leader", leader)
					config.Waiting("replica " + leader + " leads")
				}
			},
		},
	})
	if err != nil {
		return true, err
	}
	// The Lease is given up only once the work has stopped.
	standing, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(standing)
	}()
	defer func() {
		resign()
		<-resigned
	}()
	select {
	case <-ctx.Done():
		return true, ctx.Err()
	case term := <-terms:
		s.log.Info("this replica leads")
		working, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(term, stop)()
		err = work(working)
		return term.Err() == nil || ctx.Err() != nil, err
	}
}

// ensureLease brings out what the election would only retry in silence.
func (s *Spoke) ensureLease(ctx context.Context) error {
	leases := s.leases.Leases(s.Namespace)
	_, err := leases.Get(ctx, StateSecret, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease := &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: StateSecret}}
		if _, err = leases.Create(ctx, lease, meta.CreateOptions{}); apierrors.IsNotFound(err) {
			if err = s.makeNamespace(ctx); err == nil {
				_, err = leases.Create(ctx, lease, meta.CreateOptions{})
			}
		}
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return s.failed("make Lease "+s.Namespace+"/"+StateSecret, err)
	}
	return nil
}
