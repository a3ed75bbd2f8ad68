package roster_test

import (
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// newKeyRequest returns the request with which a machine's agent would present the successor of its key.
func newKeyRequest(m *rostertest.Machine, successor api.KeyID) api.NewKeyRequest {
	endorsement := api.Endorsement{
		PublicKey: must.Get(x509.MarshalPKIXPublicKey(m.Signer.Public())),
		Signature: must.Get(pki.SignMessage(m.Signer, api.EndorsementMessage(successor))),
	}
	proof := m.Caller().Proof
	return api.NewKeyRequest{Endorsements: []api.Endorsement{endorsement}, Run: proof.Run, Nonces: proof.Nonces}
}

// rotatable returns a roster with one member, named a, whose agent has synced.
func rotatable(t *testing.T) (*rostertest.Fixture, *rostertest.Machine) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token)
	m := f.Joined("g", "a").Start()
	must.Get(m.Renew())
	return f, m
}

func requestRotation(t *testing.T, f *rostertest.Fixture, name string) (*api.Outcome, error) {
	return f.KeyRotations.Request(t.Context(), rostertest.Admin, api.MemberRotationRequest{Name: name})
}

func TestOnlyAnActiveMemberIsAskedForANewKey(t *testing.T) {
	f, locked := rotatable(t)
	f.SetGrant("manual", lab.Token, "approval: manual")
	f.Joined("manual", "pending")
	f.Joined("g", "revoked")
	must.Get(f.Revoke(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "revoked"}))
	must.Do(f.Offer(t.Context(), locked.Key, api.OfferRequest{Key: f.Machine("").Key}))

	for name, state := range map[string]string{"a": "locked", "pending": "pending", "revoked": "revoked"} {
		_, err := requestRotation(t, f, name)
		must.Fail(t, err, api.CodeBlocked, "is "+state)
	}
	_, err := requestRotation(t, f, "nobody")
	must.Fail(t, err, api.CodeNotFound)
}

func TestRequestStaysPendingVisiblyForAnOldAgent(t *testing.T) {
	f, m := rotatable(t)
	outcome := must.Get(requestRotation(t, f, "a"))
	must.Contain(t, outcome.Warnings[0], "too old")
	must.Equal(t, "a second request changes something", must.Get(requestRotation(t, f, "a")).Changed, false)

	must.Equal(t, "the agent is told", must.Get(m.Renew()).RotateKey, true)
	rotation := f.Get("a").KeyRotation
	must.Equal(t, "stage", rotation.Stage, api.KeyRotationRequested)
	must.Equal(t, "the agent is too old", rotation.AgentTooOld, true)
}

