package agent_test

import (
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func (r *rig) requestRotation() {
	must.Get(r.KeyRotations.Request(r.t.Context(), rostertest.Admin, api.MemberRotationRequest{Name: member}))
}

func (r *rig) rotateKey() {
	r.requestRotation()
	must.Get(r.runOnce())
}

// copyDisk returns a second machine with the same state directory.
func (r *rig) copyDisk() *rig {
	copied := newRig(r.t, r.Fixture)
	must.Do(os.CopyFS(copied.dir, os.DirFS(r.dir)))
	return copied
}

func (r *rig) audited(action audit.Action) (details []string) {
	for _, entry := range must.Get(r.Ledger.AuditLog(r.t.Context())) {
		if entry.Action == action {
			details = append(details, entry.Detail)
		}
	}
	return details
}

// mustHaveRotated checks that the member is active with the key on the disk, and that its rotation is complete.
func (r *rig) mustHaveRotated(before *api.Member) {
	r.t.Helper()
	m, saved := r.Get(member), r.saved()
	must.Equal(r.t, "members", len(r.AllMembers()), 1)
	must.Equal(r.t, "state", m.State, api.StateActive)
	must.Equal(r.t, "ID", m.ID, before.ID)
	must.Equal(r.t, "the server's key", m.Key, saved.KeyID)
	must.Equal(r.t, "the key is the old one", m.Key == before.Key, false)
	must.Equal(r.t, "an unused key", saved.RotatingTo, "")
	must.Equal(r.t, "stage", m.KeyRotation.Stage, api.KeyRotationComplete)

	for _, old := range before.Certificates {
		isOld := pki.Fingerprint(r.cert(old.Profile)) == old.Fingerprint
		must.Equal(r.t, "the old "+old.Profile+" remains", isOld, false)
	}
}

// webhook returns a function that reports whether the API server would accept a user's certificate now.
func (r *rig) webhook() (accepts func(user, fingerprint string) bool) {
	access := r.NewAccess()
	gate := access.TrackCertificates()
	go access.Follow(r.t.Context(), func(*authz.Standing, bool) {}, func(string) {})

	return func(user, fingerprint string) bool {
		synctest.Wait()
		refusal, _, err := gate.Judge(r.t.Context(), user, fingerprint)
		must.Do(err)
		return refusal == ""
	}
}

// backUp returns the function that restores the store to how it is now.
func (r *rig) backUp() (restore func()) {
	all := func() []store.Entry { return must.Get(r.Store.List(r.t.Context(), "", "", math.MaxInt32)) }
	saved, savedAt := all(), time.Now()
	return func() {
		var wipe, fill []store.Write
		for _, e := range all() {
			wipe = append(wipe, store.Write{Key: e.Key})
		}
		for _, e := range saved {
			fill = append(fill, store.Write{Key: e.Key, Value: records.Restored(e.Key, e.Value, savedAt, time.Now())})
		}
		for _, writes := range [][]store.Write{wipe, fill} {
			for batch := range slices.Chunk(writes, store.MaxOps) {
				must.Get(r.Store.Commit(r.t.Context(), store.Txn{Writes: batch}))
			}
		}
		r.Restart()
	}
}

func TestRotationReplacesEveryKeyAndKeepsTheSecrets(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.startService()
		before, oldKey := r.Get(member), r.saved().Key
		secret := string(must.Get(os.ReadFile(r.path("secrets/disk.key"))))

		r.requestRotation()
		must.Equal(t, "stage", r.Get(member).KeyRotation.Stage, api.KeyRotationRequested)
		time.Sleep(2 * api.SyncEvery)
		r.mustHaveRotated(before)

		must.Equal(t, "secret", string(must.Get(os.ReadFile(r.path("secrets/disk.key")))), secret)
		must.Equal(t, "the key is younger", r.Get(member).KeySince.After(before.KeySince), true)
		onDisk := string(must.Get(os.ReadFile(r.path("state.json"))))
		must.Equal(t, "the old key is on the disk", strings.Contains(onDisk, strings.Split(oldKey, "\n")[2]), false)
		must.Contain(t, r.audited(audit.RequestKeyRotation)[0], before.ID)
		must.Contain(t, r.audited(audit.RotateKey)[0], before.ID, string(before.Key), string(r.Get(member).Key))
	}, "secrets: {generate: [disk.key]}")
}

