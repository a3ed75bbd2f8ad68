package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent/kubelet"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The tests in this file run real agents against a real roster. The agents have no links, so they learn of a change
// only at their next sync. test/e2e and test/booted repeat the main cases with real kubelets.
const (
	goodPatch = "kubelet: {maxPods: 60}"
	badPatch  = "kubelet: {featureGates: {Broken: true}}"
	// longEnough lets every agent sync, and take its turn.
	longEnough = 20 * time.Minute
)

// node is an agent with a stand-in for a kubelet, which exits a few seconds after it starts on a bad configuration.
type node struct {
	*rig
	name string
	stop func() error

	kubeletMu sync.Mutex
	// started has the configuration of each start, and startedAt is the time of the last one.
	started   []string
	startedAt time.Time
	// rejects is the text that makes a configuration bad. stopped makes the kubelet fail on any configuration.
	rejects string
	stopped bool
	// unresponsive makes the kubelet run but fail its health check, and stoppedByHand makes its service inactive.
	unresponsive  bool
	stoppedByHand bool
	reloads       bool
}

func (n *node) with(f func()) {
	n.kubeletMu.Lock()
	defer n.kubeletMu.Unlock()
	f()
}

func (n *node) restart(context.Context, api.Output) error {
	n.with(func() { n.started, n.startedAt = append(n.started, n.file()), time.Now() })
	return n.checkService()
}

func (n *node) Problem(context.Context) error {
	err := n.checkService()
	n.with(func() {
		if err == nil && n.unresponsive {
			err = errors.New("the kubelet fails its health check")
		}
	})
	return err
}

func (n *node) checkService() (err error) {
	n.with(func() {
		if n.stoppedByHand {
			err = kubelet.ErrStopped
		}
		onBadConfig := len(n.started) > 0 && strings.Contains(n.started[len(n.started)-1], n.rejects)
		if n.stopped || (onBadConfig && time.Since(n.startedAt) > 4*time.Second) {
			err = errors.New("the service kubelet is not running")
		}
	})
	return err
}

func (n *node) Status(context.Context) kubelet.Status {
	return kubelet.Status{Service: n.checkService()}
}
func (n *node) LastError(context.Context, time.Time) string    { return "unrecognized feature gate" }
func (n *node) ReloadsServingCertificate(context.Context) bool { return n.reloads }
func (n *node) Registration() api.Registration                 { return api.Registration{} }

func (n *node) file() string { return lab.ReadFile(n.t, n.path("kubelet.yaml")) }

// startsWith counts the kubelet's starts on a configuration that has the text.
func (n *node) startsWith(text string) (count int) {
	n.with(func() {
		for _, config := range n.started {
			if strings.Contains(config, text) {
				count++
			}
		}
	})
	return count
}

func (n *node) problems() string { return fmt.Sprint(n.Get(n.name).Problems) }

type fleet struct {
	*rostertest.Fixture
	t     *testing.T
	nodes []*node
}

// inFleet runs a test with the given number of running agents that restart their kubelets.
func inFleet(t *testing.T, size int, test func(*testing.T, *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{Fixture: rostertest.New(t), t: t}
		f.FollowMembers()
		f.SetGrant("g", lab.Token)
		for i := range size {
			n := f.newNode(fmt.Sprint("node-", i))
			n.config.Hooks.Restart = n.restart
			n.stop = n.startService()
			f.nodes = append(f.nodes, n)
		}
		test(t, f)
	})
}

func (f *fleet) newNode(name string) *node {
	n := &node{rig: newRig(f.t, f.Fixture), name: name, rejects: "Broken"}
	n.config.Join.Hostname = name
	n.config.Machine.Kubelet = n
	return n
}

// change applies a patch, and waits until the agents have done all that they will do.
func (f *fleet) change(spec ...string) {
	f.SetGrant("g", append(spec, lab.Token)...)
	f.wait(longEnough)
}

func (*fleet) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *fleet) status() *api.Rollout { return must.Get(f.Rollouts.Status(f.t.Context())) }

func (f *fleet) count(matches func(*node) bool) int {
	return len(slices.DeleteFunc(slices.Clone(f.nodes), func(n *node) bool { return !matches(n) }))
}

func (f *fleet) countStartedWith(text string) int {
	return f.count(func(n *node) bool { return n.startsWith(text) > 0 })
}

func (f *fleet) countFilesWith(text string) int {
	return f.count(func(n *node) bool { return strings.Contains(n.file(), text) })
}

