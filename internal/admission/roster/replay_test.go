package roster_test

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/test/must"
)

// logEdit changes the entries after a backup before they are replayed.
type logEdit func([]audit.Entry) []audit.Entry

func unchangedLog(entries []audit.Entry) []audit.Entry { return entries }

var newerFields = regexp.MustCompile(`, (issuer "[^"]*"|state \w+|role \w+|keyset \w+$)`)

// asEarlierVersion removes the fields that the release with store format 1 did not write.
func asEarlierVersion(entries []audit.Entry) []audit.Entry {
	for i := range entries {
		entries[i].Detail = newerFields.ReplaceAllString(entries[i].Detail, "")
	}
	return entries
}

// backUpForReplay returns a function that restores the store as it is now, and replays what has happened since.
func (f fleet) backUpForReplay(edit logEdit) (restore func() *roster.Replay) {
	restoreStore, known := f.backUp(), len(must.Get(f.Ledger.AuditLog(f.t.Context())))
	return func() *roster.Replay {
		entries := edit(must.Get(f.Ledger.AuditLog(f.t.Context()))[known:])
		restoreStore()

		replay := roster.NewReplay(entries, time.Time{})
		for _, e := range entries {
			if replay.Concerns(e) {
				must.Do(replay.Check(e))
				repeat := func(tx *ledger.Tx) error { return errOf(replay.Repeat(tx, f.Roster, e)) }
				must.Do(f.Ledger.Update(f.t.Context(), repeat))
			}
		}
		return replay
	}
}

func TestReplayBarsAMemberThatJoinedAfterTheBackupAndWasRevoked(t *testing.T) {
	for name, edit := range map[string]logEdit{"this version": unchangedLog, "earlier version": asEarlierVersion} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			restore := f.backUpForReplay(edit)
			m := f.join("m", "a")
			certificates := certify(m)
			must.Do(f.revoke("a"))
			restore()

			must.Equal(t, "accepted certificates", f.acceptedForClients(certificates), 0)
			must.Fail(t, errOf(m.Sync()), api.CodeRevoked)
			must.Fail(t, errOf(f.try("m", "another-name")), api.CodeRevoked)
			must.Fail(t, errOf(f.try("another-subject", "a")), api.CodeRevoked)

			must.Do(f.forget("a"))
			f.join("m", "another-name")
		})
	}
}

// acceptedForClients is like accepted, but leaves out the kubelet's serving certificate.
func (f fleet) acceptedForClients(response *api.SyncResponse) int {
	isServing := func(i api.Issued) bool { return i.Profile == api.ProfileKubeletServer }
	forClients := slices.DeleteFunc(slices.Clone(response.Certificates), isServing)
	return f.accepted(&api.SyncResponse{Certificates: forClients})
}

func TestReplayTellsTheMembersOfOneNameApartWhateverTheClocksSay(t *testing.T) {
	reversed := func(entries []audit.Entry) []audit.Entry {
		// The revocation and the forget come last, as if their server's clock were ahead.
		isRemoval := func(e audit.Entry) bool { return e.Action == audit.Revoke || e.Action == audit.Forget }
		removals := slices.DeleteFunc(slices.Clone(entries), func(e audit.Entry) bool { return !isRemoval(e) })
		return append(slices.DeleteFunc(entries, isRemoval), removals...)
	}
	for name, edit := range map[string]logEdit{"in order": unchangedLog, "out of order": reversed} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			first := f.join("m", "a")
			certify(first)
			restore := f.backUpForReplay(edit)
			renewed := must.Get(first.Renew())
			must.Do(f.revoke("a"))
			must.Do(f.forget("a"))
			second := certify(f.join("n", "a"))

			must.Equal(t, "unknown members", fmt.Sprint(restore().UnknownMembers()), "[a]")
			must.Equal(t, "members", len(f.AllMembers()), 0)
			must.Equal(t, "accepted certificates of the first", f.acceptedForClients(renewed), 0)
			must.Equal(t, "an unrecorded certificate is accepted", f.acceptsUnrecorded("a"), false)
			must.Equal(t, "accepted certificates of the second", f.acceptedForClients(second), 1)
		})
	}
}

