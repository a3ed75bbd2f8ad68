package roster_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// backUp returns the function that puts the store back to how it is now.
func (f fleet) backUp() (restore func()) {
	all := func() []store.Entry { return must.Get(f.Store.List(f.t.Context(), "", "", math.MaxInt32)) }
	saved, savedAt := all(), f.Now()
	return func() {
		var wipe, fill []store.Write
		for _, e := range all() {
			wipe = append(wipe, store.Write{Key: e.Key})
		}
		for _, e := range saved {
			fill = append(fill, store.Write{Key: e.Key, Value: records.Restored(e.Key, e.Value, savedAt, f.Now())})
		}
		for _, writes := range [][]store.Write{wipe, fill} {
			for batch := range slices.Chunk(writes, store.MaxOps) {
				must.Get(f.Store.Commit(f.t.Context(), store.Txn{Writes: batch}))
			}
		}
		f.Restart()
	}
}

// acceptsUnrecorded reports whether the node may use a certificate that nobody has recorded.
func (f fleet) acceptsUnrecorded(name string) (accepts bool) {
	f.withGate(func(gate *view.Certificates) {
		refusal, _, err := gate.Judge(f.t.Context(), api.NodeUserPrefix+name, "0123")
		must.Do(err)
		accepts = refusal == ""
	})
	return accepts
}

func TestAfterARestoreNoMemberIsACopyAndLaterCertificatesPassForAWhile(t *testing.T) {
	f := newFleet(t, "maxOffline: 2d")
	busy, idle := f.join("busy", "busy"), f.join("idle", "idle")
	off, bad, worse := f.join("off", "off"), f.join("bad", "bad"), f.join("worse", "worse")
	for _, m := range []*rostertest.Machine{busy, idle, off, bad, worse} {
		certify(m)
	}
	must.Do(f.revoke("bad"))
	restore := f.backUp()
	var since *api.SyncResponse
	for range 3 {
		f.Advance(24 * time.Hour)
		since = must.Get(busy.Renew())
	}
	restore()

	must.Equal(t, "accepted certificates", f.accepted(since), 2)
	must.Equal(t, "a member that was revoked before", f.acceptsUnrecorded("bad"), false)
	must.Do(f.revoke("worse"))
	must.Equal(t, "a member that is revoked now", f.acceptsUnrecorded("worse"), false)
	must.Get(idle.Sync())
	must.Equal(t, "a member that lost no sync", f.acceptsUnrecorded("idle"), false)

	fresh := certify(busy)
	f.Advance(14 * time.Minute)
	must.Equal(t, "accepted during the change-over", f.accepted(since), 2)
	f.Advance(2 * time.Minute)
	must.Equal(t, "accepted after it", [2]int{f.accepted(since), f.accepted(fresh)}, [2]int{0, 2})

	must.Equal(t, "a member that has yet to sync", f.acceptsUnrecorded("off"), true)
	f.Advance(7 * 24 * time.Hour)
	must.Equal(t, "once such a certificate would have expired", f.acceptsUnrecorded("off"), false)
}

func TestMemberLinkedToAnotherServerIsNotReplaced(t *testing.T) {
	f := newFleet(t, "replace: auto")
	f.shareStoreWithSecond()
	m := f.join("m", "a")
	linkedTo := func(ids ...string) bool {
		request := m.Next()
		request.Stays, request.Links = true, ids
		must.Get(m.Send(request))
		return f.Get("a").Connected
	}
	must.Equal(t, "connected to no known server", linkedTo("gone"), false)
	must.Equal(t, "connected, though this server has lost its link", linkedTo("here", "second"), true)
	there := f.Second()
	must.Do(there.Unlink(t.Context(), "a"))
	must.Equal(t, "connected once the other has too", f.Get("a").Connected, false)
	must.Equal(t, "connected elsewhere", linkedTo("second"), true)
	rival := f.join("m", "a")
	must.Fail(t, errOf(rival.Sync()), api.CodePending)
	f.Advance(7 * time.Minute)
	must.Get(rival.Sync())
}

func TestAccessAnswersFromMemoryAndFollowsTheStore(t *testing.T) {
	f := newFleet(t, "services: [db]")
	m, waiting := f.join("m", "a"), f.join("m", "a")
	ctx, cancel := context.WithCancel(t.Context())
	access := f.NewAccess()
	gate := access.TrackCertificates()
	refusal, _, err := gate.Judge(ctx, "system:node:a", "0123")
	must.Contain(t, fmt.Sprint(refusal, err), "did not issue") // The store answers until the cache is filled.
	var following sync.WaitGroup
	following.Go(func() { access.Follow(ctx, func(*authz.Standing, bool) {}, func(string) {}) })
	defer following.Wait()
	defer cancel()
	_, _, err = gate.Judge(ctx, "no node", "")
	must.Do(err)

	noStore := endedContext(t)
	must.Do(access.MayReach(noStore, "a", m.Caller(), "db"))
	must.Fail(t, access.MayReach(noStore, "a", m.Caller(), "other"), "", "store failed")
	must.Fail(t, access.MayReach(noStore, "a", waiting.Caller(), "db"), "", "store failed")
	must.Do(f.revoke("a"))
	lab.Await(t, "the refusal", func() error {
		if access.MayReach(noStore, "a", m.Caller(), "db") == nil {
			return errors.New("there is none")
		}
		return nil
	})
}

