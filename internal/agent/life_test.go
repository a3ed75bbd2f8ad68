package agent_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const member = "node-1"

func (r *rig) fingerprint() string { return must.Get(state.Dir(r.dir).Load()).KeyID.Short() }

func (r *rig) approve() {
	request := api.DecisionRequest{Name: member, Fingerprint: r.fingerprint()}
	must.Get(r.Approve(r.t.Context(), rostertest.Admin, request))
}

func (r *rig) rotate(step api.RotateStep, force bool) (*api.RotateResponse, error) {
	request := api.RotateRequest{Step: step, Force: force, KeysetRequest: api.KeysetRequest{Name: api.KeysetKubernetes}}
	return r.Rotate(r.t.Context(), rostertest.Admin, request)
}

// mustTimeOut runs the agent once, and checks that it is still waiting at the timeout.
func (r *rig) mustTimeOut(says ...string) {
	r.t.Helper()
	_, err := r.runOnce()
	must.Fail(r.t, err, "", append(says, "timed out")...)
}

func (r *rig) newEvidence() {
	r.config.Join.Sources = evidence.Sources{Token: r.Token("g", 1)}
}

func TestCertificatesRenewWhileTheAgentRuns(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.startService()
		last, issued, shares := r.cert("kubelet"), time.Now(), map[time.Duration]bool{}
		renewals := lab.ByTier(4, 20)
		for range renewals {
			time.Sleep(time.Until(issued.Add(61 * time.Minute)))
			renewed := r.cert("kubelet")
			must.Equal(t, "same key", pki.SameKey(renewed.PublicKey, last.PublicKey), false)
			at := r.Get(member).Certificates[0].IssuedAt
			shares[at.Sub(issued)] = true
			if at.Sub(issued) < 50*time.Minute || at.Sub(issued) > 60*time.Minute {
				t.Fatalf("renewed after %s of 100m", at.Sub(issued))
			}
			last, issued = renewed, at
		}
		if len(shares) < renewals/2 {
			t.Errorf("%d renewals came at only %d different ages", renewals, len(shares))
		}
	}, "ttl: 100m", "maxOffline: 4m")
}

func TestNodeThatWasOffThroughExpiryAndARotationRecoversAlone(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.tamper = func(s *api.SyncResponse) {
			if len(s.Certificates) > 0 && len(r.Get(member).Certificates) > 2 {
				r.setUnreachable(true) // The node is switched off in the middle of a renewal.
				s.Member.Name = ""
			}
		}
		must.Get(r.runOnce())
		time.Sleep(100 * time.Hour)
		r.mustTimeOut()
		r.forgetTicket()
		for _, step := range []api.RotateStep{api.RotateStage, api.RotatePromote, api.RotateRetire} {
			must.Get(r.rotate(step, true))
		}
		time.Sleep(365 * 24 * time.Hour)

		r.tamper = nil
		r.setUnreachable(false)
		must.Get(r.runOnce())
		cert, cas := r.cert("kubelet"), must.Get(pki.ReadCerts(r.path("pki/ca.crt")))
		must.Do(cert.CheckSignatureFrom(cas[0]))
		must.Equal(t, "CAs", len(cas), 1)
		must.Equal(t, "remaining lifetime", time.Until(cert.NotAfter).Round(time.Hour), 168*time.Hour)
	})
}

func TestPendingAgentKeepsItsKeyAcrossRestarts(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.mustTimeOut("pending approval")
		r.forgetTicket()
		r.mustTimeOut(r.Get(member).Fingerprint)
		must.Equal(t, "certificate exists", r.exists("pki/kubelet.pem"), false)
		must.Equal(t, "times ready", r.ready, 0)
		r.approve()
		must.Get(r.runOnce())
		r.cert("kubelet")
	}, "approval: manual")
}

func TestCopiedStateDirectoryIsNoticedHoweverFarBehindItIs(t *testing.T) {
	for _, syncsAhead := range []int{1, 2, 30} {
		inRig(t, func(t *testing.T, r *rig) {
			must.Get(r.runOnce())
			copied := newRig(t, r.Fixture)
			must.Do(os.CopyFS(copied.dir, os.DirFS(r.dir)))
			for range syncsAhead {
				must.Get(r.runOnce())
			}
			old := r.cert("kubelet")

			copied.mustTimeOut("locked")
			must.Equal(t, "state", r.Get(member).State, api.StateLocked)
			r.ready = 0
			r.startService()
			must.Equal(t, "times ready while locked", r.readyCount(), 1)
			must.Equal(t, "keys that wait", len(r.Get(member).Candidates), 2)

			r.approve()
			time.Sleep(30 * time.Second)
			must.Equal(t, "same certificate", r.cert("kubelet").Equal(old), false)
			_, err := copied.runOnce()
			must.Fail(t, err, api.CodeReplaced)
		})
	}
}

