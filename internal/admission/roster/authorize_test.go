package roster_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/integration/k3s/bootstrap"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/must"
)

// These tests are about what a member is given after its admission.

// syncAsService syncs as an agent that runs as a service.
func syncAsService(m *rostertest.Machine) error {
	request := m.Next()
	request.Stays = true
	return errOf(m.Send(request))
}

// reach asks for service db. The cache and the store must give the same answer.
func (f fleet) reach(name string, m *rostertest.Machine) (err error) {
	f.t.Helper()
	f.withAccess(func(access *view.Access, _ *view.Certificates) {
		err = access.MayReach(f.t.Context(), name, m.Caller(), "db")
	})
	stored := f.NewAccess().MayReach(f.t.Context(), name, m.Caller(), "db")
	must.Equal(f.t, "the store's answer", api.CodeOf(stored), api.CodeOf(err))
	return err
}

func (f fleet) bundle(m *rostertest.Machine) error { return errOf(f.Bundle(f.t.Context(), m.Caller())) }

func (f fleet) reattest(m *rostertest.Machine, subject string) error {
	return errOf(f.Join(f.t.Context(), m.Key,
		api.JoinRequest{Reattest: true, Evidence: f.jwt(subject, ""), Run: m.Run}))
}

func (f fleet) tokens(c *cluster) bootstrap.Tokens {
	return bootstrap.Tokens{Now: f.Now, Ledger: f.Ledger, Roster: f.Roster, Cluster: c}
}

// tokenAfterSync returns the bootstrap token that the server adds to the answer to a machine's last sync.
func (f fleet) tokenAfterSync(c *cluster, m *rostertest.Machine) (string, error) {
	request := m.Last
	request.Run = m.Run
	return f.tokens(c).For(f.t.Context(), authz.Caller{Key: m.Key, Sync: &request}, false)
}

func (f fleet) putSecret(name, value string) error {
	return errOf(f.PutSecret(f.t.Context(), rostertest.Admin,
		api.SecretRequest{Member: name, Key: "k", Value: []byte(value)}))
}

func TestChangingMaxOfflineDoesNotResetTheTimeOffline(t *testing.T) {
	type change struct {
		after time.Duration
		limit string
	}
	for name, test := range map[string]struct {
		// The member goes offline under a limit of 4 hours, and syncs some time after the last change.
		changes []change
		syncs   time.Duration
		want    api.Code
	}{
		"tightened once it was past":   {[]change{{5 * time.Hour, "3h"}}, 0, api.CodePending},
		"tightened before it was past": {[]change{{3 * time.Hour, "3h"}}, 2 * time.Hour, api.CodePending},
		"tightened twice": {
			[]change{{2 * time.Hour, "3h"}, {time.Hour, "2h"}}, 90 * time.Minute, api.CodePending,
		},
		"loosened too little":          {[]change{{7 * time.Hour, "6h"}}, 0, api.CodePending},
		"loosened enough":              {[]change{{5 * time.Hour, "6h"}}, 0, ""},
		"tightened without its notice": {[]change{{2 * time.Hour, "1h"}}, 50 * time.Minute, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, "maxOffline: 4h")
			m := f.join("m", "a")
			must.Do(syncAsService(m))
			for _, c := range test.changes {
				f.Advance(c.after)
				f.change("when: true", "maxOffline: "+c.limit)
			}
			f.Advance(test.syncs)
			must.Equal(t, "the answer", api.CodeOf(syncAsService(m)), test.want)
		})
	}
}

func TestMemberPastMaxOfflineReachesNoServiceWithoutASync(t *testing.T) {
	f := newFleet(t, "maxOffline: 1h", "services: [db]")
	m := f.join("m", "a").Start()
	must.Do(errors.Join(syncAsService(m), f.reach("a", m.Start())))
	f.Advance(2 * time.Hour)
	must.Fail(t, f.reach("a", m), api.CodePending, "maxOffline")
	must.Equal(t, "state", f.Get("a").State, api.StatePending)
	must.Get(f.Link(t.Context(), m.Caller())) // The member needs the link to learn of its approval.
	must.Do(errors.Join(f.approve("a", ""), f.reach("a", m)))
}