func TestOldCertificatesAreRefusedOnlyAfterTheKubeletHasHadTimeToReload(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		hookErr := errors.New("the hook fails")
		must.Get(r.runOnce())
		accepts, node := r.webhook(), api.NodeUserPrefix+member
		oldKubelet, oldProxy := pki.Fingerprint(r.cert("kubelet")), pki.Fingerprint(r.cert("kube-proxy"))

		r.config.Hooks.OnChange = func(context.Context, []string) (err error) {
			r.locked(func() { err = hookErr })
			return err
		}
		r.requestRotation()
		r.startService()
		time.Sleep(lab.ByTier(20*time.Minute, time.Hour)) // This is longer than the kubelet gets to reload.
		must.Equal(t, "stage", r.Get(member).KeyRotation.Stage, api.KeyRotationRenewing)
		must.Equal(t, "accepted while the hook fails", accepts(node, oldKubelet), true)

		r.locked(func() { hookErr = nil })
		time.Sleep(11 * time.Minute)
		must.Equal(t, "accepted for two ticks of the kubelet", accepts(node, oldKubelet), true)
		time.Sleep(5 * time.Minute)
		must.Equal(t, "the old kubelet certificate", accepts(node, oldKubelet), false)
		must.Equal(t, "the old kube-proxy certificate", accepts("system:kube-proxy", oldProxy), false)
		must.Equal(t, "the new kubelet certificate", accepts(node, pki.Fingerprint(r.cert("kubelet"))), true)

		// Neither a second rotation nor the release of the forgotten name makes the certificate valid again.
		r.requestRotation()
		time.Sleep(2 * api.SyncEvery)
		must.Equal(t, "after a second rotation", accepts(node, oldKubelet), false)
		must.Get(r.Forget(t.Context(), rostertest.Admin, api.RemovalRequest{Name: member}))
		must.Get(r.Release(t.Context(), rostertest.Admin, api.RemovalRequest{Name: member}))
		must.Equal(t, "after a release", accepts(node, oldKubelet), false)
	}, "certificates: [{name: kubelet}, {name: kube-proxy}]")
}

// Each iteration interrupts the rotation one step later, either like a crash or like an error that passes.
func TestEveryStepOfARotationCanFailOrBeTheLast(t *testing.T) {
	lab.FullOnly(t)
	for _, crash := range []bool{true, false} {
		for at, cut := 0, true; cut; at++ {
			inRig(t, func(t *testing.T, r *rig) {
				must.Get(r.runOnce())
				before := r.Get(member)
				r.requestRotation()
				r.forgetTicket()

				ctx, kill := context.WithCancel(t.Context())
				defer kill()
				steps, config := 0, r.config
				r.onStep(func(string) error {
					steps++
					if steps <= at || !crash && steps > at+1 {
						return nil
					}
					if crash {
						kill()
					}
					return errUnreachable
				})
				config.Once = true
				_, _ = agent.Run(ctx, config)
				cut = steps > at

				r.onStep(nil)
				must.Get(r.runOnce())
				r.mustHaveRotated(before)
				must.Equal(t, "rotations", len(r.audited(audit.RotateKey)), 1)
				must.Equal(t, "locks", len(r.audited(audit.Lock)), 0)
			})
		}
	}
}

func TestAgentThatKeepsLosingTheAnswerDoesNotLockItsMember(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.startService()
		before := r.Get(member)
		r.onStep(func(what string) error {
			if what == "after new key" {
				return errUnreachable
			}
			return nil
		})
		r.requestRotation()
		time.Sleep(time.Hour)
		must.Equal(t, "state", r.Get(member).State, api.StateActive)

		r.onStep(nil)
		time.Sleep(time.Minute)
		r.mustHaveRotated(before)
	})
}