func TestReplayCountsEachUseOfATicketOnce(t *testing.T) {
	f := fleet{Fixture: withTokenGrant(t, "approval: manual"), t: t}
	token := f.Token("g", 5)
	join := func(name string) { must.Get(f.Machine(name).Join("g", rostertest.Token(token))) }
	join("early")
	restore := f.backUpForReplay(unchangedLog)
	join("late")
	join("denied")
	must.Do(f.approve("early", ""))
	must.Do(f.approve("late", ""))
	must.Do(f.deny("denied", ""))

	restore()
	must.Equal(t, "uses", used(t, f.Fixture, token), 3)
}

// The store that the history has left is the reference. The restored store must give no access that it refuses, and
// must keep the members that both stores have.
func TestReplayGivesNoAccessBackInRandomHistories(t *testing.T) {
	count := uint64(120)
	if testing.Short() {
		count = 12
	}
	for seed := range count {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed, func(string) {})
			steps := append(w.rareSteps(), w.commonSteps()...)
			run := func(n int) {
				for range n {
					w.restore = nil // The history itself must not restore.
					w.step(oneOf(w.Rand, steps...))
				}
			}

			w.step(w.machine.install)
			run(30)
			inBackup, restore := w.membersByName(), w.backUpForReplay(oneOf(w.Rand, unchangedLog, asEarlierVersion))
			w.did("back up for the replay", nil)
			run(50)
			before, refusedBefore := w.membersByName(), w.refusedCertificates()
			restore()
			w.compareMembers(inBackup, before, w.membersByName())

			refused := w.refusedCertificates()
			for fingerprint, reason := range refusedBefore {
				if refused[fingerprint] == "" {
					w.broken("certificate %s is accepted again; before: %s", fingerprint, reason)
				}
			}
		})
	}
}

// refusedCertificates returns the reason for each client certificate that is refused and has not expired.
func (w *world) refusedCertificates() map[string]string {
	refused := map[string]string{}
	w.withGate(func(gate *view.Certificates) {
		for _, c := range w.credentials {
			if c.certificate == nil || c.certificate.Profile == api.ProfileKubeletServer {
				continue
			}
			if reason := judge(w.t, gate, *c.certificate); reason != "" && w.Now().Before(c.certificate.NotAfter) {
				refused[c.certificate.Fingerprint] = reason
			}
		}
	})
	return refused
}

func (w *world) compareMembers(inBackup, before, after map[string]api.Member) {
	for _, name := range worldNames {
		want, got := before[name], after[name]
		isSame := got.ID == want.ID && got.Key == want.Key && got.State == want.State
		wasActive := inBackup[name].State == api.StateActive && inBackup[name].ID == want.ID
		mustBeSame := want.State == api.StateRevoked || got.State == api.StateRevoked ||
			got.State == api.StateActive || wasActive
		if mustBeSame && !isSame {
			w.broken("member %s is %s with ID %s and key %s, and was %s with ID %s and key %s",
				name, got.State, got.ID, got.Fingerprint, want.State, want.ID, want.Fingerprint)
		}
	}
}

func TestReplayBarsARotatedKeyAndKeepsTheMemberWorking(t *testing.T) {
	fixture, old := rotatable(t)
	f := fleet{Fixture: fixture, t: t}
	restore := f.backUpForReplay(unchangedLog)
	retired := must.Get(old.Renew())

	must.Get(requestRotation(t, fixture, "a"))
	rotated := new(*old).WithKey(f.Machine("").Signer)
	must.Get(f.KeyRotations.NewKey(t.Context(), rotated.Key, newKeyRequest(old, rotated.Key)))
	renewed := must.Get(rotated.Renew())
	must.Do(f.approve("a", rotated.Key.Short()))
	f.Advance(time.Hour)
	restore()

	must.Equal(t, "accepted certificates of the old key", f.acceptedForClients(retired), 0)
	must.Equal(t, "accepted certificates of the new key", f.accepted(renewed), len(renewed.Certificates))
	must.Fail(t, errOf(old.Sync()), api.CodeReplaced)
	must.Equal(t, "the agent is asked to rotate again", must.Get(rotated.Sync()).RotateKey, false)
}
