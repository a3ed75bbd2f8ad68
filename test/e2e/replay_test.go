package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// restoreInto gives the server a new data directory, and returns the command that restores the backup there.
func restoreInto(t *testing.T, m *lab.Muster, backup, tokenFile string) lab.Command {
	m.DataDir = filepath.Join(t.TempDir(), "data")
	return lab.Cmd("muster", "restore", "--from", backup, "--data-dir", m.DataDir, "--token-file", tokenFile)
}

func exportAuditLog(t *testing.T, m *lab.Muster) string {
	return tempFile(t, m.Admin("audit", "log", "-o", "json").Run(t))
}

func TestReplayKeepsEveryRemovalThroughTwoRestores(t *testing.T) {
	t.Parallel()
	auditDir, backup := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	m := lab.StartMuster(t, "--audit-dir", auditDir)
	token := filepath.Join(m.DataDir, "token")
	m.Apply(t, "g", lab.Token)
	m.Apply(t, "deleted", lab.Token)
	kept, revoked, forgotten := join(t, m, "g", "kept"), join(t, m, "g", "revoked"), join(t, m, "g", "forgotten")
	spent, cancelled := m.TicketFile(t, "g"), m.TicketFile(t, "g")
	alice := tempFile(t, m.Admin("admin", "add", "alice", "--role", "admin").Run(t))
	bob := tempFile(t, m.Admin("admin", "add", "bob", "--role", "viewer").Run(t))
	leaked := tempFile(t, lab.ReadFile(t, filepath.Join(m.DataDir, "admin.yaml")))
	m.Admin("backup", "--out", backup).Run(t)

	must.Do(os.Remove(filepath.Join(m.DataDir, "admin.yaml")))
	m.Restart(t)
	later := t.TempDir()
	lab.Agent(later, "--once", "--name", "later", "--ticket-file", spent).Run(t)
	cancelledID := must.Get(api.ParseTicket(strings.TrimSpace(lab.ReadFile(t, cancelled)))).ID()
	m.Admin("delete", "ticket", cancelledID).Run(t)
	m.Admin("delete", "grant", "deleted").Run(t)
	m.Admin("admin", "remove", "alice").Run(t)
	m.Admin("forget", "forgotten").Run(t)
	m.Admin("ca", "rotate", "stage", "kubernetes").Run(t)
	m.Admin("revoke", "later", "revoked").Run(t)
	m.Stop(t, syscall.SIGKILL)

	check := func(source string) {
		result := restoreInto(t, m, backup, token).With("--replay", source).Try()
		must.Do(result.Err)
		must.Contain(t, strings.Join(strings.Fields(result.Stdout), " "), "member/revoked revoked", "bob viewer")
		must.Contain(t, result.Stderr, "cannot prove")
		if source == auditDir {
			must.Contain(t, result.Stderr, "keyset/kubernetes")
		}
		m.Restart(t)

		for _, dir := range []string{revoked, later} {
			fails(t, lab.Agent(dir, "--once"), 3, "revoked")
		}
		fails(t, lab.Agent(forgotten, "--once"), 3)
		for says, ticket := range map[string]string{"is spent": spent, "was cancelled": cancelled} {
			fails(t, lab.Agent(t.TempDir(), "--once", "--name", "new", "--ticket-file", ticket), 3, says)
		}
		for _, credentials := range []string{alice, leaked} {
			fails(t, m.Admin("status", "--admin", credentials), 3, "not an administrator's")
		}
		fails(t, m.Admin("get", "grant", "deleted"), 1)
		must.Equal(t, "members", len(m.Members(t)), 3)
		m.Admin("audit", "verify", "--admin", bob).Run(t)
		lab.Agent(kept, "--once").Run(t)
	}
	check(auditDir)

	// The restored server's own log is enough for another restore from the same backup.
	export := exportAuditLog(t, m)
	m.Stop(t, syscall.SIGKILL)
	check(export)

	// A later backup reflects the replay, so the revocation is not repeated after the name was freed.
	m.Admin("forget", "revoked").Run(t)
	m.Admin("backup", "--out", backup).Run(t)
	m.Stop(t, syscall.SIGKILL)
	must.Contain(t, restoreInto(t, m, backup, token).With("--replay", auditDir).Run(t), "Changes that were repeated: 0")
}

