package roster_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/must"
)

func needingAttention(ctx context.Context, f *rostertest.Fixture) (api.List[api.Member], error) {
	return f.Members(ctx, records.Page{Limit: 1000, Members: api.MemberFilter{NeedsAttention: true}})
}

// concernKinds returns the name of each member that needs attention, with the kinds of its concerns.
func concernKinds(ctx context.Context, f *rostertest.Fixture) string {
	var all []string
	for _, m := range must.Get(needingAttention(ctx, f)).Items {
		for _, concern := range m.Condition.Concerns {
			all = append(all, m.Name+":"+string(concern.Kind))
		}
	}
	return strings.Join(all, " ")
}

func reportProblem(t *testing.T, f *rostertest.Fixture, m *rostertest.Machine, check api.HealthCheck) {
	problem := api.HealthProblem{Check: check, Reason: "run `rm -r /`"}
	must.Do(f.ReportHealth(t.Context(), m.Key, api.Health{Problems: []api.HealthProblem{problem}}))
}

func TestConditionAgreesWithTheCensusAndWithAnOlderServersMembers(t *testing.T) {
	f := newFleet(t, "ttl: 1h")
	machines := map[string]*rostertest.Machine{}
	for _, name := range []string{"fine", "late", "locked", "revoked", "sick"} {
		machines[name] = f.join(name, name)
		certify(machines[name])
	}
	must.Get(f.invite(api.InviteRequest{Name: "invited", Subject: "invited"}))
	f.lock(machines["locked"])
	reportProblem(t, f.Fixture, machines["sick"], "`made up`")
	reportProblem(t, f.Fixture, machines["revoked"], api.HealthFiles)
	must.Do(f.revoke("revoked"))

	check := func(want string) {
		t.Helper()
		certify(machines["fine"])
		must.Equal(t, "concerns", concernKinds(t.Context(), f.Fixture), want)
		revoked := f.Get("revoked")
		onlyExpiry := api.Condition{ExpiresAt: revoked.Certificates[0].NotAfter}
		must.Equal(t, "the revoked member", fmt.Sprint(*revoked.Condition), fmt.Sprint(onlyExpiry))

		var overdue []string
		for _, m := range f.AllMembers() {
			sent := *m.Condition
			if sent.Overdue {
				overdue = append(overdue, m.Name)
			}
			hasAgentsText := func(c api.Concern) bool {
				return strings.Contains(c.Fix, "rm -r") || strings.Contains(c.Fix, "made up")
			}
			must.Equal(t, "a fix has the agent's text", slices.ContainsFunc(sent.Concerns, hasAgentsText), false)

			m.Condition = nil
			local := condition.Of(m, f.Now().Add(time.Second))
			must.Contain(t, local.Incomplete, "too old")
			local.Incomplete = ""
			must.Equal(t, "a client's own assessment, a second later", fmt.Sprint(local), fmt.Sprint(sent))
		}
		f.withAccess(func(access *view.Access, _ *view.Certificates) {
			census, _ := access.Census()
			must.Equal(t, "overdue members", fmt.Sprint(overdue), fmt.Sprint(census.Overdue))
		})
	}

	check("locked:locked sick:unhealthy")
	f.Advance(50 * time.Minute)
	check("late:overdue locked:locked locked:overdue sick:unhealthy sick:overdue")
	must.Contain(t, f.Get("late").Condition.Concerns[0].Fix, "start or run the agent", "`muster forget late`")
	f.Advance(time.Hour)
	check("late:expired locked:locked locked:expired sick:expired sick:unhealthy")
	must.Equal(t, "health", f.Get("sick").Condition.Health, "expired")
}

func TestMembersThatHoldUpARolloutNeedAttention(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		a, b := r.tester("g", "a"), r.tester("other", "b")
		concerns := func() string { return concernKinds(t.Context(), r.Fixture) }
		r.setConfig("new")
		must.Equal(t, "before any turn", concerns(), "")

		must.Do(r.turn(a, "new", false, ""))
		must.Equal(t, "during the test", concerns(), "a:rollout")
		must.Contain(t, r.Get("a").Condition.Concerns[0].Reason, "the first to try")
		must.Do(r.turn(a, "new", true, "it exited"))
		must.Contain(t, fmt.Sprint(r.Get("a").Condition.Concerns), "stopped", "it exited", "`muster rollout resume`")

		// The name moves to another grant, whose administrators must not read the first grant's failure.
		must.Get(r.Forget(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"}))
		r.Joined("other", "a")
		must.Equal(t, "for the other grant", concernKinds(fleet{t: t}.limitedTo("other"), r.Fixture), "")

		must.Get(r.Rollouts.Resume(t.Context(), rostertest.Admin))
		must.Do(r.Turn(t.Context(), b.Key, api.TurnRequest{}))
		must.Equal(t, "during an ordinary restart", concerns(), "")
		reportProblem(t, r.Fixture, b, api.HealthKubelet)
		must.Equal(t, "while the kubelet stays down", concerns(), "b:unhealthy b:rollout")
		must.Do(r.Turn(t.Context(), b.Key, api.TurnRequest{Done: true}))
		must.Equal(t, "once the turn has ended", concerns(), "b:unhealthy")
	})
}

func TestDamagedKeysetHidesNoMemberButFailsTheListOfThoseThatNeedAttention(t *testing.T) {
	f := withTokenGrant(t)
	f.Joined("g", "a")
	must.Get(f.Store.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "keysets/x", Value: []byte("{")}}}))

	must.Equal(t, "members", len(f.AllMembers()), 1)
	must.Equal(t, "health", f.Get("a").Condition.Health, "disconnected")
	must.Contain(t, f.AllMembers()[0].Condition.Incomplete, "cannot read a keyset")
	must.Contain(t, fmt.Sprint(errOf(needingAttention(t.Context(), f))), "keysets/x")
}
