package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

func connected(m api.Member) bool { return m.Connected }

// A running agent's next periodic sync is minutes away. So if the agent reacts to a step of this test
// within [lab.Timeout], the server must have told it over the link.
func TestStayingAgentFollowsTheServerOverItsLink(t *testing.T) {
	t.Parallel()
	m, dir := lab.StartMuster(t), t.TempDir()
	m.Apply(t, "g", lab.Token, "approval: manual")
	agent := lab.Agent(dir, "--name", "a", "--ticket-file", m.TicketFile(t, "g")).Start(t)
	agent.AwaitLog(t, m.AwaitMember(t, "a", "connected", connected).Fingerprint)
	m.Admin("approve", "a").Run(t)
	agent.AwaitLog(t, "msg=ready")

	m.Restart(t)
	m.AwaitMember(t, "a", "connected again", connected)
	m.Apply(t, "g", lab.Token, "certificates: [kubelet, kube-proxy]")
	agent.AwaitLog(t, "profile=kube-proxy")

	m.Admin("ca", "rotate", "stage", "kubernetes").Run(t)
	m.Admin("ca", "rotate", "promote", "kubernetes").Await(t, "signs")
	m.Admin("ca", "rotate", "retire", "kubernetes").Await(t, "leaves")

	m.Admin("revoke", "a").Run(t)
	must.Equal(t, "exit status", agent.Wait(t), 3)
	must.Contain(t, agent.Log(), "member a is revoked")
}

func TestAutoReplacementWaitsForTheConnectedMachineToGo(t *testing.T) {
	t.Parallel()
	m, id := lab.StartMuster(t), startIssuer(t)
	m.Apply(t, "g", lab.OIDC(id), "when: true", "memberName: claims.sub", "replace: auto")
	start := func() *lab.Process {
		ticket := m.TicketFile(t, "g")
		jwt := tempFile(t, id.JWT(issuer.Claims{"sub": "a"}))
		return lab.Agent(t.TempDir(), "--ticket-file", ticket, "--jwt-file", jwt).Start(t)
	}
	old := start()
	first := m.AwaitMember(t, "a", "connected", connected)
	replacement := start()
	replacement.AwaitLog(t, "would replace member a")

	// A restart of the server must not make the member count as absent.
	m.Restart(t)
	must.Equal(t, "key after a restart", m.AwaitMember(t, "a", "connected again", connected).Key, first.Key)

	old.Stop(t, syscall.SIGKILL)
	replacement.AwaitLog(t, "msg=ready")
}

func TestTwoRunningCopiesLockTheMemberAndEachOffersAKey(t *testing.T) {
	t.Parallel()
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	dir, copyDir := join(t, m, "g", "a"), t.TempDir()
	must.Do(os.CopyFS(copyDir, os.DirFS(dir)))
	original, copied := lab.Agent(dir).Start(t), lab.Agent(copyDir).Start(t)
	m.AwaitMember(t, "a", "locked", func(a api.Member) bool {
		return a.State == api.StateLocked && len(a.Candidates) == 2
	})

	fails(t, m.Admin("approve", "a"), 3, "--fingerprint")
	original.AwaitLog(t, "pending approval")
	status := lab.Cmd("sh", "-c", `muster agent status --state-dir "$0" | sed -n 's/^Fingerprint: *//p'`, dir).Run(t)
	m.Admin("approve", "a", "--fingerprint", status).Run(t)
	must.Equal(t, "the copy's exit status", copied.Wait(t), 3)
	m.AwaitMember(t, "a", "active", func(a api.Member) bool {
		return a.Fingerprint == status && len(a.Certificates) == 2
	})
}

func TestCopyThatSyncsOnceIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	m, dir := lab.StartMuster(t), t.TempDir()
	m.Apply(t, "g", lab.Token)
	lab.Agent(dir, "--name", "a", "--ticket-file", m.TicketFile(t, "g")).Start(t)
	m.AwaitMember(t, "a", "linked", linked)
	lab.Agent(copyOf(t, dir), "--once").Start(t)
	m.AwaitMember(t, "a", "locked", func(a api.Member) bool { return a.State == api.StateLocked })
}

// BenchmarkApproval times a waiting agent from `approve` until it has its files and ends.
func BenchmarkApproval(b *testing.B) {
	m := lab.StartMuster(b)
	m.Apply(b, "g", lab.Token, "approval: manual")
	admin, worst := must.Get(client.Open(filepath.Join(m.DataDir, "admin.yaml"))), time.Duration(0)
	for b.Loop() {
		b.StopTimer()
		command, _ := joinCommand(b, m, "g", "a")
		agent := command.Start(b)
		m.AwaitMember(b, "a", "connected", connected)
		b.StartTimer()

		start := time.Now()
		must.Get(admin.Approve(b.Context(), api.DecisionRequest{Name: "a"}))
		must.Equal(b, "exit status", agent.Wait(b), 0)
		worst = max(worst, time.Since(start))

		b.StopTimer()
		m.Admin("forget", "a").Run(b)
		b.StartTimer()
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}
