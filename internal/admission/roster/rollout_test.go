package roster_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The tests of package agent cover a rollout from end to end. These tests cover requests that the stock agent would not
// send, and the cluster's configuration.

// rolloutRig has a cluster whose KubeletConfiguration is "old".
type rolloutRig struct {
	*rostertest.Fixture
	t       *testing.T
	cluster *cluster
}

func inRolloutRig(t *testing.T, test func(*testing.T, rolloutRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rolloutRig{Fixture: rostertest.New(t), t: t}
		r.cluster = withCluster(r.Fixture)
		r.setConfig("old")
		r.FollowMembers()
		r.SetGrant("g", lab.Token)
		r.SetGrant("other", lab.Token)
		test(t, r)
	})
}

// configPrefix turns a word into a KubeletConfiguration.
const configPrefix = "clusterDomain: "

func (r rolloutRig) setConfig(word string) { r.cluster.kubeletConfig = configPrefix + word }

func revisionOf(config string) api.KubeletRevision {
	return api.KubeletSettings{Config: configPrefix + config}.Revision(false)
}

// running returns a node whose agent runs, and has reported the state.
func (r rolloutRig) running(grant, name string, state api.KubeletState) *rostertest.Machine {
	m := r.Joined(grant, name)
	request := m.Next(m.Plan.Profiles...)
	request.Stays, request.ReportsHealth = true, true
	must.Get(m.Send(request))
	must.Do(r.ReportHealth(r.t.Context(), m.Key, api.Health{Kubelet: &state}))
	synctest.Wait()
	return m
}

func (r rolloutRig) tester(grant, name string) *rostertest.Machine {
	return r.running(grant, name, api.KubeletState{Revision: revisionOf("old"), CanTest: true})
}

// released returns the configuration that an agent without rollouts gets.
func (r rolloutRig) released(m *rostertest.Machine) string {
	return strings.TrimPrefix(must.Get(m.Sync()).Plan.Node.KubeletConfig, configPrefix)
}

func (r rolloutRig) turn(m *rostertest.Machine, config string, done bool, failure string) error {
	request := api.TurnRequest{From: revisionOf("old"), To: revisionOf(config), CanTest: true}
	request.Done, request.Failure = done, failure
	return r.Turn(r.t.Context(), m.Key, request)
}

func TestOnlyTheCanarysResultReleasesTheClustersConfiguration(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		a, b, oldAgent := r.tester("g", "a"), r.tester("other", "b"), r.Joined("other", "old-agent")
		r.setConfig("new")
		must.Equal(t, "before any turn", r.released(oldAgent), "old")
		must.Equal(t, "the offer", oldAgent.Plan.Node.NextKubelet.Config, configPrefix+"new")

		must.Fail(t, r.turn(a, "made up", false, ""), api.CodeRateLimited, "changed again")
		must.Do(r.turn(a, "new", false, ""))
		must.Fail(t, r.turn(b, "new", false, ""), api.CodeRateLimited, "member a is the first")
		must.Do(r.turn(b, "new", true, ""))
		must.Equal(t, "after another member's claim", r.released(oldAgent), "old")

		must.Do(r.turn(a, "new", true, ""))
		must.Equal(t, "after the canary's result", r.released(oldAgent), "new")
		must.Do(r.turn(b, "new", false, ""))
	})
}

func TestResultForAnEarlierChangeReleasesNothing(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		a, oldAgent := r.tester("g", "a"), r.Joined("g", "old-agent")
		r.setConfig("new")
		must.Do(r.turn(a, "new", false, ""))
		r.setConfig("newer")
		must.Do(r.turn(a, "new", true, ""))
		must.Equal(t, "the released configuration", r.released(oldAgent), "old")
	})
}

func TestFailureAfterTheCanaryStopsTheRolloutToo(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		a, b, c := r.tester("g", "a"), r.tester("g", "b"), r.tester("other", "c")
		r.setConfig("new")
		must.Do(r.turn(a, "new", false, ""))
		must.Do(r.turn(a, "new", true, ""))
		must.Do(r.turn(b, "new", false, ""))
		must.Do(r.turn(b, "new", true, "it exited\x1b[2J"))

		must.Fail(t, r.turn(c, "new", false, ""), api.CodeRateLimited, "stopped", "member b")
		must.Contain(t, must.Get(r.Rollouts.Status(t.Context())).Reason, `it exited\x1b[2J`)
		must.Do(r.Turn(t.Context(), c.Key, api.TurnRequest{}))
	})
}

