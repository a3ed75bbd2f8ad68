package e2e

import (
	"slices"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// awaitRenewal waits until an agent has a kubelet certificate that differs from old and that the server has recorded.
func awaitRenewal(t *testing.T, m *lab.Muster, name, stateDir, old string) (fingerprint string) {
	t.Helper()
	m.AwaitMember(t, name, "renewed", func(member api.Member) bool {
		fingerprint = kubeletFingerprint(stateDir)
		isCurrent := func(c api.Certificate) bool { return c.Fingerprint == fingerprint }
		return fingerprint != old && member.State == api.StateActive &&
			slices.ContainsFunc(member.Certificates, isCurrent)
	})
	return fingerprint
}

func kubeletFingerprint(stateDir string) string {
	return pki.Fingerprint(certificate(stateDir, "kubelet"))
}

func TestServersEndWhenEtcdGoesBackToASnapshotAndNoMemberIsLocked(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	e := lab.StartEtcdCluster(t, 1, "http")
	servers := lab.StartMusters(t, 2, e.URLs())
	m := servers[0]
	m.Apply(t, "g", lab.Token)
	stays, off, lateDir := join(t, m, "g", "stays"), join(t, m, "g", "off"), t.TempDir()
	agent, ticket := lab.Agent(stays).Start(t), m.TicketFile(t, "g")
	restore, saved := e.Members[0].Snapshot(t), kubeletFingerprint(stays)

	// The restore loses all of these changes.
	m.Apply(t, "g", lab.Token, "ttl: 2d")
	lost := awaitRenewal(t, m, "stays", stays, saved)
	lab.Agent(off, "--once").Run(t)
	offLost := kubeletFingerprint(off)
	late := lab.Agent(lateDir, "--name", "late", "--ticket-file", ticket).Start(t)
	late.AwaitLog(t, "msg=ready")
	lateLost := kubeletFingerprint(lateDir)
	restore()

	// The server's watches are now ahead of the store, so the server would never act on this revocation.
	if m.Admin("revoke", "off").Try().Err == nil {
		t.Fatal("a server wrote to a store that had gone back")
	}
	for _, server := range servers {
		must.Equal(t, "exit status", server.Wait(t), 1)
		must.Contain(t, server.Log(), "restored or replaced", "start the server again")
	}
	for _, server := range servers {
		server.Restart(t)
	}
	awaitRenewal(t, m, "stays", stays, lost)
	awaitRenewal(t, m, "late", lateDir, lateLost)
	lab.Agent(off, "--once").Run(t)
	awaitRenewal(t, m, "off", off, offLost)
	m.Admin("audit", "verify").Run(t)

	servers[1].Admin("revoke", "stays").Run(t)
	must.Equal(t, "exit status of the revoked agent", agent.Wait(t), 3)
}