func TestOfferedKeyDoesNotGiveAMemberPastMaxOfflineItsServicesBack(t *testing.T) {
	for _, syncsFirst := range []bool{true, false} {
		f := newFleet(t, "maxOffline: 1h", "services: [db]")
		m := f.join("m", "a").Start()
		image := m.Copy()
		must.Do(errors.Join(syncAsService(m), syncAsService(m)))
		f.Advance(2 * time.Hour)
		if syncsFirst {
			must.Fail(t, syncAsService(image), api.CodeStale)
		}
		next := f.lock(image)
		must.Contain(t, f.Get("a").Reason, "two machines", "maxOffline")
		must.Fail(t, f.reach("a", image), api.CodeLocked)
		must.Fail(t, f.reach("a", next), api.CodePending)
		must.Do(errors.Join(f.approve("a", ""), f.reach("a", next)))
	}
}

func TestLockedMemberKeepsItsServicesOnlyWhileItCalls(t *testing.T) {
	f := newFleet(t, "maxOffline: 1h", "services: [db]")
	next := f.lock(f.join("m", "a"))
	for range 4 {
		f.Advance(40 * time.Minute)
		must.Fail(t, syncAsService(next), api.CodePending)
	}
	must.Do(f.reach("a", next))
	f.Advance(2 * time.Hour)
	must.Fail(t, f.reach("a", next), api.CodePending, "maxOffline")
}

func TestLinksOutlastMaxOfflineWhileTheStoreIsUnreachable(t *testing.T) {
	f := newFleet(t, "maxOffline: 1h", "services: [db]")
	f.Configure(func(config *admission.Config) { config.Heartbeat = time.Minute })
	m := f.join("m", "a")
	must.Do(errors.Join(syncAsService(m), f.RecordHeartbeat(t.Context(), false)))
	f.withAccess(func(access *view.Access, _ *view.Certificates) {
		f.Advance(5 * time.Hour)
		must.Do(access.MayReach(endedContext(t), "a", m.Caller(), "db"))
	})
}

func TestMemberPastMaxOfflineStillNeedsApprovalAfterARestore(t *testing.T) {
	f := newFleet(t, "maxOffline: 1h")
	past, recent := f.join("m", "a"), f.join("n", "b")
	f.Advance(50 * time.Minute)
	must.Do(syncAsService(recent))
	f.Advance(50 * time.Minute)
	for range 2 {
		restore := f.backUp()
		f.Advance(24 * time.Hour)
		restore()
	}
	must.Do(syncAsService(recent))
	must.Fail(t, syncAsService(past), api.CodePending, "maxOffline")
	must.Do(errors.Join(f.approve("a", ""), syncAsService(past)))
}

func TestOutdatedCopyThatNeverSyncsGetsNoLinkAndNoBundle(t *testing.T) {
	f := newFleet(t, "role: controlplane", "approval: auto", "services: [db]")
	m := f.join("m", "a").Start()
	must.Do(syncAsService(m))
	copied := m.Copy()
	must.Do(f.reach("a", copied)) // This could be the machine itself, restarted on a read-only disk

	proof := m.Caller()
	must.Do(syncAsService(m))
	must.Get(f.Link(t.Context(), proof)) // the agent that syncs keeps the link that it opened earlier
	must.Fail(t, f.reach("a", copied), api.CodeStale)
	must.Fail(t, f.bundle(copied), api.CodeStale)
	must.Fail(t, errOf(f.Link(t.Context(), copied.Caller())), api.CodeStale)
	withoutProof := copied.Copy()
	withoutProof.Run = ""
	must.Get(f.Link(t.Context(), withoutProof.Caller()))
	must.Fail(t, f.reach("a", withoutProof), api.CodeStale)
	must.Fail(t, f.bundle(withoutProof), api.CodeStale)
	must.Contain(t, fmt.Sprint(audited(t, f.Fixture, audit.Refuse)), "stale")
	must.Do(errors.Join(f.bundle(m), syncAsService(m)))
}

