package roster_test

import (
	"errors"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// In these tests, Advance alone is a jump of the clock, and runFor is time that passes while the server runs.

const year = 365 * 24 * time.Hour

func runFor(t *testing.T, f *rostertest.Fixture, d time.Duration) {
	f.Configure(func(config *admission.Config) { config.Heartbeat = 10 * time.Minute })
	must.Do(f.RecordHeartbeat(t.Context(), false))
	for range d / f.Heartbeat {
		f.Advance(f.Heartbeat)
		must.Do(f.RecordHeartbeat(t.Context(), false))
	}
}

func TestClockJumpSuspendsNoMemberAndKeepsMaxOfflineInForce(t *testing.T) {
	f := withTokenGrant(t, "maxOffline: 2h")
	stays, off := f.Joined("g", "stays"), f.Joined("g", "off")
	must.Do(errors.Join(syncAsService(stays), syncAsService(off)))
	runFor(t, f, 0)
	f.Advance(year)
	must.Do(syncAsService(stays))
	runFor(t, f, 0)
	f.Advance(-year)
	for range 4 {
		must.Do(syncAsService(stays))
		runFor(t, f, time.Hour)
	}
	must.Fail(t, syncAsService(off), api.CodePending, "maxOffline")

	// The roster can still tell an outage of the server from the absence of a member.
	f.Advance(5 * time.Hour)
	must.Do(syncAsService(stays))
}

func TestClockSkewBetweenServersIsNotCountedAsAnOutage(t *testing.T) {
	f := withTokenGrant(t, "maxOffline: 2h")
	off := f.Joined("g", "off")
	runFor(t, f, 0)
	must.Do(syncAsService(off))
	for range 24 {
		f.Advance(time.Hour + f.Heartbeat)
		must.Do(f.RecordHeartbeat(t.Context(), false))
		f.Advance(-time.Hour)
		must.Do(f.RecordHeartbeat(t.Context(), false))
	}
	must.Fail(t, syncAsService(off), api.CodePending, "maxOffline")
}

func TestClockThatJumpsAheadDeletesNothingUntilItHasHeldForADay(t *testing.T) {
	f := newFleet(t, "approval: manual")
	f.SetGrant("t", lab.Token)
	token, jwt := rostertest.Token(f.Token("t", 2)), f.jwt("a", "a")
	must.Get(f.Machine("").Join("g", jwt))
	runFor(t, f.Fixture, 0)
	f.Advance(year)
	must.Fail(t, errOf(f.Machine("b").Join("t", token)), api.CodeTicketExpired)
	must.Do(f.Sweep(t.Context()))
	runFor(t, f.Fixture, 23*time.Hour)
	must.Do(f.Sweep(t.Context()))

	f.Advance(-year - 23*time.Hour)
	must.Equal(t, "the machine that waits", f.Get("a").State, api.StatePending)
	must.Fail(t, errOf(f.Machine("").Join("g", jwt)), api.CodeEvidenceReplayed)
	must.Get(f.Machine("b").Join("t", token))

	f.Advance(year + 23*time.Hour)
	runFor(t, f.Fixture, 2*time.Hour)
	must.Do(f.Sweep(t.Context()))
	must.Fail(t, errOf(f.Member(t.Context(), "a")), api.CodeNotFound)
	must.Equal(t, "tickets", len(must.Get(f.Tickets(t.Context(), records.Page{Limit: 10})).Items), 0)
}

func TestShortLivedStateExpiresWhenTheClockIsSetBack(t *testing.T) {
	f := newFleet(t, "reattest: true")
	f.shareStoreWithSecond()
	a, b, c := f.join("a", "a"), f.join("b", "b"), f.join("c", "c")
	certify(a)
	env := evidence.Env{DataKey: f.DataKey, Now: f.Now}
	turn := func(m *rostertest.Machine) error { return f.Turn(t.Context(), m.Key, api.TurnRequest{}) }

	f.Advance(year)
	challenge := must.Get(evidence.SealMemo(env, api.EvidenceTPM, a.Key, 1))
	must.Get(f.Join(t.Context(), a.Key, api.JoinRequest{Grant: "g", Evidence: f.jwt("a", "a"), Reattest: true}))
	linked := b.Next()
	linked.Stays, linked.Links = true, []string{"second"}
	must.Do(errors.Join(errOf(b.Send(linked)), turn(a), turn(b)))
	must.Fail(t, turn(c), api.CodeRateLimited)
	must.Equal(t, "connected", f.Get("b").Connected, true)

	f.Advance(-year)
	must.Fail(t, errOf(evidence.OpenMemo[int](env, api.EvidenceTPM, a.Key, challenge)), api.CodeUnavailable, "clock")
	must.Fail(t, errOf(a.Renew()), api.CodeReattest)
	must.Equal(t, "connected, according to the report from the future", f.Get("b").Connected, false)
	must.Do(turn(c))
}

func TestAlreadyExpiredCertificateFromTheClusterIsNotDelivered(t *testing.T) {
	f := withTokenGrant(t, "certificates: [kubelet]")
	withCSRAPI(f)
	m := f.Joined("g", "a")
	f.Advance(year)
	must.Fail(t, errOf(m.Renew()), api.CodeUnavailable, "clocks")
	f.Advance(-year)
	must.Get(m.Renew())
}
