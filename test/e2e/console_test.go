package e2e

import (
	"regexp"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/browser"
	"github.com/muster-k8s/muster/test/must"
)

func TestConsoleApprovesDeniesAndRevokes(t *testing.T) {
	t.Parallel()
	b := browser.Start(t)
	m := lab.StartMuster(t)
	m.Apply(t, "workers", lab.Token, "approval: manual")
	fails(t, m.Admin("ui", "--listen", ":0"), 2, "not a loopback address")
	ui := m.Admin("ui").Start(t)
	ui.AwaitLog(t, "works once")
	address := regexp.MustCompile(`http://127\.0\.0\.1:\S+`).FindString(ui.Log())
	tab := b.Open(t, address)
	tab.AwaitText("#view", "no members yet")

	decide := func(name, verb, done string) *lab.Process {
		agent := lab.Agent(t.TempDir(), "--name", name, "--ticket-file", m.TicketFile(t, "workers")).Start(t)
		member := m.AwaitMember(t, name, "pending", func(m api.Member) bool { return m.State == api.StatePending })
		tab.AwaitText(".applicant", name, member.Fingerprint, member.Subject)
		tab.Click("[data-do=" + verb + "]")
		tab.Click("#proceed")
		tab.AwaitText("#done", name+" "+done)
		tab.AwaitCount(".applicant", 0)
		return agent
	}
	tab.Type("2")
	must.Equal(t, "the denied agent's exit status", decide("stranger", "deny", "denied").Wait(t), 3)
	decide("node-1", "approve", "approved")
	tab.Type("1")
	tab.AwaitText("#members tbody", "node-1", "active", "direct", "in 6d")

	m.Admin("ca", "rotate", "stage", "kubernetes").Run(t)
	tab.Type("3")
	tab.AwaitText(".rotation", "1 of 1", "rotate promote")
	m.Admin("ca", "rotate", "promote", "kubernetes").Await(t, "signs")
	tab.AwaitText(".rotation", "1 of 1", "rotate retire")

	tab.Type("1")
	tab.Click("#members [data-name=node-1]")
	tab.AwaitText("#history", "approve", "issue")
	tab.Click("[data-do=revoke]")
	tab.Click("#proceed")
	tab.AwaitText("#members tbody", "revoked")
	must.Equal(t, "state", m.Members(t)[0].State, api.StateRevoked)

	second := b.Open(t, address)
	second.AwaitText("#trouble", "works only once")
	second.AwaitCount("#members", 0)
	must.Equal(t, "exit status", ui.Stop(t, syscall.SIGINT), 0)
}
