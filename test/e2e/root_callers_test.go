package e2e

import (
	"crypto/rand"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// These tests cover the relays and the API servers in a rotation of the root.

func rootStepOn(m *lab.Muster, step string) lab.Command { return m.Admin("ca", "rotate", step, "root") }

// takeRootStepOn runs a step until nothing blocks it, and returns its whole output.
func takeRootStepOn(t *testing.T, m *lab.Muster, step string) string {
	t.Helper()
	var result lab.Result
	lab.Await(t, "the step "+step, func() error {
		result = rootStepOn(m, step).Try()
		return result.Err
	})
	return result.Stdout + result.Stderr
}

func TestAPIServerEnforcesRevocationAtEveryStepOfARotationOfTheRoot(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	l := startApplyLab(t)
	m := l.muster
	l.applyAndRestart(t)
	key := l.webhookKeys(t)[0]

	// A new member is revoked at each step, so the refusal cannot come from a cache. The restart of the muster server
	// makes the API server verify the webhook's certificate again.
	enforces := func(name string) {
		t.Helper()
		l.mustEnforce(t, name)
		m.Restart(t)
		l.mustEnforce(t, name+"-reconnected")
	}

	takeRootStepOn(t, m, "stage")
	enforces("staged")
	fails(t, rootStepOn(m, "promote"), 3, key, "muster kube setup --apply")

	l.applyAndRestart(t)
	rootStepOn(m, "promote").With("--dry-run").Run(t)
	must.Contain(t, takeRootStepOn(t, m, "abort"), "trust the removed root", key)
	enforces("aborted")

	// The API server does not reload a new file, and --apply must restart it although the files are up to date.
	takeRootStepOn(t, m, "stage")
	written := m.Admin("kube", "setup", "--out", filepath.Join(l.Dir, "muster")).Try()
	must.Contain(t, written.Stderr, "Restart the API server")
	enforces("written")
	fails(t, rootStepOn(m, "promote"), 3, key)
	l.applyAndRestart(t)
	enforces("restarted")

	rootStepOn(m, "promote").Run(t)
	enforces("promoted")
	must.Contain(t, l.apply().Run(t), "nothing to change")

	must.Contain(t, takeRootStepOn(t, m, "retire"), "trust the removed root", key)
	enforces("retired")
	must.Contain(t, serverDoctor(t, m).Try().Stdout, "still trust a root that was removed")

	l.applyAndRestart(t)
	enforces("finished")
	must.Contain(t, l.apply().Run(t), "nothing to change")
}

func TestPromoteNamesTheRelayOfAnotherServer(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	address := freeAddress(t)
	flags := []string{"--datastore", lab.StartEtcd(t), "--token-file", tempFile(t, rand.Text())}
	asked, other := lab.StartMuster(t, flags...), lab.StartMuster(t, append(flags, "--relay", address)...)

	takeRootStepOn(t, asked, "stage")
	fails(t, rootStepOn(asked, "promote"), 3, address+" (of server "+other.Status(t).ID+")")

	startRelay(t, nil, address, asked)
	takeRootStepOn(t, asked, "promote")
	must.Contain(t, takeRootStepOn(t, asked, "retire"), "replace the retired pin", address)
}

func TestAgentBehindARelayFollowsTheRootAndPunchesAgain(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, sitesNeed...)
	t.Parallel()
	s := startSites(t, bothDrop)
	agent := s.agent(t).Start(t)
	s.awaitDirect(t)

	for _, step := range []string{"stage", "abort", "stage", "promote", "retire", "stage", "promote", "retire"} {
		takeRootStepOn(t, s.server, step)
		s.awaitEcho(t)
	}
	s.relay.AwaitLog(t, "a pin in --allow-server is retired")

	// The relay still lists only the first pin.
	agent.Stop(t, syscall.SIGTERM)
	s.server.AwaitMember(t, "a", "without a link", func(a api.Member) bool { return !linked(a) })
	s.relay.Stop(t, syscall.SIGKILL)
	s.startRelay(t, sitesRelayPort).AwaitLog(t, "a server registered")
	s.agent(t).Start(t)
	s.awaitDirect(t)
	s.awaitEcho(t)
}
