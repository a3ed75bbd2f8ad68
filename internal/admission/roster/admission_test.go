package roster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// These tests are about keys that become active some time after their join, or that become active again.

// change applies grant g again with a new spec, for the same issuer and names.
func (f fleet) change(spec ...string) {
	f.SetGrant("g", append(spec, lab.OIDC(f.issuer), "memberName: claims.host")...)
}

// lock has a machine offer a new key, as its agent does when it learns of a copy. It returns the machine with that key.
func (f fleet) lock(m *rostertest.Machine) *rostertest.Machine {
	next := new(*m).WithKey(f.Machine("").Signer)
	must.Do(f.Offer(f.t.Context(), m.Key, api.OfferRequest{Key: next.Key}))
	return next
}

func (f fleet) release(name string) {
	must.Get(f.Release(f.t.Context(), rostertest.Admin, api.RemovalRequest{Name: name}))
}

// joinUnder joins a machine of the given subject and name under another grant than g.
func (f fleet) joinUnder(grant, subject, host string) (*rostertest.Machine, error) {
	m := f.Machine(host)
	request := api.JoinRequest{Grant: grant, Name: host, Evidence: f.jwt(subject, host)}
	if must.Get(f.Grant(f.t.Context(), grant)).Spec.Role == api.RoleCluster {
		request.Agent = "agent"
	}
	return m, errOf(f.Join(f.t.Context(), m.Key, request))
}

func (f fleet) addGrant(name string, spec ...string) {
	f.SetGrant(name, append(spec, lab.OIDC(f.issuer), "when: true", "memberName: claims.host")...)
}

func TestApprovalIsRefusedIfAnotherMachineHasRegisteredTheNode(t *testing.T) {
	f := newFleet(t, "approval: manual")
	c := withCluster(f.Fixture)
	m := f.join("m", "db-1")
	c.register("db-1")
	must.Fail(t, f.approve("db-1", ""), api.CodeNameTaken, "Node db-1")
	accepted := api.DecisionRequest{Name: "db-1", AcceptNode: true}
	must.Fail(t, errOf(f.Approve(t.Context(), rostertest.Admin, accepted)), api.CodeNameTaken, "Node db-1")
	must.Fail(t, errOf(m.Sync()), api.CodePending)

	c.down = api.Errorf(api.CodeUnavailable, "down")
	delete(c.nodes, "db-1")
	must.Fail(t, f.approve("db-1", ""), api.CodeUnavailable)
	c.down = nil
	must.Do(f.approve("db-1", ""))
}

func TestReplacementGetsOnlyTheNodeThatItsMemberHad(t *testing.T) {
	f := newFleet(t, "replace: auto")
	c := withCluster(f.Fixture)
	old := f.join("old", "a")
	c.register("a")
	certify(old)
	f.SetPresence(old.Key, roster.Present)
	rival := f.join("new", "a")

	c.register("a")
	f.SetPresence(old.Key, roster.Absent)
	must.Fail(t, errOf(rival.Sync()), api.CodePending, "Node a")
	must.Fail(t, f.approve("a", ""), api.CodeNameTaken, "Node a")
	must.Equal(t, "what was done to the Node", len(c.nodeChanges), 0)
}

func TestApprovedAdoptionIsForTheNodeThatShowedItsCertificate(t *testing.T) {
	f, c := withKubeletGrant(t, "approval: manual")
	for _, name := range []string{"same", "rejoined"} {
		c.register(name)
		must.Get(f.adopt(newOldNode(t, c.ca, nodeProfile(name))))
	}
	must.Get(f.adopt(newOldNode(t, c.ca, nodeProfile("absent"))))
	c.register("rejoined")
	c.register("absent")
	must.Fail(t, f.approve("absent", ""), api.CodeNameTaken, "Node absent")
	must.Do(f.approve("same", ""))
	must.Fail(t, f.approve("rejoined", ""), api.CodeNameTaken, "Node rejoined")
}

func TestOldDiskDoesNotGetANodeThatAnotherMachineRegistered(t *testing.T) {
	for _, released := range []bool{true, false} {
		f := fleet{withTokenGrant(t), t, nil}
		c, token := withCluster(f.Fixture), rostertest.Token(f.Token("g", 5))
		m := f.Machine("a")
		must.Get(m.Join("g", token))
		certify(m)
		c.register("a")
		must.Do(f.revoke("a"))
		delete(c.nodes, "a")
		must.Do(f.forget("a"))
		if released {
			f.release("a")
		}
		c.register("a")
		must.Fail(t, errOf(m.Join("g", token)), api.CodeNameTaken, "Node a")
	}
}

