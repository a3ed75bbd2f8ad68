package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func startBoxWithService(t *testing.T, spec ...string) (*measuredBox, withService) {
	lab.FullOnly(t)
	lab.Need(t, lab.TPMs...)
	t.Parallel()
	m := lab.StartMuster(t, "--service", "db="+echo(t))
	b := newMeasuredBox(t, m, append(spec, "services: [db]")...)
	return b, withService{m, t, "127.0.0.1:" + lab.FreePort(t)}
}

func TestRunningAgentFollowsAKernelRollout(t *testing.T) {
	b, s := startBoxWithService(t, "approval: manual")
	newKernel := b.boot("new")
	oldKernel := b.boot("good")
	exposed := "127.0.0.1:" + lab.FreePort(t)
	flags := []string{"--forward", "db=" + s.address, "--expose", "app=" + echo(t)}
	agent := b.joining(flags...).Start(t)
	s.AwaitMember(t, "box", "linked", linked)
	s.Admin("approve", "box").Run(t)
	agent.AwaitLog(t, "msg=ready")
	s.awaitReach()
	s.Admin("forward", "box/app", "--listen", exposed).Start(t).AwaitLog(t, "Forwarding")

	// Neither a wider rule, nor a PCR that changes later, nor a new member key cuts a stream.
	finishOutbound, finishInbound := openEcho(t, s.address), openEcho(t, exposed)
	b.chip.Extend(t, 11, "ready")
	b.accept(oldKernel, newKernel)
	s.Admin("rotate", "member", "box", "--wait").Run(t)
	finishOutbound()
	finishInbound()

	awaitClosed := s.open()
	b.accept(newKernel)
	awaitClosed()
	s.AwaitMember(t, "box", "without a link", func(m api.Member) bool { return m.Link == nil })
	agent.AwaitLog(t, "does not accept what this machine booted")
	must.Equal(t, "health", b.health(), "unhealthy:boot")
	must.Equal(t, "a stream from the server", exchange(exposed, "x"), "")

	// An agent that starts without its credentials keeps trying, and recovers when the rule changes.
	agent.Stop(t, syscall.SIGTERM)
	must.Do(os.Remove(filepath.Join(b.dir, "pki", "kubelet.pem")))
	agent = b.agent(flags...).Start(t)
	agent.AwaitLog(t, "does not accept what this machine booted")
	b.accept(oldKernel, newKernel)
	agent.AwaitLog(t, "msg=ready")
	s.awaitReach()

	// The link of an earlier boot ends as soon as the machine has proved a later one.
	awaitClosed = s.open()
	b.boot("new")
	b.accept(newKernel, oldKernel)
	awaitClosed()
	s.awaitReach()
	must.Equal(t, "refusals in the audit log", b.auditCount("refuse-boot"), 1)
	must.Equal(t, "recoveries in the audit log", b.auditCount("accept-boot"), 1)
}

func TestRunningAgentProvesItsBootWhenItsGrantGetsQuote(t *testing.T) {
	b, s := startBoxWithService(t, "approval: auto", "reattest: true")
	b.apply(false, "true")
	b.joining("--forward", "db="+s.address).Start(t).AwaitLog(t, "msg=ready")
	s.awaitReach()

	awaitClosed := s.open()
	b.accept(b.chip.PCR(t, 9))
	awaitClosed()
	s.awaitReach()
	must.Equal(t, "problems", len(s.Members(t)[0].Problems), 0)
}

func TestLockedMemberKeepsItsServicesAfterARestartUnderQuote(t *testing.T) {
	b, s := startBoxWithService(t, "approval: auto")
	b.joining("--once").Run(t)
	image := copyOf(t, b.dir)
	b.agent("--once").Run(t)
	b.agent("--once").Run(t)

	b.dir = image
	b.boot("good")
	agent := b.agent("--forward", "db="+s.address).Start(t)
	agent.AwaitLog(t, "is locked")
	agent.Stop(t, syscall.SIGTERM)

	b.boot("good")
	b.agent("--forward", "db="+s.address).Start(t).AwaitLog(t, "is locked")
	s.awaitReach()
	s.Admin("approve", "box").Run(t)
	s.AwaitMember(t, "box", "renewed", func(m api.Member) bool { return len(m.Certificates) > 0 })
}

func TestRestoredServerNeedsAProofOfThePresentBoot(t *testing.T) {
	b, s := startBoxWithService(t, "approval: auto")
	b.joining("--once").Run(t)
	backup, token := filepath.Join(t.TempDir(), "backup"), filepath.Join(s.DataDir, "token")
	s.Admin("backup", "--out", backup).Run(t)
	s.Admin("rotate", "member", "box").Run(t)
	b.agent("--once").Run(t)

	// The backup knows neither the machine's member key nor its boot.
	s.Stop(t, syscall.SIGTERM)
	s.DataDir, s.Flags = t.TempDir(), append(s.Flags, "--token-file", token)
	lab.Cmd("muster", "restore", "--from", backup, "--data-dir", s.DataDir, "--token-file", token).Run(t)
	s.Restart(t)
	b.boot("other")
	fails(t, b.agent("--once"), 3, "does not accept what this machine booted")

	b.boot("good")
	b.agent("--once").Run(t)
	must.Equal(t, "key", s.Members(t)[0].Key, savedKey(b.dir))
	must.Equal(t, "state", s.Members(t)[0].State, api.StateActive)
}

// provingBoot is a step of [TestEveryWriteCanFail]: a refused boot, and then an accepted one.
func provingBoot(tr *trial) (act, check func()) {
	// Every trial must use its ticket once, and end with one member.
	tr.joined()
	tr.do(tr.server.Admin("forget", trialMember))
	must.Do(os.RemoveAll(tr.path(nodeDir)))

	chip := lab.StartBlankTPM(tr)
	hash := lab.Cmd("muster", "tpm", "identify", "--tpm", chip.Socket).Run(tr)
	grant := rostertest.Document("quoted", "approval: auto",
		fmt.Sprintf("evidence: {tpm: {ekHashes: [%q], quote: true}}", hash),
		fmt.Sprintf("when: claims.pcrs['9'] == '%s'", chip.PCR(tr, 9)))
	must.Get(tr.admin.Apply(tr.Context(), api.ApplyRequest{Grants: []api.Grant{grant}}))
	tr.ticket = tr.server.TicketFile(tr, "quoted")
	tr.do(tr.agent().With("--tpm", chip.Socket))

	return func() {
		chip.Extend(tr, 9, "other")
		tr.runWithRetry(tr.agent(), 3, "")
		chip.Reboot(tr)
		tr.do(tr.agent())
	}, func() { must.Equal(tr, "problems", len(tr.member().Problems), 0) }
}
