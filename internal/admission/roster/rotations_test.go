package roster_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func rotations(t *testing.T, f *rostertest.Fixture) []api.Rotation {
	return must.Get(f.Rotations(t.Context(), records.Page{})).Items
}

func holdupNames(holdups []api.Holdup) string {
	var names []string
	for _, holdup := range holdups {
		names = append(names, holdup.Name)
	}
	return strings.Join(names, " ")
}

// checkBlocking checks that the status, the step's refusal and the members' concerns all name the wanted members. The
// name of every member must start with "m-".
func checkBlocking(t *testing.T, f *rostertest.Fixture, step api.RotateStep, want string) api.Rotation {
	t.Helper()
	commits := f.Store.Commits()
	status := rotations(t, f)[0]
	must.Equal(t, "commits for the status", f.Store.Commits(), commits)
	must.Equal(t, "the next step", status.Next, step)
	must.Equal(t, "blocking in the status", holdupNames(status.Blocking), want)
	must.Equal(t, "members", status.Members, status.Ready+len(status.Blocking)+len(status.Skipped))

	_, err := rotate(t, f, step, func(r *api.RotateRequest) { r.Name, r.DryRun = status.Keyset, true })
	refused := regexp.MustCompile(`\bm-\w+`).FindAllString(fmt.Sprint(err), -1)
	slices.Sort(refused)
	must.Equal(t, "named by the refusal", strings.Join(refused, " "), want)

	var concerned []string
	for _, m := range f.AllMembers() {
		isRotation := func(c api.Concern) bool { return c.Kind == api.ConcernRotation }
		if slices.ContainsFunc(m.Condition.Concerns, isRotation) {
			concerned = append(concerned, m.Name)
		}
	}
	must.Equal(t, "members with a concern", strings.Join(concerned, " "), want)
	return status
}

func TestStatusOfARotationNamesTheMembersThatTheNextStepIsRefusedFor(t *testing.T) {
	for _, c := range []struct{ keyset, beforePromote, beforeRetire, hookReason string }{
		{api.KeysetKubernetes, "m-hook m-mesh", "m-hook m-pending", "--on-change command fails"},
		{"mesh", "m-hook m-mesh", "m-hook m-mesh m-pending", "--on-change command fails"},
		{api.KeysetRoot, "m-hook m-mesh m-plain", "m-hook m-mesh m-pending m-plain", "too old"},
	} {
		t.Run(c.keyset, func(t *testing.T) {
			const peer = "{name: peer, keyset: mesh, commonName: peer}"
			f := withRoot(t)
			must.Get(f.CreateKeyset(t.Context(), rostertest.Admin, api.KeysetRequest{Name: "mesh"}))
			f.SetGrant("both", lab.Token, "certificates: [kubelet, "+peer+"]")
			f.SetGrant("strict", lab.Token, "certificates: [kubelet, "+peer+"]", "maxOffline: 1h")
			f.SetGrant("mesh", lab.Token, "certificates: ["+peer+"]")
			hook, pending := f.Joined("both", "m-hook"), f.Joined("strict", "m-pending")
			ready, plain := f.Joined("both", "m-ready"), f.Joined("g", "m-plain")
			for _, m := range []*rostertest.Machine{hook, pending, ready, plain, f.Joined("mesh", "m-mesh")} {
				certify(m)
			}
			f.Advance(2 * time.Hour)
			must.Fail(t, errOf(pending.Sync()), api.CodePending)
			must.Equal(t, "rotations at first", len(rotations(t, f)), 0)

			forced := func(r *api.RotateRequest) { r.Name, r.Force = c.keyset, true }
			old := must.Get(f.Keyset(t.Context(), c.keyset)).Keypairs[0].ID
			staged := must.Get(rotate(t, f, api.RotateStage, forced)).Keypair
			// Every agent syncs and renews, but the one whose hook fails keeps reporting the old keypair.
			syncAll := func() {
				must.Get(hook.Sync())
				request := hook.Next(hook.Plan.Profiles...)
				request.Trusted, request.InUse, request.Pins = []string{old}, []string{old}, []api.Pin{f.Pin}
				must.Get(hook.Send(request))
				reportProblem(t, f, hook, api.HealthOnChange)

				certify(plain)
				confirm(plain, staged)
				certify(ready)
				request = ready.Next()
				request.Trusted, request.Pins, request.LearnsPins = []string{staged}, f.Root().Pins().Served, true
				must.Get(ready.Send(request))
			}

			syncAll()
			status := checkBlocking(t, f, api.RotatePromote, c.beforePromote)
			must.Equal(t, "the keypair to promote", status.Keypair, staged)
			must.Equal(t, "skipped", holdupNames(status.Skipped), "m-pending")
			must.Contain(t, status.Blocking[0].Reason, c.hookReason)
			must.Contain(t, status.Blocking[1].Reason, "not connected")
			must.Contain(t, fmt.Sprint(status.Skipped[0]), "it is pending", "`muster approve m-pending`")

			must.Get(rotate(t, f, api.RotatePromote, forced))
			syncAll()
			status = checkBlocking(t, f, api.RotateRetire, c.beforeRetire)
			must.Equal(t, "the keypair to retire", status.Keypair, old)
			must.Contain(t, status.Blocking[0].Reason, c.hookReason)

			must.Get(rotate(t, f, api.RotateRetire, forced))
			must.Equal(t, "rotations at the end", len(rotations(t, f)), 0)
		})
	}
}

