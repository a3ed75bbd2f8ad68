package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const allFiles = "[kubelet.kubeconfig kubelet.yaml node.env pki/ca.crt pki/kubelet-server.pem pki/kubelet.pem]"

func TestOnceWritesTheFilesAndThenLeavesThem(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.config.Events.Ready = func() {
			r.cert("kubelet")
			r.cert("kubelet-server")
			must.Equal(t, "kubeconfig exists at ready", r.exists("kubelet.kubeconfig"), true)
			r.ready++
		}
		result := must.Get(r.runOnce())
		must.Equal(t, "name", result.Member.Name, "node-1")
		must.Equal(t, "files", fmt.Sprint(result.Files), allFiles)
		must.Equal(t, "times ready", r.ready, 1)
		if strings.Contains(lab.ReadFile(t, r.path("state.json"))+r.logged(), r.token[11:]) {
			t.Error("the token's secret is in the state or the log")
		}

		r.forgetTicket()
		must.Equal(t, "changed", must.Get(r.runOnce()).Changed, false)
	})
}

// Each iteration interrupts the join one step later. The interruption is either permanent, like a crash, or happens
// once, like an error of the disk or the network.
func TestEveryStepOfAJoinCanFailOrBeTheLast(t *testing.T) {
	for _, crash := range []bool{true, false} {
		for at, cut := 0, true; cut; at++ {
			inRig(t, func(t *testing.T, r *rig) {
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
				_, err := agent.Run(ctx, config)
				cut = steps > at
				if !cut && (err != nil || at < 12) {
					t.Fatalf("a join of %d steps: %v", at, err)
				}

				r.onStep(nil)
				if len(r.AllMembers()) > 0 {
					r.forgetTicket()
				}
				must.Get(r.runOnce())
				r.cert("kubelet")
				r.cert("kubelet-server")
				all := r.AllMembers()
				if len(all) != 1 || all[0].State != api.StateActive || len(all[0].Certificates) != 2 {
					t.Errorf("cut at step %d: members %+v", at, all)
				}
			})
		}
	}
}

func TestOnceRenewsWhatIsMissingDamagedOrPastHalfItsLife(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		renewed := func() string { return fmt.Sprint(must.Get(r.runOnce()).Files) }

		time.Sleep(29 * time.Minute)
		must.Equal(t, "before half", renewed(), "[]")
		time.Sleep(time.Minute)
		first := r.cert("kubelet")
		must.Equal(t, "at half", renewed(), "[pki/kubelet-server.pem pki/kubelet.pem]")
		must.Equal(t, "same key", pki.SameKey(r.cert("kubelet").PublicKey, first.PublicKey), false)

		lab.WriteFile(t, r.path("pki/kubelet.pem"), lab.ReadFile(t, r.path("pki/kubelet.pem"))[:700])
		must.Equal(t, "damaged", renewed(), "[pki/kubelet.pem]")
		must.Do(os.Remove(r.path("kubelet.yaml")))
		must.Equal(t, "no configuration", renewed(), "[kubelet.yaml]")
		must.Do(os.RemoveAll(r.path("pki")))
		must.Equal(t, "no pki", renewed(), "[pki/ca.crt pki/kubelet-server.pem pki/kubelet.pem]")
		r.cert("kubelet")
	}, "ttl: 1h")
}

func TestChangedGrantReachesTheFiles(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		r.SetGrant("g", lab.Token, "certificates: [kubelet, kube-proxy]")
		changed := fmt.Sprint(must.Get(r.runOnce()).Files)
		must.Equal(t, "files", changed,
			"[kube-proxy.kubeconfig kubelet.yaml pki/kube-proxy.pem pki/kubelet-server.pem]")
		must.Equal(t, "the dropped certificate exists", r.exists("pki/kubelet-server.pem"), false)

		// The plan changes between the sync that fetches the plan and the sync that orders the certificate.
		r.SetGrant("g", lab.Token, "certificates: [{name: p, commonName: first}]")
		r.tamper = func(*api.SyncResponse) {
			r.SetGrant("g", lab.Token, "certificates: [{name: p, commonName: second}]")
		}
		must.Get(r.runOnce())
		must.Equal(t, "subject", r.cert("p").Subject.CommonName, "second")
	})
}