func TestNewKeyNeedsARequestBothKeysAndTheLatestSync(t *testing.T) {
	f, m := rotatable(t)
	other, next := f.Joined("g", "b"), f.Machine("").Key
	present := func(key api.KeyID, request api.NewKeyRequest) error {
		_, err := f.KeyRotations.NewKey(t.Context(), key, request)
		return err
	}

	delayed := newKeyRequest(m, next)
	must.Fail(t, present(next, delayed), api.CodeBlocked, "no administrator has asked")
	must.Get(requestRotation(t, f, "a"))
	must.Get(m.Sync())
	must.Fail(t, present(next, delayed), api.CodeBlocked, "latest sync")

	request := newKeyRequest(m, next)
	must.Fail(t, present(f.Machine("").Key, request), api.CodeInvalid, "endorsement")
	must.Fail(t, present(next, api.NewKeyRequest{}), api.CodeInvalid, "0 endorsements")
	must.Fail(t, present(next, newKeyRequest(f.Machine(""), next)), api.CodeUnknownMember)
	must.Fail(t, present(other.Key, newKeyRequest(m, other.Key)), api.CodeInvalid, "not a new one")
	must.Fail(t, present(m.Key, newKeyRequest(m, m.Key)), api.CodeInvalid, "twice")
	must.Equal(t, "key", f.Get("a").Key, m.Key)

	must.Do(present(next, request))
	must.Do(present(next, request))
	must.Equal(t, "key", f.Get("a").Key, next)

	// A sync that was delayed until after the rotation is refused, and locks nothing.
	_, err := m.Sync()
	must.Fail(t, err, api.CodeStale)
	must.Equal(t, "state", f.Get("a").State, api.StateActive)

	must.Get(f.Revoke(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"}))
	must.Fail(t, present(next, request), api.CodeRevoked)
	_, err = m.Sync()
	must.Fail(t, err, api.CodeRevoked)
}

func TestOldKeyKeepsOnlyTheLinksOfTheProcessThatRotatedAndNotForLong(t *testing.T) {
	f, m := rotatable(t)
	copied, next := m.Copy(), f.Machine("").Key
	must.Get(requestRotation(t, f, "a"))
	must.Get(f.KeyRotations.NewKey(t.Context(), next, newKeyRequest(m, next)))

	standing, _, err := f.NewAccess().Lookup(t.Context(), "a")
	must.Do(err)
	mayCarry := func(caller authz.Caller) error {
		return standing.MayGet(authz.Traffic, caller, authz.Conditions{Now: f.Now()})
	}
	must.Do(mayCarry(m.Caller()))
	must.Fail(t, mayCarry(copied.Caller()), api.CodeUnknownMember)
	_, err = f.Link(t.Context(), m.Caller())
	must.Fail(t, err, api.CodeStale)

	f.Advance(16 * time.Minute)
	must.Fail(t, mayCarry(m.Caller()), api.CodeUnknownMember)
}

// rotateByHand takes a machine through a rotation, and returns the machine with its new key.
func rotateByHand(t *testing.T, f *rostertest.Fixture, old *rostertest.Machine) *rostertest.Machine {
	must.Get(old.Sync())
	must.Get(requestRotation(t, f, old.Name))
	rotated := new(*old).WithKey(f.Machine("").Signer)
	must.Get(f.KeyRotations.NewKey(t.Context(), rotated.Key, newKeyRequest(old, rotated.Key)))
	return rotated
}

func TestReplayEndsWithTheLastKeyWhateverTheClocksSay(t *testing.T) {
	f, first := rotatable(t)
	restore := fleet{Fixture: f, t: t}.backUpForReplay(func(entries []audit.Entry) []audit.Entry {
		slices.Reverse(entries)
		return entries
	})
	second := rotateByHand(t, f, first)
	third := rotateByHand(t, f, second)
	restore()

	must.Equal(t, "key", f.Get("a").Key, third.Key)
	must.Fail(t, errOf(first.Sync()), api.CodeStale)
	must.Fail(t, errOf(second.Sync()), api.CodeStale)
}

func TestRotatedMemberThatJoinedAfterTheBackupIsToldToJoinAgain(t *testing.T) {
	f, _ := rotatable(t)
	restore := fleet{Fixture: f, t: t}.backUpForReplay(unchangedLog)
	old := f.Joined("g", "later").Start()
	rotated := rotateByHand(t, f, old)
	restore()

	request := newKeyRequest(old, rotated.Key)
	request.Recover = true
	must.Fail(t, errOf(f.KeyRotations.NewKey(t.Context(), rotated.Key, request)), api.CodeUnknownMember)
	must.Fail(t, errOf(old.Sync()), api.CodeReplaced)
}

func FuzzNewKeyAcceptsNoChangedEndorsement(fuzz *testing.F) {
	f := rostertest.New(fuzz)
	f.SetGrant("g", lab.Token)
	m, next := f.Joined("g", "a").Start(), f.Machine("").Key
	must.Get(m.Sync())
	must.Get(f.KeyRotations.Request(fuzz.Context(), rostertest.Admin, api.MemberRotationRequest{Name: "a"}))

	// The endorsement is genuine, but it is for another key.
	request := newKeyRequest(m, f.Machine("").Key)
	fuzz.Add(request.Endorsements[0].PublicKey, request.Endorsements[0].Signature)
	fuzz.Fuzz(func(t *testing.T, publicKey, signature []byte) {
		request.Endorsements = []api.Endorsement{{PublicKey: publicKey, Signature: signature}}
		if _, err := f.KeyRotations.NewKey(t.Context(), next, request); err == nil {
			t.Fatal("the new key was accepted")
		}
	})
}