// awaitTrial advances the clock until a kubelet has been started with the text.
func (f *fleet) awaitTrial(text string) *node {
	for range longEnough / time.Second {
		f.wait(time.Second)
		if i := slices.IndexFunc(f.nodes, func(n *node) bool { return n.startsWith(text) > 0 }); i >= 0 {
			return f.nodes[i]
		}
	}
	f.t.Fatal("no kubelet was started with " + text)
	return nil
}

func TestBadChangeReachesOneNodeAndIsRolledBack(t *testing.T) {
	inFleet(t, 4, func(t *testing.T, f *fleet) {
		f.change(badPatch)
		must.Equal(t, "nodes that tried the change", f.countStartedWith("Broken"), 1)
		must.Equal(t, "nodes that have the change on disk", f.countFilesWith("Broken"), 0)

		status := f.status()
		must.Equal(t, "the state", status.State, api.RolloutStopped)
		must.Contain(t, status.Reason, status.FailedMember, "unrecognized feature gate")
		failed := f.nodes[slices.IndexFunc(f.nodes, func(n *node) bool { return n.name == status.FailedMember })]
		must.Do(failed.Problem(t.Context()))
		must.Equal(t, "attempts on the first node", failed.startsWith("Broken"), 1)
		must.Contain(t, failed.problems(), "rolled back", "unrecognized feature gate")

		// A machine that joins now, even one that restarts its kubelet, gets the last good settings.
		late := f.newNode("late")
		late.config.Hooks.Restart = late.restart
		late.startService()
		must.Equal(t, "a new node has the change", strings.Contains(late.file(), "Broken"), false)

		f.change(goodPatch)
		must.Equal(t, "nodes that have the correction", f.countFilesWith("maxPods: 60"), 4)
		must.Equal(t, "the state after the correction", f.status().State, api.RolloutComplete)
		must.Equal(t, "problems after the correction", failed.problems(), "[]")
	})
}

func TestOtherNodesWaitForTheFirstNodesResult(t *testing.T) {
	inFleet(t, 3, func(t *testing.T, f *fleet) {
		unmanaged := f.newNode("unmanaged")
		must.Get(unmanaged.runOnce())

		f.SetGrant("g", lab.Token, goodPatch)
		first := f.awaitTrial("maxPods")
		must.Equal(t, "the canary", f.status().Canary, first.name)

		// Restarting an agent makes it sync at once.
		for _, n := range f.nodes {
			if n != first {
				_ = n.stop()
				n.startService()
			}
		}
		must.Get(unmanaged.runOnce())
		must.Equal(t, "nodes that have the change during the test", f.countFilesWith("maxPods"), 1)
		must.Equal(t, "the unmanaged node has it", strings.Contains(unmanaged.file(), "maxPods"), false)

		f.wait(longEnough)
		must.Get(unmanaged.runOnce())
		must.Contain(t, unmanaged.file(), "maxPods: 60")
		must.Equal(t, "nodes that were restarted once", f.count(func(n *node) bool { return n.startsWith("") == 1 }), 3)
		must.Equal(t, "the status", fmt.Sprint(*f.status()), fmt.Sprint(api.Rollout{
			State: api.RolloutComplete, Updated: 3, Unmanaged: 1,
		}))
	})
}

func TestChangeIsReleasedAtOnceIfNoNodeCouldTestIt(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		unmanaged := f.newNode("unmanaged")
		_ = f.nodes[0].stop()
		f.change(goodPatch)

		must.Get(unmanaged.runOnce())
		must.Contain(t, unmanaged.file(), "maxPods: 60")
		must.Equal(t, "offline nodes", f.status().Offline, 1)
	})
}

func TestPauseHoldsAChangeButNoCARotation(t *testing.T) {
	inFleet(t, 2, func(t *testing.T, f *fleet) {
		must.Get(f.Rollouts.Pause(t.Context(), rostertest.Admin))
		f.change(goodPatch)
		must.Get(f.nodes[0].rotate(api.RotateStage, false))
		f.wait(longEnough)

		must.Equal(t, "nodes that have the change", f.countFilesWith("maxPods"), 0)
		must.Equal(t, "nodes that were restarted for the new CA", f.countStartedWith(""), 2)
		must.Get(f.nodes[0].rotate(api.RotatePromote, false))
		must.Equal(t, "warnings", strings.Contains(f.nodes[0].logged(), "WARN"), false)

		must.Get(f.Rollouts.Resume(t.Context(), rostertest.Admin))
		f.wait(longEnough)
		must.Equal(t, "nodes that have the change after the resume", f.countFilesWith("maxPods"), 2)
	})
}