func TestCandidateBlocksTheRootButIsHiddenOutsideItsGrant(t *testing.T) {
	f := newFleet(t)
	f.CreateRoot()
	f.addGrant("other")
	m := f.join("m", "m-a")
	f.SetPresence(m.Key, roster.Present)
	rival := must.Get(f.joinUnder("other", "rival", "m-a"))
	f.RotateRoot(api.RotateStage)
	reportPins(m, f.Root().Pins().Served...)
	must.Equal(t, "skipped", holdupNames(checkBlocking(t, f.Fixture, api.RotatePromote, "").Skipped), "m-a")

	f.RotateRoot(api.RotatePromote)
	status := checkBlocking(t, f.Fixture, api.RotateRetire, "m-a")
	must.Contain(t, status.Blocking[0].Fix, "`muster deny m-a --fingerprint "+rival.Key.Short()+"`")
	must.Equal(t, "concerns for the member's grant", concernKinds(f.limitedTo("g"), f.Fixture), "")
}

func TestConcernsNameNoKeysetThatTheMemberDoesNotUse(t *testing.T) {
	f := withTokenGrant(t)
	f.Joined("g", "a")
	must.Get(f.CreateKeyset(t.Context(), rostertest.Admin, api.KeysetRequest{Name: "mesh"}))
	must.Get(rotate(t, f, api.RotateStage, func(r *api.RotateRequest) { r.Name = "mesh" }))
	must.Equal(t, "concerns", concernKinds(t.Context(), f), "")

	must.Do(f.Ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		records.Grants.Delete(tx, "g")
		return nil
	}))
	concerns := fmt.Sprint(f.Get("a").Condition.Concerns)
	must.Contain(t, concerns, "its grant cannot be loaded")
	must.Equal(t, "the keyset is named", strings.Contains(concerns, "mesh"), false)
}

// unreadyRelay is a relay that never learns a pin.
type unreadyRelay struct{ t *testing.T }

func (r unreadyRelay) NotReady(_ context.Context, step rotation.RootStep) ([]rotation.Unready, error) {
	rostertest.MustBeOutsideTransaction()
	must.Equal(r.t, "the time to wait", step.Patience(time.Minute), 0)
	return []rotation.Unready{{Problem: "lacks " + step.Needed.String(), Holders: []rotation.Holder{{Name: "r"}}}}, nil
}

func TestStatusOfTheRootHasTheOtherHoldersOfAPinAndOlderServers(t *testing.T) {
	f := withRoot(t)
	f.RotateRoot(api.RotateStage)
	must.Get(rotate(t, f, api.RotateStage))
	f.Configure(func(config *admission.Config) {
		config.OlderServers = func(context.Context) ([]api.ServerStatus, error) {
			return []api.ServerStatus{{Server: api.Server{ID: "elder"}}}, nil
		}
	})
	f.AddPinHolders(unreadyRelay{t})

	all := rotations(t, f)
	must.Equal(t, "other blockers of the cluster's keyset", len(all[0].OtherBlockers), 0)
	must.Contain(t, fmt.Sprint(all[1].OtherBlockers), "elder", "lacks "+f.Root().Pins().Served[1].String()+": r")
}

// forgingStore reports the record of one key as not authentic when records are listed.
type forgingStore struct {
	store.Store
	key string
}

func (s forgingStore) List(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	entries, err := s.Store.List(ctx, prefix, after, limit)
	for i := range entries {
		if entries[i].Key == s.key {
			entries[i].Value, entries[i].Refused = nil, true
		}
	}
	return entries, err
}

func TestMemberWhoseRecordIsNotAuthenticIsNotReady(t *testing.T) {
	f := withTokenGrant(t)
	confirm(f.Joined("g", "a"), must.Get(rotate(t, f, api.RotateStage)).Keypair)
	must.Equal(t, "ready at first", rotations(t, f)[0].Ready, 1)

	f.Store.Store = forgingStore{Store: f.Store.Store, key: "members/a"}
	status := rotations(t, f)[0]
	must.Equal(t, "ready and checked", fmt.Sprint(status.Ready, status.Members), "0 1")
	must.Contain(t, fmt.Sprint(status.Blocking), "{a its record in the store is not authentic")
	must.Contain(t, fmt.Sprint(errOf(rotate(t, f, api.RotatePromote))), "members/a")
}