func TestRotationThatFailsIsReportedAndDelaysNoRenewal(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.startService()
		r.onStep(func(what string) error {
			if what == "before new key" {
				return errUnreachable
			}
			return nil
		})
		r.requestRotation()
		time.Sleep(20 * time.Minute)

		must.Equal(t, "the certificate is valid", r.cert("kubelet").NotAfter.After(time.Now()), true)
		must.Equal(t, "stage", r.Get(member).KeyRotation.Stage, api.KeyRotationRequested)
		must.Contain(t, r.Get(member).Problems[0].Reason, "cannot replace the member key", errUnreachable.Error())
	}, "ttl: 10m")
}

func TestCopyThatRotatesFirstIsNoticedAndLosesTheMember(t *testing.T) {
	for rotations := 1; rotations <= 2; rotations++ {
		inRig(t, func(t *testing.T, r *rig) {
			must.Get(r.runOnce())
			id, copied := r.Get(member).ID, r.copyDisk()
			for range rotations {
				copied.rotateKey()
			}

			r.mustTimeOut("locked")
			must.Equal(t, "state", r.Get(member).State, api.StateLocked)
			copied.mustTimeOut("locked")

			r.approve()
			must.Get(r.runOnce())
			must.Equal(t, "ID", r.Get(member).ID, id)
			must.Equal(t, "the copy's certificate",
				r.webhook()(api.NodeUserPrefix+member, copied.saved().Held[0].Certificate.Fingerprint), false)
			_, err := copied.runOnce()
			must.Fail(t, err, api.CodeReplaced)
		})
	}
}

func TestOldKeyGetsNoServicesByOfferingAnother(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		copied := r.copyDisk()
		r.rotateKey()
		copied.mustTimeOut("locked")

		mayCarry := func(machine *rig) error {
			return r.NewAccess().MayCarry(t.Context(), member, authz.Caller{Key: machine.saved().KeyID})
		}
		must.Fail(t, mayCarry(copied), api.CodePending)
		must.Do(mayCarry(r))
	})
}

func TestOldKeyOfAConfirmedRotationCanNeitherLockNorJoin(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		oldKey, copied := r.Get(member).Key, r.copyDisk()
		r.rotateKey()
		r.approve()
		must.Equal(t, "confirmed", r.Get(member).KeyRotation.Confirmed, true)

		_, err := copied.runOnce()
		must.Fail(t, err, api.CodeReplaced, "was rotated")
		must.Fail(t, r.Offer(t.Context(), oldKey, api.OfferRequest{Key: r.Machine("x").Key}), api.CodeReplaced)
		must.Equal(t, "state", r.Get(member).State, api.StateActive)

		// The agent of a forgotten member joins again, but its old key never does.
		must.Get(r.Forget(t.Context(), rostertest.Admin, api.RemovalRequest{Name: member}))
		time.Sleep(365 * 24 * time.Hour)
		must.Do(r.Sweep(t.Context()))
		join := api.JoinRequest{Grant: "g", Name: "other", Evidence: rostertest.Token(r.Token("g", 1))}
		_, err = r.Join(t.Context(), oldKey, join)
		must.Fail(t, err, api.CodeReplaced)
		r.newEvidence()
		must.Get(r.runOnce())
	})
}

func TestMemberRecoversFromABackupThatHasAnEarlierKey(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		before, restore := r.Get(member), r.backUp()
		r.forgetTicket()
		r.rotateKey()
		secondKey := r.Get(member).Key
		r.rotateKey()

		restore()
		must.Get(r.runOnce())
		r.mustHaveRotated(before)
		for _, key := range []api.KeyID{before.Key, secondKey} {
			_, err := r.Link(t.Context(), authz.Caller{Key: key})
			must.Fail(t, err, api.CodeStale, "was rotated")
		}
	})
}

func TestCopyThatUsesTheRestoredKeyFirstLocksTheMember(t *testing.T) {
	for _, copyRotates := range []bool{false, true} {
		inRig(t, func(t *testing.T, r *rig) {
			must.Get(r.runOnce())
			copied, restore := r.copyDisk(), r.backUp()
			r.rotateKey()

			restore()
			must.Get(copied.runOnce())
			if copyRotates {
				copied.rotateKey()
			}
			r.mustTimeOut("locked")

			r.approve()
			must.Get(r.runOnce())
			_, err := copied.runOnce()
			must.Fail(t, err, api.CodeReplaced)
		})
	}
}