func TestAfterAResumeTheNodeThatFailedGoesLast(t *testing.T) {
	inFleet(t, 4, func(t *testing.T, f *fleet) {
		f.SetGrant("g", lab.Token, goodPatch)
		odd := f.awaitTrial("maxPods")
		odd.with(func() { odd.rejects = "maxPods" })
		f.wait(longEnough)
		must.Equal(t, "the failed member", f.status().FailedMember, odd.name)

		// The other nodes are slow to ask again.
		for _, n := range f.nodes {
			n.setUnreachable(n != odd)
		}
		must.Get(f.Rollouts.Resume(t.Context(), rostertest.Admin))
		f.wait(2 * time.Minute)
		for _, n := range f.nodes {
			n.setUnreachable(false)
		}

		f.wait(longEnough)
		must.Equal(t, "nodes that have the change", f.countFilesWith("maxPods"), 3)
		must.Equal(t, "attempts on the failing node", odd.startsWith("maxPods"), 2)
		must.Equal(t, "the state", f.status().State, api.RolloutStopped)
	})
}

func TestFirstNodeThatFallsSilentStopsTheRolloutAndRollsBackAlone(t *testing.T) {
	inFleet(t, 3, func(t *testing.T, f *fleet) {
		f.SetGrant("g", lab.Token, goodPatch)
		first := f.awaitTrial("maxPods")

		// The machine loses power: nothing more reaches its disk.
		first.onStep(func(string) error { return errUnreachable })
		_ = first.stop()
		f.wait(longEnough)
		must.Equal(t, "nodes that have the change", f.countFilesWith("maxPods"), 1)
		must.Contain(t, f.status().Reason, first.name, "has not reported")

		first.setUnreachable(true)
		first.startService()
		must.Equal(t, "nodes that have the change after the reboot", f.countFilesWith("maxPods"), 0)
		must.Equal(t, "starts of the kubelet", first.startsWith(""), 2)

		first.setUnreachable(false)
		f.wait(longEnough)
		must.Contain(t, f.status().Reason, "stopped before the kubelet had proved healthy")
	})
}

func TestNodeWhoseKubeletIsAlreadyDownNeitherGoesFirstNorStopsTheRollout(t *testing.T) {
	inFleet(t, 2, func(t *testing.T, f *fleet) {
		broken, healthy := f.nodes[0], f.nodes[1]
		broken.with(func() { broken.stopped = true })
		f.wait(time.Minute)
		must.Contain(t, broken.problems(), "the service kubelet is not running")

		healthy.setUnreachable(true)
		f.SetGrant("g", lab.Token, goodPatch)
		_ = broken.stop()
		broken.startService()
		must.Equal(t, "attempts before the change is tested", broken.startsWith("maxPods"), 0)

		healthy.setUnreachable(false)
		f.wait(longEnough)
		attempts := broken.startsWith("maxPods")
		must.Equal(t, "a few attempts while the kubelet is down", attempts >= 2 && attempts <= 4, true)
		must.Equal(t, "the state", f.status().State, api.RolloutProgressing)

		broken.with(func() { broken.stopped = false })
		f.wait(longEnough)
		must.Equal(t, "nodes that have the change", f.countFilesWith("maxPods"), 2)
		must.Equal(t, "problems", broken.problems(), "[]")
	})
}

func TestUnhealthyKubeletDoesNotGoFirstAndAStoppedOneIsNotStarted(t *testing.T) {
	inFleet(t, 3, func(t *testing.T, f *fleet) {
		unresponsive, idle, healthy := f.nodes[0], f.nodes[1], f.nodes[2]
		unresponsive.with(func() { unresponsive.unresponsive = true })
		idle.with(func() { idle.stoppedByHand = true })

		f.SetGrant("g", lab.Token, goodPatch)
		healthy.setUnreachable(true)
		_ = unresponsive.stop()
		unresponsive.startService()
		must.Equal(t, "nodes that tried the change before the healthy node", f.countStartedWith("maxPods"), 0)

		healthy.setUnreachable(false)
		f.wait(longEnough)
		must.Equal(t, "nodes that have the change", f.countFilesWith("maxPods"), 2)
		must.Equal(t, "starts of the stopped kubelet", idle.startsWith(""), 0)
	})
}