func TestBoardThatBootsInThePastJoinsAndRenewsByTheServersClock(t *testing.T) {
	for _, skew := range []time.Duration{-25 * 365 * 24 * time.Hour, 400 * 24 * time.Hour} {
		inRig(t, func(t *testing.T, r *rig) {
			r.config.Machine.Now = func() time.Time { return time.Now().Add(skew) }
			r.startService()
			must.Contain(t, r.logged(), "clock differs from the server's", skew.String())
			first := r.cert("kubelet")
			time.Sleep(30*time.Minute - time.Second)
			must.Equal(t, "unchanged before 50%", r.cert("kubelet").Equal(first), true)
			time.Sleep(6*time.Minute + time.Second)
			must.Equal(t, "unchanged at 60%", r.cert("kubelet").Equal(first), false)
		}, "ttl: 1h")
	}
}

func TestWithTheServerAwayTheAgentIsReadyOnItsFilesAndBacksOff(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		r.forgetTicket()
		var tries []time.Time
		r.onStep(func(what string) error {
			if what != "before sync" {
				return nil
			}
			r.locked(func() { tries = append(tries, time.Now()) })
			return errUnreachable
		})
		stop := r.startService()
		must.Equal(t, "times ready", r.readyCount(), 2)
		time.Sleep(2 * time.Hour)
		must.Equal(t, "why it ended", stop(), context.Canceled)
		must.Contain(t, r.logged(), "msg=waiting", errUnreachable.Error())

		distinct := map[time.Duration]bool{}
		for i := range len(tries) - 1 {
			pause, ceiling := tries[i+1].Sub(tries[i]), min(2*time.Second<<min(i, 5), 30*time.Second)
			distinct[pause] = true
			if pause < ceiling/2 || pause > ceiling {
				t.Errorf("pause %d is %s", i, pause)
			}
		}
		if len(distinct) < 100 {
			t.Errorf("%d tries had %d different pauses", len(tries), len(distinct))
		}

		r.startService()
		must.Equal(t, "times ready, with expired certificates", r.readyCount(), 2)
		r.onStep(nil)
		time.Sleep(30 * time.Second)
		must.Equal(t, "times ready, once the server is back", r.readyCount(), 3)
	}, "ttl: 1h")
}

func TestTimeoutSaysWhatItWaitedForAndARefusalDoesNotWait(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.setUnreachable(true)
		start := time.Now()
		_, err := r.runOnce()
		timeout, ok := errors.AsType[*backoff.TimeoutError](err)
		if !ok || !errors.Is(timeout.Waiting, errUnreachable) || time.Since(start) != 10*time.Minute {
			t.Errorf("after %s: %v", time.Since(start), err)
		}

		r.setUnreachable(false)
		r.config.Join.Name = "localhost"
		start = time.Now()
		_, err = r.runOnce()
		must.Fail(t, err, api.CodeNameReserved)
		must.Equal(t, "wait", time.Since(start), 0)
		must.Equal(t, "times ready", r.ready, 0)

		r.config.Join.Name = "better"
		must.Equal(t, "name at the next try", must.Get(r.runOnce()).Member.Name, "better")
	})
}

func TestStateIsNotTakenOverByOtherFlags(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		before := lab.ReadFile(t, r.path("state.json"))
		refused := func(says string) {
			t.Helper()
			_, err := r.runOnce()
			must.Fail(t, err, api.CodeInvalid, says)
			must.Equal(t, "state", lab.ReadFile(t, r.path("state.json")), before)
		}
		r.config.Join.Name = "other"
		refused("already member node-1")
		r.config.Join.Name, r.config.Join.Ticket.Pin = "", api.Pin{2}
		refused("is member node-1 of the one with pin")
		r.forgetTicket()
		before = strings.Replace(before, `"format": 1`, fmt.Sprintf(`"format": %d`, state.Format+1), 1)
		lab.WriteFile(t, r.path("state.json"), before)
		refused("format")
	})
}