func TestOnlyANodeThatHadATurnCanStopTheRollout(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		a, withoutKubelet := r.tester("g", "a"), r.Joined("g", "no-certificate")
		r.setConfig("new")
		must.Fail(t, r.turn(withoutKubelet, "new", false, ""), api.CodeForbidden, "has no kubelet")
		must.Do(r.turn(a, "new", true, "it exited"))
		must.Equal(t, "the state", must.Get(r.Rollouts.Status(t.Context())).State, api.RolloutProgressing)

		// Asking again does not give a canary more time.
		must.Do(r.turn(a, "new", false, ""))
		time.Sleep(4 * time.Minute)
		must.Do(r.turn(a, "new", false, ""))
		time.Sleep(2 * time.Minute)
		must.Equal(t, "the later state", must.Get(r.Rollouts.Status(t.Context())).State, api.RolloutStopped)
	})
}

func TestNothingIsReleasedDuringAPauseOrIfItCannotBeParsed(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		oldAgent := r.Joined("g", "old-agent")
		must.Equal(t, "at first", r.released(oldAgent), "old")
		r.setConfig("[")
		must.Equal(t, "after a change to malformed YAML", r.released(oldAgent), "old")

		a := r.tester("g", "a")
		r.setConfig("new")
		must.Do(r.turn(a, "new", false, ""))
		must.Get(r.Rollouts.Pause(t.Context(), rostertest.Admin))
		must.Do(r.turn(a, "new", true, ""))
		must.Equal(t, "after a canary has passed during a pause", r.released(oldAgent), "old")
	})
}

func TestNodeWithItsOwnConfigurationCannotTestTheClusters(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		r.running("g", "adopted", api.KubeletState{OwnConfig: true, CanTest: true})
		r.setConfig("new")
		must.Equal(t, "the released configuration", r.released(r.Joined("g", "old-agent")), "new")
		must.Equal(t, "updated nodes", must.Get(r.Rollouts.Status(t.Context())).Updated, 1)
	})
}

func TestOutageOfTheServerDoesNotReleaseAChangeUntested(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		r.tester("g", "a")
		oldAgent := r.Joined("g", "old-agent")
		must.Do(r.RecordHeartbeat(t.Context(), false))

		time.Sleep(time.Hour)
		r.setConfig("new")
		must.Do(r.RecordHeartbeat(t.Context(), true))
		synctest.Wait()
		must.Equal(t, "just after the outage", r.released(oldAgent), "old")

		time.Sleep(time.Hour)
		must.Equal(t, "once the node has stayed away", r.released(oldAgent), "new")
	})
}

func TestHealthReportIsLimitedAndEndsWithItsAgent(t *testing.T) {
	inRolloutRig(t, func(t *testing.T, r rolloutRig) {
		m := r.tester("g", "a")
		report := func(reason string, count int) error {
			problems := make([]api.HealthProblem, count)
			problems[0].Reason = reason
			return r.ReportHealth(t.Context(), m.Key, api.Health{Problems: problems})
		}
		tooLong := strings.Repeat("x", api.MaxReasonBytes+1)
		must.Fail(t, report(tooLong, 1), api.CodeInvalid)
		must.Fail(t, report("", api.MaxHealthProblems+1), api.CodeInvalid)
		must.Fail(t, r.turn(m, "old", true, tooLong), api.CodeInvalid)

		must.Do(report("broken", 1))
		must.Equal(t, "problems", len(r.Get("a").Problems), 1)
		must.Get(m.Sync())
		must.Equal(t, "problems after the sync of an older agent", len(r.Get("a").Problems), 0)
	})
}

func TestInvitationsNodeSettingsStayWithItsMachine(t *testing.T) {
	f := newFleet(t, "replace: auto", `node: {labels: {pool: '"a"'}}`)
	invite := func(expression string) error {
		node := &api.NodeSpec{Labels: map[string]string{"rack": expression}}
		return errOf(f.invite(api.InviteRequest{Name: "a", Subject: "machine", Node: node}))
	}
	labelsOf := func(m *rostertest.Machine) string { return fmt.Sprint(must.Get(m.Sync()).Plan.Node.Labels) }

	must.Fail(t, invite("r12"), api.CodeInvalid, "spec.node.labels.rack")
	must.Do(invite(`"r-" + claims.sub`))
	must.Equal(t, "labels", labelsOf(f.join("machine", "a")), "map[pool:a rack:r-machine]")
	must.Equal(t, "labels after a reinstallation", labelsOf(f.join("machine", "a")), "map[pool:a rack:r-machine]")
	must.Equal(t, "labels of another machine", labelsOf(f.join("another", "a")), "map[pool:a]")
}
