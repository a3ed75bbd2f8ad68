package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func serverNamed(t *testing.T, m *lab.Muster, id string) (server api.ServerStatus) {
	t.Helper()
	must.Do(json.Unmarshal([]byte(m.Admin("get", "server", id, "-o", "json").Run(t)), &server))
	return server
}

func TestDeletedServerLosesItsAddressAndItsKeyAndDoesNotStartAgain(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	servers := lab.StartMusters(t, 2, lab.StartEtcd(t))
	kept, retired := servers[0], servers[1]
	id := retired.Status(t).ID
	key := serverNamed(t, kept, id).AdminKey
	kept.Apply(t, "g", lab.Token)
	dir := t.TempDir()
	lab.Agent(dir, "--name", "a", "--ticket-file", kept.TicketFile(t, "g")).Start(t)
	retired.AwaitMember(t, "a", "linked", linked)

	fails(t, kept.Admin("delete", "server", id), 3, "still running", "stop it first")
	fails(t, retired.Admin("delete", "server", id), 3, "has answered this request")
	fails(t, kept.Admin("delete", "server", "unknown"), 1, "muster get servers")

	retired.Stop(t, syscall.SIGTERM)
	must.Equal(t, "state", serverNamed(t, kept, id).State, api.ServerStopped)
	must.Contain(t, kept.Admin("delete", "server", id).Run(t), "server/"+id+" deleted")

	ticket := must.Get(api.ParseTicket(kept.Admin("ticket", "g").Run(t)))
	must.Equal(t, "addresses in a new ticket", strings.Join(ticket.Addresses, " "), kept.Address)
	fails(t, retired.Admin("get", "members"), 3, "not an administrator's")
	fails(t, kept.Admin("get", "server", id), 1, "there is no server")
	must.Contain(t, kept.Admin("audit", "log", "--action", "remove-admin", "-o", "json").Run(t), "key "+string(key))
	must.Contain(t, kept.Admin("audit", "log", "--action", "delete-server").Run(t), "server/"+id)
	lab.Await(t, "the agent and admin.yaml to forget the server", func() error {
		isRetired := func(server api.Server) bool { return server.ID == id }
		inFile := strings.Contains(lab.ReadFile(t, filepath.Join(kept.DataDir, "admin.yaml")), retired.Address)
		if inFile || slices.ContainsFunc(must.Get(state.Dir(dir).Load()).Servers, isRetired) {
			return errors.New("one of them still names it")
		}
		return nil
	})

	fails(t, retired.Command(), 3, "this server was deleted", "server-id")
	must.Equal(t, "administrators", strings.Count(kept.Admin("admin", "list").Run(t), "\nadmin "), 1)

	// Even with its old admin.yaml, the machine comes back only with a new ID and a new key.
	must.Do(os.Remove(filepath.Join(retired.DataDir, "server-id")))
	retired.Restart(t)
	must.Equal(t, "the key is the old key", serverNamed(t, kept, retired.Status(t).ID).AdminKey == key, false)
}

func TestServerThatWasDeletedWhileSilentExitsWhenItReturns(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	servers := lab.StartMusters(t, 2, lab.StartEtcd(t))
	kept, paused := servers[0], servers[1]
	id := paused.Status(t).ID

	paused.Signal(t, syscall.SIGSTOP)
	kept.Admin("get", "server", id).Await(t, "silent")
	kept.Admin("delete", "server", id).Run(t)
	paused.Signal(t, syscall.SIGCONT)
	must.Equal(t, "exit status", paused.Wait(t), 3)
	must.Contain(t, paused.Log(), "this server was deleted")
	fails(t, kept.Admin("get", "server", id), 1, "there is no server")
}

func TestServerThatOnlyABackupKnowsCanBeDeleted(t *testing.T) {
	t.Parallel()
	token := tempFile(t, recordToken)
	lost, file := lab.StartMuster(t, "--token-file", token), filepath.Join(t.TempDir(), "backup")
	id := lost.Status(t).ID
	lost.Admin("backup", "--out", file).Run(t)
	lost.Stop(t, syscall.SIGKILL)

	m := lab.NewMuster(t, lost.Flags...)
	m.Address = lost.Address
	lab.Cmd("muster", "restore", "--from", file, "--data-dir", m.DataDir).With(m.Flags...).Run(t)
	m.Restart(t)
	must.Equal(t, "state", serverNamed(t, lost, id).State, api.ServerGone)

	m.Admin("delete", "server", id).Run(t)
	fails(t, lost.Admin("get", "members"), 3, "not an administrator's")
}