func TestRestoreRefusesABadAuditLogBeforeItWrites(t *testing.T) {
	t.Parallel()
	m, other, backup := lab.StartMuster(t), lab.StartMuster(t), filepath.Join(t.TempDir(), "backup")
	m.Apply(t, "g", lab.Token)
	m.Admin("admin", "add", "alice", "--role", "admin").Run(t)
	early := exportAuditLog(t, m)
	m.Admin("backup", "--out", backup).Run(t)
	join(t, m, "g", "a")
	m.Admin("revoke", "a").Run(t)
	whole := m.Admin("audit", "log", "-o", "json").Run(t)
	filtered := tempFile(t, m.Admin("audit", "log", "--action", "revoke", "-o", "json").Run(t))
	m.Stop(t, syscall.SIGKILL)

	token := filepath.Join(m.DataDir, "token")
	restore := restoreInto(t, m, backup, token)
	for says, source := range map[string]string{
		"has a gap":              filtered,
		"ends before the backup": early,
		"another muster":         exportAuditLog(t, other),
		"was changed":            tempFile(t, strings.Replace(whole, `"revoke"`, `"forget"`, 1)),
		"no such file":           filepath.Join(t.TempDir(), "missing"),
	} {
		fails(t, restore.With("--replay", source), 2, says, "nothing was written")
		if _, err := os.Stat(m.DataDir); err == nil {
			t.Fatalf("%s: the data directory was made", says)
		}
	}

	fails(t, restore.With("--replay", filtered, "--allow-gaps"), 0, "has a gap")
	m.Restart(t)
	must.Equal(t, "state", m.Members(t)[0].State, api.StateRevoked)

	var result struct{ Administrators []api.Administrator }
	must.Do(json.Unmarshal([]byte(restoreInto(t, m, backup, token).With("-o", "json").Run(t)), &result))
	must.Equal(t, "administrators without --replay", len(result.Administrators), 2)
}

func TestAnyServersAuditDirIsEnoughToRestoreThreeServers(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	url, auditDir, backup := lab.StartEtcd(t), t.TempDir(), filepath.Join(t.TempDir(), "backup")
	servers := lab.StartMusters(t, 3, url)
	first, second, third := servers[0], servers[1], servers[2]
	first.Flags = append(first.Flags, "--audit-dir", auditDir)
	first.Restart(t)
	first.Apply(t, "g", lab.Token)
	node := join(t, first, "g", "a")
	first.Admin("backup", "--out", backup).Run(t)

	// These entries are in other servers' chains, and are written while the first server is stopped.
	first.Stop(t, syscall.SIGKILL)
	second.Admin("revoke", "a").Run(t)
	third.Stop(t, syscall.SIGTERM)
	thirdID := strings.TrimSpace(lab.ReadFile(t, filepath.Join(third.DataDir, "server-id")))
	second.Admin("delete", "server", thirdID).Await(t, "deleted")
	first.Restart(t)
	first.Stop(t, syscall.SIGTERM)
	second.Stop(t, syscall.SIGTERM)

	lab.Cmd("etcdctl", "--endpoints", url, "del", "--prefix", "/").Run(t)
	restore := lab.Cmd("muster", "restore", "--from", backup, "--data-dir", second.DataDir, "--replay", auditDir)
	fails(t, restore.With(second.Flags...), 0, "belongs to another server")
	first.Restart(t)
	second.Restart(t)
	fails(t, lab.Agent(node, "--once"), 3, "revoked")
	fails(t, third.Command(), 3, "was deleted")
	must.Contain(t, serverDoctor(t, first).Try().Stdout, "has every entry")
}

func TestAPIServerRefusesTheCertificatesThatAReplayRevokes(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c, auditDir, backup := lab.SharedCluster(t), t.TempDir(), filepath.Join(t.TempDir(), "backup")
	m := c.StartEnforced(t, append(c.CAFlags(), "--audit-dir", auditDir)...)
	m.Apply(t, "g", lab.Token)
	first := join(t, m, "g", "reused")
	m.Admin("backup", "--out", backup).Run(t)

	later := join(t, m, "g", "later")
	m.Admin("revoke", "later", "reused").Run(t)
	m.Admin("forget", "reused").Run(t)
	second := join(t, m, "g", "reused")
	m.Stop(t, syscall.SIGTERM) // No administrator waits for a join to be copied.

	restore := restoreInto(t, m, backup, filepath.Join(m.DataDir, "token"))
	fails(t, restore.With("--replay", auditDir), 0, "are not active members now: reused")
	m.Flags = nil // The webhook and the cluster come from the backup.
	m.Restart(t)
	holderOf(c, later, "kubelet").awaitRefusal(t, "revoked")
	holderOf(c, first, "kubelet").awaitRefusal(t, "revoked")
	holderOf(c, second, "kubelet").works(t)

	m.Apply(t, "adopt", "evidence: {kubelet: {}}")
	c.Kubectl("create", "-f", "-").Input(nodeObject("reused", "198.18.0.9")).Run(t)
	adopt := m.TicketFile(t, "adopt")
	lab.Agent(second, "--once", "--ticket-file", adopt, "--kubelet-kubeconfig", kubeconfig(second)).Run(t)
	holderOf(c, second, "kubelet").works(t)
}
