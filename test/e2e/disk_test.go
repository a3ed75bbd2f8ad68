package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const noSpace, readOnly = "no space left on device", "read-only file system"

func TestAgentKeepsItsFilesOnAFullOrReadOnlyDiskAndRenewsOnceItIsMended(t *testing.T) {
	lab.Need(t, lab.Root)
	t.Parallel()
	for cause, breakDisk := range map[string]func(lab.Disk) (repair func()){
		noSpace:  func(d lab.Disk) func() { return d.Fill(t, 0) },
		readOnly: func(d lab.Disk) func() { return d.Protect(t) },
	} {
		m, disk := lab.StartMuster(t), lab.NewDisk(t)
		m.Apply(t, "g", lab.Token)
		dir := filepath.Join(disk.Dir, "state")
		first := lab.Agent(dir, "--once", "--name", "a", "--ticket-file", m.TicketFile(t, "g"))
		repair := breakDisk(disk)
		fails(t, first, 1, cause)
		must.Equal(t, "members whose key was not saved", len(m.Members(t)), 0)
		repair()
		first.Run(t)

		old := kubeletFingerprint(dir)
		repair = breakDisk(disk)
		m.Apply(t, "g", lab.Token, "ttl: 2d")
		agent := lab.Agent(dir).Start(t)
		agent.AwaitLog(t, "msg=waiting")
		must.Contain(t, agent.Log(), "msg=ready", cause)
		must.Equal(t, "the certificate", kubeletFingerprint(dir), old)
		repair()
		awaitRenewal(t, m, "a", dir, old)
	}
}

func TestRenewalOnADiskWithAnyAmountOfRoomLeavesWholeFiles(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.Root)
	t.Parallel()
	m, disk := lab.StartMuster(t), lab.NewDisk(t)
	m.Apply(t, "g", lab.Token)
	dir := filepath.Join(disk.Dir, "state")
	agent := lab.Agent(dir, "--once", "--name", "a", "--ticket-file", m.TicketFile(t, "g"))
	agent.Run(t)
	// The steps grow, because a secret is written only if plenty of room remains for renewals.
	for pages := 0; ; pages += 1 + pages/8 {
		// Each round has new certificates to write, and a secret that takes more room than the last.
		m.Apply(t, "g", lab.Token, fmt.Sprintf("ttl: %dh", 48+pages))
		key := fmt.Sprint("k", pages)
		value := fmt.Sprintf("%0*d", 3*os.Getpagesize(), pages)
		m.Admin("secret", "put", "--grant=g", key).Input(value).Run(t)
		old, repair := kubeletFingerprint(dir), disk.Fill(t, pages)
		onFullDisk := agent.Start(t)
		failed := awaitWaitOrEnd(t, onFullDisk) || strings.Contains(onFullDisk.Log(), "the secrets are delayed")
		if failed {
			must.Contain(t, onFullDisk.Log(), noSpace)
		}
		must.Get(state.Dir(dir).Load())
		certificate(dir, "kubelet-server")
		awaitRenewal(t, m, "a", dir, "")
		if held, err := os.ReadFile(filepath.Join(dir, "secrets", key)); err == nil && string(held) != value {
			t.Fatalf("with %d pages, the secret has %d bytes of %d", pages, len(held), len(value))
		}
		repair()
		agent.Run(t)
		awaitRenewal(t, m, "a", dir, old)
		awaitSecret(t, dir, key, value)
		if !failed {
			must.Equal(t, "the rounds with less room than the secret needs have failed", pages > 3, true)
			return
		}
		if pages > 100 {
			t.Fatal("no amount of room is enough")
		}
	}
}

// awaitWaitOrEnd waits until an agent has exited or has begun to retry, and then stops it.
// It reports whether the agent's first attempt failed.
func awaitWaitOrEnd(t *testing.T, agent *lab.Process) (failed bool) {
	t.Helper()
	lab.Await(t, "the agent's first try", func() error {
		if !agent.Ended() && !strings.Contains(agent.Log(), "retry=") {
			return errors.New("the attempt is still running")
		}
		return nil
	})
	return agent.Stop(t, syscall.SIGKILL) != 0
}

func TestServerOnAFullDiskIssuesNothingSaysWhyAndGoesOnOnceThereIsRoom(t *testing.T) {
	lab.Need(t, lab.Root)
	t.Parallel()
	disk, m := lab.NewDisk(t), lab.NewMuster(t)
	m.DataDir = filepath.Join(disk.Dir, "data")
	m.Restart(t)
	m.Apply(t, "g", lab.Token)
	ticket := m.TicketFile(t, "g", "--uses", "100")
	repair := disk.Fill(t, 0)

	// The store's file has some free pages of its own.
	var agent lab.Command
	dirs := map[string]string{}
	for failed := false; !failed; {
		name := fmt.Sprint("n", len(dirs))
		dirs[name] = t.TempDir()
		agent = lab.Agent(dirs[name], "--once", "--name", name, "--ticket-file", ticket)
		try := agent.Start(t)
		if failed = awaitWaitOrEnd(t, try); failed {
			must.Contain(t, try.Log(), "cannot use its store", "retry=")
		}
		if _, err := os.Stat(filepath.Join(dirs[name], "pki", "kubelet.pem")); err == nil {
			// No certificate may leave the server unless the server has recorded it.
			awaitRenewal(t, m, name, dirs[name], "")
		}
	}
	must.Contain(t, m.Log(), noSpace)
	m.Restart(t)
	m.Admin("backup", "--out", filepath.Join(t.TempDir(), "backup")).Run(t)

	repair()
	agent.Run(t)
	m.Stop(t, syscall.SIGKILL)
	m.Restart(t)
	must.Equal(t, "members", len(m.Members(t)), len(dirs))
	for name, dir := range dirs {
		awaitRenewal(t, m, name, dir, "")
	}
	m.Admin("audit", "verify").Run(t)
}

func TestReadOnlyDataDirectoryIsNamedAndStopsOnlyAServerWhoseStoreIsInIt(t *testing.T) {
	lab.Need(t, lab.Root, "etcd")
	t.Parallel()
	disk, embedded := lab.NewDisk(t), lab.NewMuster(t)
	shared := lab.NewMuster(t, "--datastore", lab.StartEtcd(t), "--token-file", tempFile(t, "the token of this store"))
	embedded.DataDir, shared.DataDir = filepath.Join(disk.Dir, "embedded"), filepath.Join(disk.Dir, "shared")
	for _, m := range []*lab.Muster{embedded, shared} {
		m.Restart(t)
		m.Apply(t, "g", lab.Token)
	}
	embedded.Stop(t, syscall.SIGTERM)
	repair := disk.Protect(t)
	fails(t, embedded.Command(), 1, readOnly, "muster.db")

	// When a second server starts, the first server tries to add that server's address to admin.yaml.
	second := another(t, shared)
	shared.AwaitLog(t, readOnly)
	join(t, shared, "g", "a")
	shared.Restart(t)
	join(t, shared, "g", "b")
	shared.Admin("backup", "--out", filepath.Join(t.TempDir(), "backup")).Run(t)

	repair()
	lab.Cmd("cat", filepath.Join(shared.DataDir, "admin.yaml")).Await(t, second.Address)
	embedded.Restart(t)
	join(t, embedded, "g", "a")
}