func TestNewProcessThatRepeatsASyncIsAskedForANewOne(t *testing.T) {
	f := newFleet(t)
	m := f.join("m", "a").Start()
	must.Get(m.Sync())
	copied := m.Copy()
	must.Equal(t, "the same process is asked", must.Get(m.Send(m.Last)).Confirm, false)
	must.Equal(t, "another is asked", must.Get(copied.Send(copied.Last)).Confirm, true)
}

func TestProofHoldsAfterARefusedSyncAndAfterARestore(t *testing.T) {
	f := newFleet(t, "services: [db]")
	m := f.join("m", "a").Start()
	must.Do(syncAsService(m))
	must.Fail(t, errOf(m.Send(m.Next(api.Profile{Name: "other", CommonName: "other"}))), api.CodePlanMismatch)
	must.Do(f.reach("a", m.Start()))

	restore := f.backUp()
	must.Do(errors.Join(syncAsService(m), syncAsService(m)))
	restore()
	must.Do(f.reach("a", m.Start()))
}

func TestReattestCoversTheBundle(t *testing.T) {
	f := newFleet(t, "role: controlplane", "approval: auto", "reattest: true")
	m := f.join("m", "a").Start()
	must.Do(syncAsService(m))
	must.Fail(t, f.bundle(m.Copy()), api.CodeReattest)
	must.Do(errors.Join(f.bundle(m), f.bundle(m))) // the first reply may be lost
	f.Advance(6 * time.Minute)
	must.Fail(t, f.bundle(m), api.CodeReattest)

	copied := m.Copy()
	must.Do(syncAsService(copied))
	must.Fail(t, f.bundle(copied), api.CodeReattest)
	must.Do(errors.Join(f.reattest(copied, "m"), f.bundle(copied)))
}

func TestEarlierAgentIsAskedInASyncForTheEvidenceThatTheBundleNeeds(t *testing.T) {
	f := newFleet(t, "role: controlplane", "approval: auto", "reattest: true")
	m := f.join("m", "a")
	must.Do(errors.Join(syncAsService(m), f.bundle(m)))
	must.Fail(t, f.bundle(m), api.CodeReattest)
	must.Fail(t, syncAsService(m), api.CodeReattest)
	must.Do(errors.Join(f.reattest(m, "m"), syncAsService(m), f.bundle(m)))
}

func TestReattestCoversTheBootstrapToken(t *testing.T) {
	f := newFleet(t, "output: k3s", "reattest: true")
	c := withCluster(f.Fixture)
	m := f.join("m", "a").Start()
	must.Do(syncAsService(m))
	first := must.Get(f.tokenAfterSync(c, m))
	must.Equal(t, "the cluster accepts the first token", c.acceptsToken(first), true)

	copied := m.Copy()
	must.Do(syncAsService(copied))
	must.Equal(t, "the token that a copy is sent", must.Get(f.tokenAfterSync(c, copied)), "")
	f.Advance(25 * time.Minute)
	must.Fail(t, errOf(f.tokenAfterSync(c, copied)), api.CodeReattest)
	must.Do(errors.Join(f.reattest(copied, "m"), syncAsService(copied)))
	second := must.Get(f.tokenAfterSync(c, copied))
	must.Equal(t, "accepted tokens", fmt.Sprint(c.acceptsToken(first), c.acceptsToken(second)), "false true")
}

func TestReattestCoversSecretsThatTheMachineDoesNotHave(t *testing.T) {
	f := newFleet(t, "reattest: true", "secrets: {generate: [disk]}")
	m := f.join("m", "a").Start()
	held := must.Get(m.Sync()).Secrets.Values
	m.Start()
	sync := func() (*api.SyncResponse, error) {
		request := m.Next()
		request.Secrets = held.Digest()
		return m.Send(request)
	}
	must.Equal(t, "unchanged", must.Get(sync()).Secrets.Unchanged, true)

	must.Do(f.putSecret("a", "new"))
	must.Fail(t, errOf(sync()), api.CodeReattest, "secret")
	must.Do(f.reattest(m, "m"))
	must.Equal(t, "secrets after evidence", len(must.Get(sync()).Secrets.Values), 2)
}