func TestReturningMemberGetsANewNodeOnlyWithAcceptNode(t *testing.T) {
	for name, interrupt := range map[string]func(fleet, *rostertest.Machine){
		"locked": func(f fleet, m *rostertest.Machine) { f.lock(m) },
		"offline": func(f fleet, m *rostertest.Machine) {
			f.Advance(2 * time.Hour)
			must.Fail(f.t, errOf(m.Sync()), api.CodePending)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, "maxOffline: 1h")
			c := withCluster(f.Fixture)
			m := f.join("m", "a")
			c.register("a")
			certify(m)
			interrupt(f, m)
			c.register("a")
			must.Fail(t, f.approve("a", ""), api.CodeNameTaken, "Node a was registered after the last sync")
			must.Get(f.Approve(t.Context(), rostertest.Admin, api.DecisionRequest{Name: "a", AcceptNode: true}))
			must.Equal(t, "state", f.Get("a").State, api.StateActive)
		})
	}
}

func TestRestoredMemberDoesNotGetANodeThatWasRegisteredSinceTheBackup(t *testing.T) {
	f := newFleet(t, "services: [db]")
	c := withCluster(f.Fixture)
	gone, kept := f.join("gone", "gone"), f.join("kept", "kept")
	c.register("gone")
	c.register("kept")
	certify(gone)
	certify(kept)
	restore := f.backUp()
	c.register("gone")
	restore()
	must.Get(kept.Renew())
	must.Fail(t, f.reach("gone", gone), api.CodePending, "Node gone is not the Node")
	must.Fail(t, errOf(gone.Renew()), api.CodePending, "Node gone is not the Node")
}

func TestNodeIsRecordedEvenIfItsMemberDoesNotSyncAgain(t *testing.T) {
	f := newFleet(t, "maxOffline: 1h")
	c := withCluster(f.Fixture)
	machines := map[string]*rostertest.Machine{}
	for _, name := range []string{"kept", "replaced", "late"} {
		machines[name] = f.join(name, name)
		certify(machines[name])
	}
	register := func(names ...string) {
		for _, name := range names {
			c.register(name)
			must.Do(f.NodeRegistered(t.Context(), name))
		}
	}
	register("kept", "replaced")
	f.Advance(2 * time.Hour)
	register("replaced", "late")
	for _, m := range machines {
		must.Fail(t, errOf(m.Sync()), api.CodePending)
	}
	must.Do(f.approve("kept", ""))
	must.Fail(t, f.approve("replaced", ""), api.CodeNameTaken)
	must.Fail(t, f.approve("late", ""), api.CodeNameTaken)
}

func TestKeyThatTheGrantNowExcludesStaysOut(t *testing.T) {
	other := issuer.Start()
	defer other.Close()
	for says, change := range map[string]func(fleet){
		"`when` is false":  func(f fleet) { f.change("replace: auto", `when: claims.sub != "rival"`) },
		"maxMembers is 0":  func(f fleet) { f.change("replace: auto", "when: true", "maxMembers: 0") },
		"replace is never": func(f fleet) { f.change("replace: never", "when: true") },
		"now takes token":  func(f fleet) { f.SetGrant("g", lab.Token, "replace: auto") },
		"evidence.oidc.issuer": func(f fleet) {
			f.SetGrant("g", lab.OIDC(other), "replace: auto", "when: true", "memberName: claims.host")
		},
		"rule `subject` now gives": func(f fleet) {
			f.SetGrant("g", lab.OIDC(f.issuer)+"\n    subject: claims.host", "replace: auto",
				"when: true", "memberName: claims.host")
		},
		"gives this machine the name": func(f fleet) {
			f.SetGrant("g", lab.OIDC(f.issuer), "replace: auto", "when: true", "memberName: claims.sub")
		},
		"taken by another member": func(f fleet) { f.SetGrant("g", lab.OIDC(f.issuer), "replace: auto", "when: true") },
	} {
		t.Run(says, func(t *testing.T) {
			f := newFleet(t, "replace: auto")
			m := f.join("m", "a")
			f.SetPresence(m.Key, roster.Present)
			rival := f.join("rival", "a")
			change(f)
			f.SetPresence(m.Key, roster.Absent)
			must.Fail(t, errOf(rival.Sync()), api.CodePending)
			must.Contain(t, fmt.Sprint(f.approve("a", "")), says)
			must.Equal(t, "key", f.Get("a").Key, m.Key)
		})
	}
}

