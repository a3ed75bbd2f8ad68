package e2e

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// withCredentials returns a command that uses the given credentials file.
func withCredentials(file string, args ...string) lab.Command {
	return lab.Cmd("muster", "--admin", file).With(args...)
}

func addAdministrator(t *testing.T, m *lab.Muster, name, role string) (file string) {
	file = filepath.Join(t.TempDir(), name+".yaml")
	m.Admin("admin", "add", name, "--role", role, "--out", file).Run(t)
	return file
}

func ownCredentials(m *lab.Muster) client.Credentials {
	return must.Get(client.ReadCredentials(filepath.Join(m.DataDir, "admin.yaml")))
}

func TestCredentialsOutliveEveryServerThatTheyNamed(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	current := lab.StartMusters(t, 1, lab.StartEtcd(t))[0]
	target, link := addAdministrator(t, current, "alice", "admin"), filepath.Join(t.TempDir(), "link")
	must.Do(os.Symlink(target, link))
	must.Do(os.Chmod(target, 0o640)) //nolint:gosec // The mode must survive an update.
	const nobody = 65534
	isRoot := os.Chown(target, nobody, nobody) == nil

	for _, firstCommand := range []string{"status", "doctor"} {
		old, oldID := current, current.Status(t).ID
		current = another(t, old)
		withCredentials(link, "get", "servers").Await(t, current.Address)
		withCredentials(link, "get", "members").Run(t)
		readOnly := tempFile(t, lab.ReadFile(t, target))
		must.Do(os.Chmod(readOnly, 0o400))

		old.Stop(t, syscall.SIGTERM)
		fails(t, withCredentials(link, "status"), 1, "cannot reach")
		current.Admin("delete", "server", oldID).Run(t)

		must.Contain(t, withCredentials(link, firstCommand).Run(t), current.Address)
		must.Equal(t, "the file names the old server", strings.Contains(lab.ReadFile(t, target), old.Address), false)
		fails(t, withCredentials(readOnly, firstCommand), 0, "hint:", "cannot be updated")
		must.Contain(t, lab.ReadFile(t, readOnly), old.Address)
	}

	must.Equal(t, "the link", must.Get(os.Readlink(link)), target)
	before := must.Get(os.Stat(target))
	must.Equal(t, "the mode", before.Mode(), 0o640)
	must.Equal(t, "the owner was kept", before.Sys().(*syscall.Stat_t).Uid == nobody, isRoot)
	withCredentials(link, "status").Run(t)
	must.Equal(t, "a current file is left alone", os.SameFile(before, must.Get(os.Stat(target))), true)
}

func TestCommandLeavesAServersOwnCredentialsToThatServer(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	stopped := lab.StartMusters(t, 1, lab.StartEtcd(t))[0]
	second, file := another(t, stopped), filepath.Join(stopped.DataDir, "admin.yaml")
	lab.Cmd("cat", file).Await(t, second.Address)
	stopped.Stop(t, syscall.SIGTERM)

	before, third := lab.ReadFile(t, file), another(t, stopped)
	stopped.Admin("get", "servers").Await(t, third.Address)
	stopped.Admin("get", "servers").Run(t)
	must.Equal(t, "the file", lab.ReadFile(t, file) == before, true)
}

func TestAdministratorsFollowARotationOfTheRoot(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	servers := lab.StartMusters(t, 3, lab.StartEtcd(t))
	m, running, stopped := servers[0], servers[1], servers[2]
	stopped.Stop(t, syscall.SIGTERM)
	old, stoppedKey := ownCredentials(m), ownCredentials(stopped).Key
	alice, bob := addAdministrator(t, m, "alice", "admin"), addAdministrator(t, m, "bob", "viewer")
	addAdministrator(t, m, "carol", "viewer")
	copied := tempFile(t, lab.ReadFile(t, filepath.Join(m.DataDir, "admin.yaml")))
	withCredentials(copied, "status").Run(t)
	rotate := func(step string) lab.Command { return withCredentials(alice, "ca", "rotate", step, "root") }

	rotate("stage").Run(t)
	rotate("abort").Run(t)
	must.Equal(t, "pins after an abort", len(must.Get(client.ReadCredentials(alice)).OtherPins), 0)
	must.Equal(t, "pins of the server after an abort", len(ownCredentials(m).OtherPins), 0)

	rotate("stage").Run(t)
	addAdministrator(t, m, "dave", "viewer")
	refusal := rotate("promote").Try().Stderr
	must.Contain(t, refusal, "have not saved the new pin", "bob", "carol", "muster admin remove")
	for _, ready := range []string{"alice", "dave"} {
		must.Equal(t, "it names "+ready, strings.Contains(refusal, ready), false)
	}

	withCredentials(bob, "get", "members").Run(t)
	m.Admin("admin", "remove", "carol").Run(t)
	rotate("promote").With("--dry-run").Await(t, "signs")
	fails(t, rotate("promote"), 0, "a copy of the admin.yaml", old.Server)
	withCredentials(copied, "backup", "--out", filepath.Join(t.TempDir(), "backup")).Run(t)
	rotate("retire").Run(t)

	pin := m.Status(t).Pin
	must.Equal(t, "the pin has changed", pin != old.Pin, true)
	must.Equal(t, "the server's key", ownCredentials(m).Key == old.Key, true)
	running.Admin("status").Await(t, pin.String())
	stopped.Restart(t)
	must.Equal(t, "the key of the server that was stopped", ownCredentials(stopped).Key == stoppedKey, true)
	for _, file := range []string{alice, bob, copied, filepath.Join(stopped.DataDir, "admin.yaml")} {
		withCredentials(file, "status").Run(t)
		want := api.Pins{Signing: pin, Served: []api.Pin{pin}, Former: []api.Pin{old.Pin}}
		must.Equal(t, "pins of "+file, must.Get(client.ReadCredentials(file)).Pins().Equal(want), true)
	}
}

