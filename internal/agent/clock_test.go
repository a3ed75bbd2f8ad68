package agent_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/test/must"
)

const year = 365 * 24 * time.Hour

// wallClock gives the agent a clock that the test can move. The agent's timers do not move with it, just as timers on
// Linux do not advance during a suspend.
func (r *rig) wallClock() (move func(time.Duration)) {
	var ahead atomic.Int64
	r.config.Machine.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	return func(d time.Duration) { ahead.Add(int64(d)) }
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) mustBeValidAt(now time.Time) {
	r.t.Helper()
	if cert := r.cert("kubelet"); now.Before(cert.NotBefore) || now.After(cert.NotAfter) {
		r.t.Fatalf("at %s, the certificate is valid from %s to %s", now, cert.NotBefore, cert.NotAfter)
	}
}

func TestAgentRenewsWithinSecondsOfWakingFromASuspend(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		move := r.wallClock()
		r.startService()
		for range 3 {
			move(30 * 24 * time.Hour)
			r.Advance(30 * 24 * time.Hour)
			elapse(10 * time.Second)
			r.mustBeValidAt(r.Now())
		}
	})
}

func TestJumpOfTheAgentsClockIsMeasuredAtOnceAndMovesNoRenewal(t *testing.T) {
	for _, jump := range []time.Duration{year, -year} {
		inRig(t, func(t *testing.T, r *rig) {
			move := r.wallClock()
			r.startService()
			first := r.cert("kubelet")
			move(jump)
			elapse(10 * time.Second)
			must.Equal(t, "skew", must.Get(state.Dir(r.dir).Load()).Skew, -jump)
			elapse(29 * time.Minute)
			must.Equal(t, "unchanged before 50%", r.cert("kubelet").Equal(first), true)
			elapse(7 * time.Minute)
			must.Equal(t, "unchanged at 60%", r.cert("kubelet").Equal(first), false)
		}, "ttl: 1h")
	}
}

func TestCertificatesFromAServerWhoseClockWasAheadAreReplacedOnceItIsRight(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		r.startService()
		r.Advance(year)
		elapse(api.SyncEvery)
		r.mustBeValidAt(r.Now())
		r.Advance(-year)
		elapse(api.SyncEvery)
		r.mustBeValidAt(time.Now())
	})
}

func TestServerWhoseClockIsBehindTakesNoGoodCertificateAway(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		r.startService()
		r.Advance(-year)
		elapse(20 * time.Minute)
		r.mustBeValidAt(time.Now())
		r.Advance(year)
		elapse(2 * time.Hour)
		r.mustBeValidAt(time.Now())
	}, "ttl: 1h")
}