// joinAs joins as a process of the stock agent does.
func (f fleet) joinAs(m *rostertest.Machine, shown *api.Evidence) {
	must.Get(m.Start().Join("g", shown))
}

func (f fleet) showAgain(m *rostertest.Machine, shown *api.Evidence) error {
	return errOf(f.Join(f.t.Context(), m.Key, api.JoinRequest{Reattest: true, Evidence: shown, Run: m.Run}))
}

func TestCopyOfAMachineThatWaitsForApprovalGetsNothingOnItsEvidence(t *testing.T) {
	for _, replaces := range []bool{false, true} {
		f := newFleet(t, "role: controlplane", "reattest: true", "secrets: {generate: [disk]}")
		if replaces {
			f.join("m", "a")
			must.Do(f.approve("a", ""))
		}
		m := f.Machine("")
		f.joinAs(m, f.jwt("m", "a"))
		must.Fail(t, errOf(m.Sync()), api.CodePending)
		copied := m.Copy()
		must.Do(f.approve("a", m.Key.Short()))

		must.Fail(t, f.bundle(copied), api.CodeReattest)
		must.Fail(t, errOf(copied.Send(copied.Last)), api.CodeReattest)
		must.Fail(t, f.bundle(copied), api.CodeReattest)
		must.Equal(t, "the machine's own secrets", len(must.Get(m.Send(m.Last)).Secrets.Values), 1)
		must.Do(f.bundle(m))
		must.Fail(t, errOf(copied.Send(copied.Last)), api.CodeReattest)
	}
}

func TestAgentThatIsRestartedDuringItsJoinFinishesWithTheSameTicket(t *testing.T) {
	for name, beforeRestart := range map[string]func(*rostertest.Machine){
		"before its first sync":   func(m *rostertest.Machine) { m.Next(m.Plan.Profiles...) },
		"before saving its reply": func(m *rostertest.Machine) { must.Get(m.Renew()) },
	} {
		t.Run(name, func(t *testing.T) {
			f := fleet{withTokenGrant(t, "reattest: true", "secrets: {generate: [disk]}"), t, nil}
			m, ticket := f.Machine("a"), rostertest.Token(f.Token("g", 1))
			f.joinAs(m, ticket)
			beforeRestart(m)
			response := must.Get(m.Start().Send(m.Last))
			must.Equal(t, "certificates", len(response.Certificates), 2)
			must.Contain(t, response.Secrets.Delayed, "fresh evidence")
			must.Do(f.showAgain(m, ticket))
			response = must.Get(m.Sync())
			must.Equal(t, "secrets", len(response.Secrets.Values), 1)
			must.Equal(t, "it is asked to confirm", response.Confirm, true)

			request := m.Next()
			request.Complete = true
			must.Equal(t, "it is asked to confirm again", must.Get(m.Send(request)).Confirm, false)
			must.Fail(t, f.showAgain(m.Copy(), ticket), api.CodeTicketSpent)
		})
	}
}

func TestCancelledTicketDoesNotFinishAJoin(t *testing.T) {
	f := fleet{withTokenGrant(t, "reattest: true"), t, nil}
	m, token := f.Machine("a"), f.Token("g", 1)
	f.joinAs(m, rostertest.Token(token))
	id, _, _ := strings.Cut(token, ".")
	must.Do(f.CancelTicket(t.Context(), rostertest.Admin, id))
	must.Fail(t, f.showAgain(m.Copy(), rostertest.Token(token)), api.CodeTicketCancelled)
}

func TestMemberThatAnEarlierVersionLockedKeepsItsServices(t *testing.T) {
	f := newFleet(t, "maxOffline: 1h", "services: [db]")
	next := f.lock(f.join("m", "a"))
	record := must.Get(f.Store.Get(t.Context(), "members/a")).Value
	record = regexp.MustCompile(`"contactAt":"[^"]+",`).ReplaceAll(record, nil)
	must.Get(f.Store.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "members/a", Value: record}}}))
	f.Advance(2 * time.Hour)
	must.Do(f.reach("a", next))
}