func TestAdministratorCannotRetireTheOnlyRootThatTheirFileTrusts(t *testing.T) {
	t.Parallel()
	m := lab.StartMuster(t)
	file := addAdministrator(t, m, "alice", "admin")
	must.Do(os.Chmod(file, 0o400))
	force := func(step string) lab.Command { return withCredentials(file, "ca", "rotate", step, "root", "--force") }

	force("stage").Run(t)
	fails(t, withCredentials(file, "ca", "rotate", "promote", "root"), 3, "alice", "cannot be updated")
	force("promote").Run(t)
	fails(t, force("retire"), 3, "would lock you out")

	must.Do(os.Chmod(file, 0o600))
	fails(t, force("retire"), 3, "would lock you out", "updated "+file)
	force("retire").Run(t)
	withCredentials(file, "status").Run(t)
}

// deletingServer deletes a server that a restore has brought back.
func deletingServer(tr *trial) (act, check func()) {
	tr.joined()
	lost := ownCredentials(tr.server).Server
	tr.do(tr.server.Admin("backup", "--out", tr.path("backup")))
	must.Do(os.Rename(tr.path(serverDir), tr.path("lost")))
	tr.restoreCommand().With("--data-dir", tr.path(serverDir)).Run(tr)
	tr.server.DataDir = tr.path(serverDir)
	tr.startServer()
	tr.admin = must.Get(client.New(ownCredentials(tr.server)))
	tr.Cleanup(tr.admin.Close)

	return func() { tr.runWithRetry(tr.server.Admin("delete", "server", lost), 0, "there is no server") }, func() {
		must.Equal(tr, "servers", len(must.Get(tr.admin.Servers.List(tr.Context()))), 1)
		must.Equal(tr, "administrators", len(must.Get(tr.admin.Administrators(tr.Context()))), 1)
	}
}

// updatingCredentials lets an administrator learn a staged pin. A failed write fails no command, so a second command
// finishes what the first command could not.
func updatingCredentials(tr *trial) (act, check func()) {
	tr.joined()
	file := tr.path("alice.yaml")
	tr.do(tr.server.Admin("admin", "add", "alice", "--role", "viewer", "--out", file))
	tr.do(tr.server.Admin("ca", "rotate", "stage", "root"))
	tr.do(tr.agent())

	return func() {
			tr.do(withCredentials(file, "status"))
			tr.do(withCredentials(file, "status"))
		}, func() {
			must.Equal(tr, "other pins", len(must.Get(client.ReadCredentials(file)).OtherPins), 1)
			tr.server.Admin("ca", "rotate", "promote", "root", "--dry-run").Run(tr)
		}
}

func TestKillsAtRandomInstantsLeaveCredentialsWhole(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	random := rand.New(rand.NewPCG(*killsSeed, 0)) //nolint:gosec // A run must be repeatable from its seed.
	m := lab.StartMuster(t)
	file := addAdministrator(t, m, "alice", "viewer")
	status := withCredentials(file, "status")
	began := time.Now()
	status.Run(t)
	pace := time.Since(began)

	for range *killsWanted / 4 {
		m.Admin("ca", "rotate", "stage", "root").Run(t)
		commands := []*lab.Process{status.Start(t), status.Start(t)}
		for _, command := range commands {
			time.Sleep(time.Duration(random.Float64() * float64(pace)))
			command.Kill()
			command.Wait(t)
		}

		// The server must never count on a pin that the file lacks.
		isSaved := len(must.Get(client.ReadCredentials(file)).OtherPins) > 0
		promote := m.Admin("ca", "rotate", "promote", "root", "--dry-run")
		must.Equal(t, "promote is allowed too early", !isSaved && promote.Try().Status == 0, false)
		status.Run(t)
		promote.Run(t)

		m.Admin("ca", "rotate", "abort", "root").Run(t)
		status.Run(t)
		must.Equal(t, "files", len(must.Get(os.ReadDir(filepath.Dir(file)))), 1)
	}
}