func TestBadPatchOfOneMachineIsRolledBackWithoutStoppingTheRollout(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		n := f.nodes[0]
		_ = n.stop()
		patch := lab.WriteFile(t, n.path("patch"), "featureGates: {Broken: true}")
		n.config.Output = output.Machine{Dir: output.Dir(n.dir), Root: t.TempDir(), Patch: patch}
		n.startService()
		f.wait(longEnough)

		must.Equal(t, "attempts", n.startsWith("Broken"), 1)
		must.Contain(t, n.problems(), "rolled back")
		must.Equal(t, "the state", f.status().State, api.RolloutComplete)

		// The machine's mistake is not blamed on the next change to the grant.
		f.change(goodPatch)
		must.Equal(t, "attempts with the next change", n.startsWith("Broken"), 2)
		must.Equal(t, "the state after the next change", f.status().State, api.RolloutProgressing)

		// A machine that cannot build its file does not keep a change from the others.
		lab.WriteFile(t, patch, "{}")
		f.wait(longEnough)
		lab.WriteFile(t, patch, "maxPod: 1")
		f.wait(longEnough)
		must.Contain(t, n.problems(), "keeps its last configuration", "maxPod: unknown field")
		f.change("kubelet: {maxPods: 70}")
		unmanaged := f.newNode("unmanaged")
		must.Get(unmanaged.runOnce())
		must.Contain(t, unmanaged.file(), "maxPods: 70")
	})
}

func TestWithAnOlderServerABadChangeIsStillRolledBackOnce(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		n := f.nodes[0]
		_ = n.stop()
		n.tamper = func(response *api.SyncResponse) {
			response.Health = nil
			response.Plan.Node.KubeletConfig = "featureGates: {Broken: true}"
		}
		n.oldServer = true
		n.startService()
		f.wait(longEnough)

		must.Equal(t, "attempts", n.startsWith("Broken"), 1)
		must.Equal(t, "nodes that have the change", f.countFilesWith("Broken"), 0)
	})
}

func TestKubeletIsRestartedBeforeTheCertificateThatItStartedWithExpires(t *testing.T) {
	const ttl = time.Hour
	inFleet(t, 0, func(t *testing.T, f *fleet) {
		f.SetGrant("g", lab.Token, "ttl: "+ttl.String())
		start := func(name string, configure func(*node)) *node {
			n := f.newNode(name)
			n.config.Hooks.Restart = n.restart
			configure(n)
			n.startService()
			return n
		}
		old := start("old", func(n *node) {
			n.config.Hooks.OnChange = func(context.Context, []string) error { return errors.New("it always fails") }
		})
		recent := start("recent", func(n *node) { n.reloads = true })
		blocked := start("blocked", func(n *node) {
			n.onStep(func(what string) error {
				if what == "before turn" {
					return api.Errorf(api.CodeRateLimited, "no turn is ever free")
				}
				return nil
			})
		})

		idle := start("idle", func(n *node) { n.stoppedByHand = true })

		f.wait(ttl * 65 / 100)
		must.Equal(t, "starts of a kubelet that was stopped by hand", idle.startsWith(""), 0)
		must.Equal(t, "restarts of an old kubelet", old.startsWith(""), 1)
		must.Equal(t, "restarts without a turn, soon after the renewal", blocked.startsWith(""), 0)
		blocked.setUnreachable(true)
		f.wait(ttl * 25 / 100)
		must.Equal(t, "restarts without a turn, before the expiry", blocked.startsWith(""), 1)
		must.Equal(t, "restarts of a kubelet that reloads", recent.startsWith(""), 0)
	})
}

func TestAgentReportsWhatItCannotDoAndWithdrawsTheReport(t *testing.T) {
	inFleet(t, 0, func(t *testing.T, f *fleet) {
		n := f.newNode("a")
		marker := n.path("works")
		n.config.Hooks.OnChange = func(context.Context, []string) error {
			_, err := os.Stat(marker)
			return err
		}
		n.startService()
		must.Contain(t, n.problems(), "--on-change failed", "no such file")

		lab.WriteFile(t, marker, "")
		reasons := map[string]string{"before save": "cannot save its state", "before write": "cannot update"}
		for step, want := range reasons {
			n.onStep(func(what string) error {
				if what == step {
					return errors.New("no space left on device\n" + strings.Repeat("é", api.MaxReasonBytes))
				}
				return nil
			})
			f.wait(longEnough)
			must.Contain(t, n.problems(), want, "no space left on device")

			n.onStep(nil)
			f.wait(longEnough)
			must.Equal(t, "problems", n.problems(), "[]")
		}
	})
}