func TestKeyNeedsApprovalIfTheEvidenceSettingsChangedWhileItWaited(t *testing.T) {
	f := newFleet(t, "replace: auto")
	m := f.join("m", "a")
	f.SetPresence(m.Key, roster.Present)
	rival := f.join("rival", "a")
	f.SetGrant("g", lab.OIDC(f.issuer)+"\n    bindKey: true", "replace: auto", "when: true", "memberName: claims.host")
	f.SetPresence(m.Key, roster.Absent)
	must.Fail(t, errOf(rival.Sync()), api.CodePending)
	must.Do(f.approve("a", ""))
}

func TestApprovalAndUnlockUseTheCurrentGrant(t *testing.T) {
	f := newFleet(t, "approval: manual")
	locked := f.join("locked", "locked")
	must.Do(f.approve("locked", ""))
	f.lock(locked)
	f.join("pending", "pending")

	f.change("approval: manual", "when: false")
	must.Fail(t, f.approve("locked", ""), api.CodeRuleRefused)
	must.Fail(t, f.approve("pending", ""), api.CodeRuleRefused)

	// A locked member has its place under maxMembers already.
	f.change("approval: manual", "when: true", "maxMembers: 1")
	must.Fail(t, f.approve("pending", ""), api.CodeGrantFull)
	must.Do(f.approve("locked", ""))
}

func TestMachinePastMaxOfflineCannotAvoidApprovalWithANewKey(t *testing.T) {
	f := newFleet(t, "replace: auto", "maxOffline: 1h")
	certify(f.join("m", "a"))
	certify(f.join("n", "b"))
	f.Advance(2 * time.Hour)
	must.Fail(t, errOf(f.join("m", "a").Sync()), api.CodePending)
	must.Get(f.join("successor", "b").Sync())
}

func TestWaitingReplacementsCannotPreventALock(t *testing.T) {
	f := newFleet(t)
	original := f.join("m", "n").Start()
	certify(original)
	for range 8 {
		f.join("m", "n")
	}
	certify(original.Copy())
	must.Fail(t, errOf(original.Sync()), api.CodeStale)
	next := f.lock(original)
	must.Equal(t, "state", f.Get("n").State, api.StateLocked)
	must.Do(f.approve("n", next.Key.Short()))
}

func TestEarlierMembersCertificateStaysRefusedWhoeverHasTheNameNext(t *testing.T) {
	for _, successor := range []string{"role: controlplane", "output: k3s"} {
		f := newFleet(t)
		f.addGrant("next", successor, "approval: auto")
		certs := certify(f.join("worker", "a"))
		must.Do(f.forget("a"))
		must.Get(f.joinUnder("next", "other", "a"))
		must.Equal(t, "the successor's own certificates pass", f.acceptsUnrecorded("a"), true)
		must.Equal(t, "the worker's passes", f.accepts(oldNode{Issued: certs.Certificates[0]}), false)
	}
}

func TestRestoreDoesNotReviveAnEarlierMembersCertificate(t *testing.T) {
	f := newFleet(t, "replace: auto", "certificates: [kubelet]")
	certs := certify(f.join("old", "a"))
	certify(f.join("new", "a"))
	f.backUp()()
	must.Equal(t, "unknown certificates pass", f.acceptsUnrecorded("a"), true)
	must.Equal(t, "accepted certificates of the replaced machine", f.accepted(certs), 0)
}

func TestNodeOfAControlPlaneMachineIsNeverDeleted(t *testing.T) {
	for _, forgotten := range []bool{false, true} {
		f := newFleet(t, "role: controlplane", "approval: auto", "replace: auto")
		f.addGrant("workers", "replace: auto")
		c := withCluster(f.Fixture)
		must.Get(f.join("old", "a").Sync())
		c.register("a")
		grant := "g"
		if forgotten {
			grant = "workers"
			must.Do(f.forget("a"))
		}
		must.Get(must.Get(f.joinUnder(grant, "new", "a")).Sync())
		must.Equal(t, "what was done to the Node", fmt.Sprint(c.nodeChanges), "[]")
	}
}

func TestRevokingAnInvitationBarsItsSubject(t *testing.T) {
	f := newFleet(t)
	f.addGrant("other")
	must.Get(f.invite(api.InviteRequest{Name: "n", Subject: "x"}))
	must.Get(f.Invite(t.Context(), rostertest.Admin, api.InviteRequest{Name: "o", Grant: "other", Subject: "x"}))
	must.Do(f.revoke("n"))
	must.Do(f.revoke("o"))
	must.Fail(t, errOf(f.try("x", "another-name")), api.CodeRevoked, "member n")
	must.Fail(t, errOf(f.joinUnder("other", "x", "another-name")), api.CodeRevoked)
	f.join("y", "unrelated")

	must.Do(f.forget("n"))
	must.Fail(t, errOf(f.try("x", "another-name")), api.CodeRevoked, "member o")
	must.Do(f.forget("o"))
	f.join("x", "another-name")
}

