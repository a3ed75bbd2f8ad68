package agent_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// shortTTL is shorter than the longest pause after a failure, and than the time for which a hook may run.
const shortTTL = "ttl: 20s"

// mustKeepRenewing lets many lifetimes pass, and checks that the profile's certificate is valid all the time.
func (r *rig) mustKeepRenewing(profile string) {
	r.t.Helper()
	for range lab.ByTier(80, 120) {
		time.Sleep(time.Second)
		synctest.Wait()
		if time.Now().After(r.cert(profile).NotAfter) {
			r.t.Fatalf("the certificate has expired; the log is:\n%s", r.logged())
		}
	}
}

func (r *rig) saved() *state.State { return must.Get(state.Dir(r.dir).Load()) }

// gate holds back each caller of pass until the test lets that caller through.
type gate struct {
	t       *testing.T
	opened  chan struct{}
	waiting atomic.Int32
}

func newGate(t *testing.T) *gate { return &gate{t: t, opened: make(chan struct{})} }

func (g *gate) pass(ctx context.Context) error {
	if g.waiting.Add(1) > 1 {
		g.t.Error("two hooks overlap")
	}
	defer g.waiting.Add(-1)

	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *gate) letOneThrough() {
	g.opened <- struct{}{}
	synctest.Wait()
}

func TestHangingHookDelaysNoRenewalAndMissesNoChange(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		hook := newGate(t)
		var latest atomic.Value
		r.config.Hooks.OnChange = func(ctx context.Context, changed []string) error {
			latest.Store(strings.Join(changed, " "))
			return hook.pass(ctx)
		}
		stop := r.startService()
		r.mustKeepRenewing("kubelet")

		// The certificates were in the first call too, but they have changed again since that call began.
		const renewed = "pki/kubelet-server.pem pki/kubelet.pem"
		hook.letOneThrough()
		must.Equal(t, "the second call", latest.Swap(""), any(renewed))

		_ = stop()
		r.startService()
		must.Equal(t, "the call after a restart", latest.Load(), any(renewed))
	}, shortTTL)
}

func TestRotationIsConfirmedOnlyByAHookThatBeganAfterTheChange(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		hook := newGate(t)
		r.config.Hooks.OnChange = func(ctx context.Context, _ []string) error { return hook.pass(ctx) }
		r.startService()
		must.Get(r.rotate(api.RotateStage, false))
		time.Sleep(time.Minute)
		must.Equal(t, "CAs in the file", len(must.Get(pki.ReadCerts(r.path("pki/ca.crt")))), 2)

		hook.letOneThrough()
		time.Sleep(time.Minute)
		_, err := r.rotate(api.RotatePromote, false)
		must.Fail(t, err, api.CodeBlocked, member)

		// This call counts, although certificates were renewed while it ran.
		hook.letOneThrough()
		time.Sleep(time.Minute)
		must.Get(r.rotate(api.RotatePromote, false))
	}, shortTTL)
}

func TestHangingRestartDelaysNoRenewalAndIsRepeatedForALaterChange(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		restart := newGate(t)
		r.config.Hooks.Restart = func(ctx context.Context, _ api.Output) error { return restart.pass(ctx) }
		r.startService()
		must.Get(r.rotate(api.RotateStage, false))
		r.mustKeepRenewing("kubelet")
		must.Equal(t, "restarts under way", restart.waiting.Load(), 1)

		for _, step := range []api.RotateStep{api.RotatePromote, api.RotateRetire} {
			must.Get(r.rotate(step, true))
		}
		time.Sleep(time.Minute)
		restart.letOneThrough()
		must.Equal(t, "a restart is due for the later bundle", r.saved().RestartDue, true)
		restart.letOneThrough()
		must.Equal(t, "a restart is due after that", r.saved().RestartDue, false)
	}, shortTTL)
}

func TestUnansweredRequestForATurnDelaysNoRenewal(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		turn := newGate(t)
		defer close(turn.opened)
		r.onStep(func(what string) error {
			if what == "before turn" {
				return turn.pass(t.Context())
			}
			return nil
		})
		r.config.Hooks.Restart = func(context.Context, api.Output) error { return nil }
		r.startService()
		must.Get(r.rotate(api.RotateStage, false))
		r.mustKeepRenewing("kubelet")
		must.Equal(t, "requests under way", turn.waiting.Load(), 1)
	}, shortTTL)
}

func TestRenewalDuringATrialLeavesTheConfigurationOnTrial(t *testing.T) {
	inFleet(t, 0, func(t *testing.T, f *fleet) {
		f.SetGrant("g", lab.Token, shortTTL)
		n, restart := f.newNode("a"), newGate(t)
		n.reloads = true
		n.config.Hooks.Restart = func(ctx context.Context, _ api.Output) error { return restart.pass(ctx) }
		n.startService()

		f.SetGrant("g", lab.Token, shortTTL, goodPatch)
		n.mustKeepRenewing("kubelet")
		must.Contain(t, n.file(), "maxPods: 60")

		restart.letOneThrough()
		n.mustKeepRenewing("kubelet")
		must.Contain(t, n.saved().Kubelet.Config, "maxPods: 60")
		must.Equal(t, "the member's state", n.Get("a").State, api.StateActive)
	})
}