func TestOfferWhoseAnswerIsLostEndsWellEvenIfApprovedMeanwhile(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		backup := lab.ReadFile(t, r.path("state.json"))
		must.Get(r.runOnce())
		lab.WriteFile(t, r.path("state.json"), backup)
		r.onStep(func(what string) error {
			if what == "after offer" {
				return errUnreachable
			}
			return nil
		})
		r.mustTimeOut()
		must.Get(r.Approve(t.Context(), rostertest.Admin, api.DecisionRequest{Name: member}))
		r.onStep(nil)
		must.Get(r.runOnce())
		r.cert("kubelet")
	})
}

func TestForgottenAgentJoinsAgainIfItHasEvidence(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		first := must.Get(r.runOnce()).Member.ID
		must.Get(r.Forget(t.Context(), rostertest.Admin, api.RemovalRequest{Name: member}))
		r.forgetTicket()
		_, err := r.runOnce()
		must.Fail(t, err, api.CodeUnknownMember, "no longer knows member node-1")
		refusal, _ := errors.AsType[*api.Error](err)
		must.Contain(t, refusal.Hint, "muster ticket")

		r.newEvidence()
		if again := must.Get(r.runOnce()).Member; again.ID == first || again.Name != member {
			t.Errorf("got %+v", again)
		}
		r.cert("kubelet")
	})
}

func TestRevokedAgentEndsAndIsNotReadyAgain(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		stop := r.startService()
		must.Get(r.Revoke(t.Context(), rostertest.Admin, api.RemovalRequest{Name: member}))
		time.Sleep(5 * time.Minute)
		must.Fail(t, stop(), api.CodeRevoked)
		must.Fail(t, r.startService()(), api.CodeRevoked)
		must.Equal(t, "times ready", r.readyCount(), 1)
	})
}

func TestAgentShowsEvidenceForEachRenewalWhenAsked(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		r.forgetTicket()
		must.Get(r.runOnce())
		time.Sleep(31 * time.Minute)
		_, err := r.runOnce()
		must.Fail(t, err, api.CodeReattest, "fresh evidence")
		r.newEvidence()
		must.Equal(t, "renewed", must.Get(r.runOnce()).Changed, true)
	}, "ttl: 1h", "reattest: true")
}

func TestNewBundleAndCertificatesAreConfirmedOnlyOnceTheHookHasSucceeded(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		brokenFor := lab.ByTier(2*api.SyncEvery, time.Hour)
		broken := filepath.Join(t.TempDir(), "broken")
		r.config.Hooks.OnChange = func(_ context.Context, changed []string) error {
			if _, err := os.Stat(broken); err == nil && len(changed) > 0 {
				return errors.New("the kubelet does not restart")
			}
			return nil
		}
		r.startService()
		lab.WriteFile(t, broken, "")
		staged := must.Get(r.rotate(api.RotateStage, false)).Keypair
		time.Sleep(brokenFor)
		must.Equal(t, "CAs in the file", len(must.Get(pki.ReadCerts(r.path("pki/ca.crt")))), 2)
		_, err := r.rotate(api.RotatePromote, false)
		must.Fail(t, err, api.CodeBlocked, member)

		must.Do(os.Remove(broken))
		time.Sleep(30 * time.Second)
		must.Get(r.rotate(api.RotatePromote, false))
		lab.WriteFile(t, broken, "")
		time.Sleep(brokenFor)
		must.Equal(t, "keypair", r.Get(member).Certificates[0].Keypair, staged)
		_, err = r.rotate(api.RotateRetire, false)
		must.Fail(t, err, api.CodeBlocked, member)

		must.Do(os.Remove(broken))
		time.Sleep(30 * time.Second)
		must.Get(r.rotate(api.RotateRetire, false))
	})
}

func TestKubeletIsRestartedInItsTurnAndOnlyForWhatItReadsOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		restarts := 0
		r.config.Hooks.Restart = func(context.Context, api.Output) error { restarts++; return nil }
		must.Get(r.runOnce())
		time.Sleep(100 * time.Hour)
		must.Equal(t, "renewed", must.Get(r.runOnce()).Changed, true)
		must.Equal(t, "restarts for a join and a renewal", restarts, 0)

		for _, name := range []string{"a", "b"} {
			must.Do(r.Turn(t.Context(), r.Joined("g", name).Key, api.TurnRequest{}))
		}
		must.Get(r.rotate(api.RotateStage, false))
		_, err := r.runOnce()
		must.Fail(t, err, "", "waits for its turn after a, b")
		_, err = r.rotate(api.RotatePromote, false)
		must.Fail(t, err, api.CodeBlocked, member)

		time.Sleep(3 * time.Minute)
		must.Get(r.runOnce())
		must.Get(r.runOnce())
		must.Equal(t, "restarts for a new bundle", restarts, 1)
		must.Get(r.rotate(api.RotatePromote, false))
	})
}

func TestInstalledAgentLetsAKubeletWithExpiredCertificatesStartInTheEnd(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.config.Hooks.Restart = func(context.Context, api.Output) error { return nil }
		must.Get(r.runOnce())
		time.Sleep(200 * time.Hour)
		r.setUnreachable(true)
		r.startService()
		must.Equal(t, "times ready at first", r.readyCount(), 1)
		time.Sleep(2 * time.Minute)
		must.Equal(t, "times ready", r.readyCount(), 2)
	})
}