func TestMemberPastMaxOfflineHasNoVaultLogin(t *testing.T) {
	f := newFleet(t)
	f.Secrets.Remote = struct{ secret.Remote }{} // nothing here calls it
	f.change("when: true", "maxOffline: 1h", "secrets: {vaultLogin: true}")
	f.join("m", "a")
	must.Equal(t, "logins", len(must.Get(f.Holdings(t.Context())).Logins), 1)
	f.Advance(2 * time.Hour)
	must.Equal(t, "logins past the limit", len(must.Get(f.Holdings(t.Context())).Logins), 0)
}

func TestEvidenceServesOnlyTheProcessThatShowedIt(t *testing.T) {
	f := newFleet(t, "reattest: true")
	m := f.join("m", "a").Start()
	certify(m)
	must.Do(f.reattest(m, "m"))
	must.Fail(t, errOf(m.Copy().Renew()), api.CodeReattest)
	must.Get(m.Renew())
}

func TestEvidenceOfTheJoinDoesNotServeLaterFirstCertificates(t *testing.T) {
	f := newFleet(t, "reattest: true", "certificates: []")
	m := f.join("m", "a").Start()
	must.Do(syncAsService(m))
	f.change("when: true", "reattest: true")
	must.Do(syncAsService(m.Start()))
	must.Fail(t, errOf(m.Renew()), api.CodeReattest)

	unlocked := f.join("n", "b").Start()
	certify(unlocked)
	unlocked = f.lock(unlocked)
	must.Do(f.approve("b", ""))
	must.Fail(t, errOf(unlocked.Renew()), api.CodeReattest)
	must.Do(f.reattest(unlocked, "n"))
	must.Get(unlocked.Renew())
}

func TestServicesLastOnlyAsLongAsTheEvidenceUnderReattest(t *testing.T) {
	f := newFleet(t, "reattest: true", "output: k3s", "services: [db]", "ttl: 4h")
	m := f.join("m", "a").Start()
	lapse := func() (lapse authz.Lapse) {
		f.withAccess(func(access *view.Access, _ *view.Certificates) { lapse = access.LapseOf("a") })
		return lapse
	}
	must.Do(syncAsService(m))
	f.Advance(2 * time.Hour)
	must.Do(syncAsService(m))
	must.Equal(t, "lapse at half time", lapse(), authz.NoLapse)

	f.Advance(90 * time.Minute)
	must.Equal(t, "lapse near the end", lapse(), authz.LapseSoon)
	must.Fail(t, syncAsService(m), api.CodeReattest, "services")
	must.Do(f.reach("a", m))

	f.Advance(time.Hour)
	must.Equal(t, "lapse after the end", lapse(), authz.Lapsed)
	must.Fail(t, f.reach("a", m), api.CodeReattest)
	must.Do(errors.Join(f.reattest(m, "m"), syncAsService(m), f.reach("a", m)))
}

func TestUnlockReplacesTheBootstrapToken(t *testing.T) {
	for _, reconciled := range []bool{true, false} {
		f := newFleet(t, "output: k3s")
		c := withCluster(f.Fixture)
		m := f.join("m", "a").Start()
		must.Do(syncAsService(m))
		copied := must.Get(f.tokenAfterSync(c, m))
		next := f.lock(m)
		must.Do(f.approve("a", ""))
		must.Fail(t, errOf(f.tokenAfterSync(c, m)), api.CodeReplaced)
		if reconciled {
			must.Do(f.tokens(c).Reconcile(t.Context()))
			must.Equal(t, "the copy's token is accepted before any sync", c.acceptsToken(copied), false)
		}
		must.Do(syncAsService(next))
		fresh := must.Get(f.tokenAfterSync(c, next))
		must.Equal(t, "accepted tokens", fmt.Sprint(c.acceptsToken(copied), c.acceptsToken(fresh)), "false true")
	}
}
