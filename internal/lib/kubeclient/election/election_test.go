package election

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/test/must"
)

// The tests in this file run on a simulated clock, so they need a stand-in for the API server.

// leaseStore holds one Lease, and checks resource versions as the API server does.
type leaseStore struct {
	mu      sync.Mutex
	lease   *coordination.Lease
	version int
	// latency is how long each call takes.
	latency time.Duration
}

// connection is one replica's way to the store. While it is broken, every call fails.
type connection struct {
	store  *leaseStore
	broken atomic.Bool
}

var (
	errBroken     = errors.New("the connection is broken")
	leaseResource = coordination.Resource("leases")
)

func (c *connection) Get(_ context.Context, name string, _ meta.GetOptions) (*coordination.Lease, error) {
	time.Sleep(c.store.latency)
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.broken.Load() {
		return nil, errBroken
	}
	if c.store.lease == nil {
		return nil, apierrors.NewNotFound(leaseResource, name)
	}
	return c.store.lease.DeepCopy(), nil
}

func (c *connection) Create(
	ctx context.Context, lease *coordination.Lease, _ meta.CreateOptions,
) (*coordination.Lease, error) {
	return c.Update(ctx, lease, meta.UpdateOptions{})
}

func (c *connection) Update(
	_ context.Context, lease *coordination.Lease, _ meta.UpdateOptions,
) (*coordination.Lease, error) {
	time.Sleep(c.store.latency)
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.broken.Load() {
		return nil, errBroken
	}
	if c.store.lease != nil && c.store.lease.ResourceVersion != lease.ResourceVersion {
		return nil, apierrors.NewConflict(leaseResource, lease.Name, errors.New("it has changed"))
	}
	c.store.version++
	c.store.lease = lease.DeepCopy()
	c.store.lease.ResourceVersion = fmt.Sprint(c.store.version)
	return c.store.lease.DeepCopy(), nil
}

// replica is a candidate whose work lasts until its context ends, and then takes shutdownTime to stop.
type replica struct {
	connection
	stop    context.CancelFunc
	working atomic.Bool
	lost    atomic.Bool
	reports atomic.Int32
}

func startReplica(t *testing.T, store *leaseStore, identity string, shutdownTime time.Duration) *replica {
	ctx, stop := context.WithCancel(t.Context())
	r := &replica{connection: connection{store: store}, stop: stop}
	candidate := Candidate{
		Leases:        &r.connection,
		LeaseName:     "leader",
		Identity:      identity,
		OnOtherLeader: func(string) { r.reports.Add(1) },
	}

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		lost, _ := candidate.Lead(ctx, func(ctx context.Context) error {
			r.working.Store(true)
			defer r.working.Store(false)
			<-ctx.Done()
			time.Sleep(shutdownTime)
			return nil
		})
		r.lost.Store(lost)
	})
	synctest.Wait()
	return r
}

// startPair returns a leader and a replica that is waiting for its turn.
func startPair(t *testing.T, shutdownTime time.Duration) (leader, standby *replica) {
	store := new(leaseStore)
	leader = startReplica(t, store, "first", shutdownTime)
	standby = startReplica(t, store, "second", 0)
	return leader, standby
}

// checkWorkingAfter advances the simulated clock, and checks which of the two replicas are then working.
func checkWorkingAfter(t *testing.T, d time.Duration, first, second *replica, want [2]bool) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	must.Equal(t, "working", [2]bool{first.working.Load(), second.working.Load()}, want)
}

var (
	onlyFirst  = [2]bool{true, false}
	onlySecond = [2]bool{false, true}
	neither    = [2]bool{}
)

func TestLeaderKeepsTheLeadThroughAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, standby := startPair(t, 0)
		checkWorkingAfter(t, time.Minute, leader, standby, onlyFirst)

		leader.broken.Store(true)
		checkWorkingAfter(t, 7*time.Second, leader, standby, onlyFirst)
		leader.broken.Store(false)
		checkWorkingAfter(t, time.Minute, leader, standby, onlyFirst)
		must.Equal(t, "reports of the same leader", standby.reports.Load(), 1)
	})
}

func TestLeaderKeepsTheLeadWithASlowAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &leaseStore{latency: 9 * time.Second}
		leader := startReplica(t, store, "first", 0)
		time.Sleep(time.Minute)

		standby := startReplica(t, store, "second", 0)
		checkWorkingAfter(t, 5*time.Minute, leader, standby, onlyFirst)
	})
}

func TestLeaderThatCannotRenewStopsBeforeAnotherReplicaStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, standby := startPair(t, 0)
		leader.broken.Store(true)
		checkWorkingAfter(t, renewDeadline, leader, standby, neither)
		must.Equal(t, "it has lost the lead", leader.lost.Load(), true)

		checkWorkingAfter(t, leaseDuration-renewDeadline-time.Millisecond, leader, standby, neither)
		checkWorkingAfter(t, 2*retryPeriod+time.Millisecond, leader, standby, onlySecond)
	})
}

func TestLeaseIsHeldUntilTheWorkHasStoppedAndIsThenReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, standby := startPair(t, time.Minute)
		leader.stop()
		checkWorkingAfter(t, time.Minute-time.Second, leader, standby, onlyFirst)
		checkWorkingAfter(t, time.Second+2*retryPeriod, leader, standby, onlySecond)
		must.Equal(t, "it has lost the lead", leader.lost.Load(), false)
	})
}

func TestFormerLeaderDoesNotReleaseTheLeaseOfItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, standby := startPair(t, time.Minute)
		leader.broken.Store(true)
		time.Sleep(time.Minute)
		leader.broken.Store(false)

		checkWorkingAfter(t, renewDeadline, leader, standby, onlySecond)
		lease := must.Get(standby.Get(t.Context(), "leader", meta.GetOptions{}))
		must.Equal(t, "holder", holderOf(lease), "second")
		must.Equal(t, "transitions", *lease.Spec.LeaseTransitions, 1)
	})
}