func TestOnlyAnApprovedControlPlaneMemberGetsTheBundle(t *testing.T) {
	f := newFleet(t, "role: controlplane", "maxOffline: 1d")
	withCluster(f.Fixture)
	f.SetGrant("workers", lab.Token)
	must.Fail(t, f.bundle(f.Machine("")), api.CodeUnknownMember)
	must.Fail(t, f.bundle(f.Joined("workers", "worker")), api.CodeForbidden)

	// The API servers' certificates may name a control-plane machine before it joins.
	m := f.join("m", "control-1")
	must.Fail(t, errOf(f.try("other", "kubernetes")), api.CodeNameReserved)
	must.Fail(t, f.bundle(m), api.CodePending)
	must.Do(errors.Join(f.approve("control-1", ""), f.bundle(m)))
	must.Fail(t, f.bundle(f.join("m", "control-1")), api.CodePending)
	log := must.Get(f.Ledger.AuditLog(t.Context()))
	must.Equal(t, "audit entry", log[len(log)-2].Action, "share-bundle")

	must.Equal(t, "certificates", len(must.Get(m.Sync()).Plan.Profiles), 0)
	f.withGate(func(gate *view.Certificates) {
		refusal, barredFromCSRs, err := gate.Judge(t.Context(), "system:node:control-1", "0123")
		if refusal != "" || barredFromCSRs || err != nil {
			t.Errorf("its kubelet gets %q, %t, %v", refusal, barredFromCSRs, err)
		}
	})
	f.Advance(25 * time.Hour)
	must.Fail(t, f.bundle(m), api.CodePending, "maxOffline")
	must.Do(f.revoke("control-1"))
	must.Fail(t, f.bundle(m), api.CodeRevoked)
	must.Equal(t, "its kubelet passes", f.acceptsUnrecorded("control-1"), false)

	_, err := apply(t, f.Fixture, rostertest.Document("workers", lab.Token, "role: controlplane"))
	refusal, _ := errors.AsType[*api.Error](err)
	must.Contain(t, refusal.Problems[0].Message, "keeps its role")
}

func TestTimeWithoutQuorumDoesNotCountAsOffline(t *testing.T) {
	f := newFleet(t, "maxOffline: 1h")
	f.Configure(func(config *admission.Config) { config.Heartbeat = 10 * time.Minute })
	early, late, off := f.join("a", "a"), f.join("b", "b"), f.join("c", "c")
	must.Do(errors.Join(syncAsService(early), syncAsService(late), syncAsService(off)))
	must.Do(f.RecordHeartbeat(t.Context(), false))
	f.Advance(5 * time.Hour)
	must.Do(errors.Join(syncAsService(early), f.RecordHeartbeat(t.Context(), false), syncAsService(late)))
	for range 7 {
		f.Advance(f.Heartbeat)
		must.Do(f.RecordHeartbeat(t.Context(), false))
	}
	must.Fail(t, syncAsService(off), api.CodePending, "maxOffline")
}

func TestGrantThatAnInvitationOrAWaitingKeyNeedsCannotComeBackWithAnotherRole(t *testing.T) {
	f := newFleet(t)
	f.SetGrant("workers", lab.Token)
	f.Joined("workers", "a")
	remove := func() error { return f.DeleteGrant(t.Context(), rostertest.Admin, "g") }
	must.Get(f.invite(api.InviteRequest{Name: "a", Subject: "s", Replace: true}))
	must.Fail(t, remove(), api.CodeInUse)
	must.Do(f.deny("a", ""))
	f.join("s", "a")
	must.Fail(t, remove(), api.CodeInUse)
	must.Do(errors.Join(f.deny("a", ""), remove()))
}

func TestApprovedClusterNeedsApprovalForAnotherName(t *testing.T) {
	f := newFleet(t, "role: cluster", "replace: auto")
	join := func(name string) api.State {
		request := api.JoinRequest{Grant: "g", Agent: "agent", Evidence: f.jwt("s", name)}
		return must.Get(f.Join(t.Context(), f.Machine("").Key, request)).Member.State
	}
	join("a")
	must.Do(f.approve("a", ""))
	must.Equal(t, "under its name", join("a"), api.StateActive)
	must.Equal(t, "under another", join("prod"), api.StatePending)
}

// shareStoreWithSecond names this server "here", and tells it about the server of [rostertest.Fixture.Second].
func (f fleet) shareStoreWithSecond() {
	f.Configure(func(config *admission.Config) {
		config.Server = "here"
		config.Servers = func() []api.Server { return []api.Server{{ID: "here"}, {ID: "second"}} }
	})
}