func TestUnansweredRequestForTheBundleDelaysNoRenewal(t *testing.T) {
	for name, answer := range map[string]func(context.Context) error{
		"deadline exceeded": func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
		"refused": func(context.Context) error { return api.Errorf(api.CodeForbidden, "refused") },
	} {
		inRig(t, func(t *testing.T, r *rig) {
			r.tamper = func(response *api.SyncResponse) { response.Plan.Role = api.RoleControlPlane }
			r.beforeBundle = answer
			r.startService()
			r.mustKeepRenewing("kubelet")
			must.Contain(t, r.reasons(), "the control plane's files are not installed", name)
		}, shortTTL)
	}
}

func (r *rig) reasons() string {
	var reasons []string
	for _, problem := range r.Get(member).Problems {
		reasons = append(reasons, problem.Reason)
	}
	return strings.Join(reasons, "\n")
}

func TestSecretThatCannotBeWrittenIsReportedAndStopsNothingElse(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Do(os.MkdirAll(r.path("secrets/a"), 0o700))
		r.putSecret("a", "1")
		r.putSecret("b", "2")
		var sealed atomic.Bool
		r.tamper = func(response *api.SyncResponse) {
			if sealed.Load() {
				response.Secrets = api.Delivery{Delayed: "Vault is sealed"}
			}
		}
		r.startService()
		r.mustKeepRenewing("kubelet")
		must.Equal(t, "the other secret", lab.ReadFile(t, r.path("secrets/b")), "2")
		must.Contain(t, r.reasons(), "secrets/a", "directory")

		// The report stays while the server cannot send the secrets again.
		sealed.Store(true)
		r.mustKeepRenewing("kubelet")
		must.Contain(t, r.reasons(), "secrets/a")

		must.Do(os.Remove(r.path("secrets/a")))
		r.mustKeepRenewing("kubelet")
		must.Equal(t, "the secret", lab.ReadFile(t, r.path("secrets/a")), "1")
		must.Equal(t, "problems", r.reasons(), "")
	}, shortTTL)
}

func TestK3sFilesThatCannotBeWrittenHoldBackARotationButNoRenewal(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		root := t.TempDir()
		obstacle := lab.WriteFile(t, filepath.Join(root, "etc/rancher/k3s"), "")
		r.config.Output = output.Machine{Dir: output.Dir(r.dir), Root: root}
		ca := pki.EncodeCerts(must.Get(pki.NewCA("k3s", time.Now())).Cert())
		r.tamper = func(response *api.SyncResponse) {
			response.Plan.Node = api.Node{Output: api.OutputK3s, APIServer: "https://k3s.example:6443", ServerCA: ca}
			response.Bootstrap.Token = "abcdef.0123456789abcdef"
		}
		r.startService()
		staged := must.Get(r.rotate(api.RotateStage, false)).Keypair
		r.mustKeepRenewing("kubelet")
		must.Contain(t, r.reasons(), "muster-token")
		must.Equal(t, "times ready", r.readyCount(), 0)
		must.Equal(t, "the new CA is confirmed", slices.Contains(r.saved().Trusted, staged), false)

		must.Do(os.Remove(obstacle))
		r.mustKeepRenewing("kubelet")
		must.Equal(t, "times ready", r.readyCount(), 1)
		must.Get(r.rotate(api.RotatePromote, false))
	}, shortTTL)
}

func TestHangingVaultLoginDelaysNoRenewal(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		platform := newGate(t)
		r.config.Join.Sources.JWTPlatform = func(ctx context.Context, _, _ string) (string, error) {
			return "", platform.pass(ctx)
		}
		r.tamper = func(response *api.SyncResponse) {
			audience := "vault" + api.OIDCSpec{}.BoundAudience(r.saved().KeyID)
			response.Secrets = api.Delivery{Vault: &api.VaultLogin{Audience: audience}}
		}
		r.startService()
		r.mustKeepRenewing("kubelet")
		must.Equal(t, "logins under way", platform.waiting.Load(), 1)
	}, shortTTL)
}

func TestMemberThatBecomesANodeWithABrokenConfigurationKeepsRenewing(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.config.Output = output.Machine{Dir: output.Dir(r.dir), Root: t.TempDir(), Base: r.path("missing.yaml")}
		r.startService()
		r.SetGrant("g", lab.Token, shortTTL, "certificates: [kubelet, {name: p, commonName: p}]")
		r.mustKeepRenewing("p")
		must.Contain(t, r.reasons(), "missing.yaml")
	}, shortTTL, "certificates: [{name: p, commonName: p}]")
}