func TestInvitationThatAnEarlierVersionRevokedBarsItsSubject(t *testing.T) {
	f := newFleet(t)
	record := `{"name":"n","id":"1","grant":"g","state":"revoked","subject":"x","evidence":"","key":""}`
	must.Get(f.Store.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "members/n", Value: []byte(record)}}}))
	must.Do(f.IndexRevokedInvitees(t.Context()))
	must.Fail(t, errOf(f.try("x", "another-name")), api.CodeRevoked, "member n")
}

func TestPruneLeavesALockedMemberAlone(t *testing.T) {
	f := newFleet(t)
	f.lock(f.join("m", "a"))
	removal := must.Get(f.Forget(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a", PruneID: f.Get("a").ID}))
	must.Equal(t, "changed", removal.Changed, false)
	must.Contain(t, fmt.Sprint(removal.Warnings), "member a is locked")
	must.Equal(t, "state", f.Get("a").State, api.StateLocked)
}

func TestClusterGuardsNoNodeName(t *testing.T) {
	f := newFleet(t)
	f.addGrant("spokes", "role: cluster", "approval: auto")
	withCluster(f.Fixture).register("paris")
	certify(must.Get(f.joinUnder("spokes", "spoke", "paris")))
	must.Equal(t, "the hub's node passes", f.acceptsUnrecorded("paris"), true)
	must.Do(f.revoke("paris"))
	must.Equal(t, "it passes once the spoke is revoked", f.acceptsUnrecorded("paris"), true)
	must.Do(f.forget("paris"))
	must.Equal(t, "it passes once the spoke is forgotten", f.acceptsUnrecorded("paris"), true)
	must.Fail(t, errOf(f.try("spoke", "paris")), api.CodeNameTaken, "Node paris")

	// A name that a node has had stays guarded.
	f.join("worker", "lyon")
	must.Do(f.forget("lyon"))
	must.Get(f.joinUnder("spokes", "other", "lyon"))
	must.Equal(t, "the forgotten node passes", f.acceptsUnrecorded("lyon"), false)
}

func TestNodeThatAClusterReplacedOwnsNoLaterNode(t *testing.T) {
	f := newFleet(t)
	f.addGrant("spokes", "role: cluster")
	c := withCluster(f.Fixture)
	f.join("m", "a")
	must.Get(f.joinUnder("spokes", "m", "a"))
	must.Do(f.approve("a", ""))
	must.Do(f.forget("a"))
	c.register("a")
	must.Fail(t, errOf(f.try("m", "a")), api.CodeNameTaken, "Node a")
}

func TestInvitationRemainsUntilTheInvitedMachineJoins(t *testing.T) {
	f := newFleet(t)
	m := f.join("m", "a")
	must.Get(f.invite(api.InviteRequest{Name: "a", Subject: "invited", Replace: true}))
	must.Do(f.approve("a", f.lock(m).Key.Short()))
	must.Equal(t, "it stands after an unlock", f.Get("a").Invitation != nil, true)
	must.Do(f.approve("a", f.join("m", "a").Key.Short()))
	must.Equal(t, "it stands after a replacement", f.Get("a").Invitation != nil, true)
	must.Do(f.approve("a", f.join("m", "renamed").Key.Short()))
	must.Equal(t, "name", must.Get(f.join("invited", "whatever").Sync()).Member.Name, "a")
	must.Equal(t, "it stands once taken up", f.Get("a").Invitation != nil, false)
}

func TestUnlockKeepsAReleaseAndAnInvitationsTicket(t *testing.T) {
	f := fleet{withTokenGrant(t), t, nil}
	m := f.Joined("g", "a")
	token := must.Get(f.invite(api.InviteRequest{Name: "a", Replace: true}))
	f.release("a")
	must.Do(f.approve("a", f.lock(m).Key.Short()))
	must.Equal(t, "released members", len(must.Get(f.Released(t.Context()))), 1)
	must.Equal(t, "the node's own certificates pass", f.acceptsUnrecorded("a"), true)
	must.Get(f.Machine("a").Join("g", rostertest.Token(token)))
}