func TestAnswerThatWouldHarmTheNodeIsNotWritten(t *testing.T) {
	for says, tamper := range map[string]func(*api.SyncResponse){
		"../../x":        func(s *api.SyncResponse) { s.Trust[0].Keyset = "../../x" },
		"../y":           func(s *api.SyncResponse) { s.Plan.Profiles[0].Name = "../y" },
		"LD_PRELOAD":     func(s *api.SyncResponse) { s.Member.Name = "a\nLD_PRELOAD=x" },
		"no certificate": func(s *api.SyncResponse) { s.Trust[0].Bundle = "" },
		"another key":    func(s *api.SyncResponse) { s.Certificates[0].Chain = s.Certificates[1].Chain },
	} {
		inRig(t, func(t *testing.T, r *rig) {
			r.tamper = tamper
			_, err := r.runOnce()
			must.Fail(t, err, "", "refused", says)
			must.Equal(t, "files", len(must.Get(os.ReadDir(r.dir))), 1)
		})
	}
}

func TestHookIsToldOfEveryChangeUntilItSucceeds(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		var calls []string
		failure := errors.New("no such unit")
		r.config.Hooks.OnChange = func(_ context.Context, changed []string) error {
			calls = append(calls, fmt.Sprint(changed))
			return failure
		}
		_, err := r.runOnce()
		must.Fail(t, err, "", "--on-change", "no such unit")
		failure = nil
		must.Get(r.runOnce())
		must.Get(r.runOnce())
		must.Do(os.Remove(r.path("pki/ca.crt")))
		must.Get(r.runOnce())
		must.Equal(t, "calls", strings.Join(calls, ""), allFiles+allFiles+"[pki/ca.crt]")
	})
}

func TestNodeBootsWithoutTheServerWhileItsKubeletCanWork(t *testing.T) {
	for name, before := range map[string]func(*rig){
		"another profile has expired": func(r *rig) {
			must.Get(r.runOnce())
			time.Sleep(time.Minute)
		},
		"the clock was set since the last sync": func(r *rig) {
			r.config.Machine.Now = func() time.Time { return time.Now().AddDate(-20, 0, 0) }
			must.Get(r.runOnce())
			r.config.Machine.Now = time.Now
		},
		"a crash left the files ahead of the state": func(r *rig) {
			must.Get(r.runOnce())
			old := lab.ReadFile(t, r.path("state.json"))
			time.Sleep(31 * time.Minute)
			must.Get(r.runOnce())
			lab.WriteFile(t, r.path("state.json"), old)
		},
	} {
		inRig(t, func(t *testing.T, r *rig) {
			before(r)
			r.ready = 0
			r.setUnreachable(true)
			r.startService()
			must.Equal(t, "times ready when "+name, r.readyCount(), 1)
		}, "ttl: 1h", "certificates: [kubelet, {name: p, commonName: p, ttl: 5s}]")
	}
}

func TestAddressIsRememberedOnlyOnceItHasWorked(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		saved := func() string { return must.Get(state.Dir(r.dir).Load()).Addresses[0] }
		r.config.Network.Servers = []string{"other.example:1"}
		r.setUnreachable(true)
		_, _ = r.runOnce()
		must.Equal(t, "after a failure", saved(), "muster.example:7443")
		r.setUnreachable(false)
		must.Get(r.runOnce())
		must.Equal(t, "after a success", saved(), "other.example:1")
	})
}

func TestBrokenKubeletConfigDoesNotStopRenewal(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must.Get(r.runOnce())
		time.Sleep(time.Hour)
		r.tamper = func(s *api.SyncResponse) { s.Plan.Node.KubeletConfig = "{" }
		must.Equal(t, "files", fmt.Sprint(must.Get(r.runOnce()).Files), "[pki/kubelet-server.pem pki/kubelet.pem]")
		must.Contain(t, r.logged(), "keeping the last configuration")
		must.Equal(t, "kubelet.yaml exists", r.exists("kubelet.yaml"), true)
	}, "ttl: 1h")
}
