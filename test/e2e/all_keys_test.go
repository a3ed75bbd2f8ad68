package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The data key changes in every stage of the root's rotation, so that each stage's keys are resealed.
func TestThreeServersRotateTheRootTheDataKeyAndMemberKeysWithNoFailedRenewal(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	servers := lab.StartMusters(t, 3, lab.StartEtcd(t))
	first := servers[0]
	first.Apply(t, "brief", lab.Token, "ttl: 8s", "secrets: {generate: [key]}")
	first.Apply(t, "g", lab.Token)
	before := first.Status(t)

	f := renewingFleet{T: t, servers: servers, agents: map[string]*lab.Process{}}
	secrets := map[string]string{}
	for i, m := range servers {
		dir := filepath.Join(t.TempDir(), fmt.Sprint("linked-", i))
		f.agents[dir] = lab.Agent(dir, "--name", filepath.Base(dir), "--ticket-file", m.TicketFile(t, "brief")).Start(t)
		f.agents[dir].AwaitLog(t, "msg=ready")
		secrets[filepath.Base(dir)] = lab.ReadFile(t, filepath.Join(dir, "secrets", "key"))
	}
	off := join(t, first, "g", "off")

	lab.WriteFile(t, first.Flags[slices.Index(first.Flags, "--token-file")+1], "the new token of this store")
	first.Admin("rotate", "data-key", "--new-token").Run(t)
	for i, step := range []api.RotateStep{api.RotateStage, api.RotatePromote, api.RotateRetire} {
		command := rootCommand(servers[i], step)
		switch step {
		case api.RotatePromote:
			command = command.With("--ignore-offline", "1s")
		case api.RotateRetire:
			lab.Agent(off, "--once").Run(t)
		}
		command.Run(t)
		servers[(i+1)%3].Admin("rotate", "data-key").Run(t)
		servers[(i+2)%3].Admin("rotate", "member", fmt.Sprint("linked-", i), "--wait").Run(t)
		f.awaitSettled(servers[i])
	}

	for dir, agent := range f.agents {
		must.Equal(t, "the exit status in "+dir, agent.Stop(t, syscall.SIGTERM), 0)
		if strings.Contains(agent.Log(), "msg=waiting") {
			t.Errorf("a sync in %s has failed:\n%s", dir, agent.Log())
		}
	}
	for _, m := range servers {
		must.Equal(t, "a server has refused a record", strings.Contains(m.Log(), "refused a record"), false)
		m.Restart(t)
		after := m.Status(t)
		must.Equal(t, "the pin has changed", after.Pin != before.Pin, true)
		must.Equal(t, "the data key has changed", after.Store.DataKey != before.Store.DataKey, true)
	}
	for name, secret := range secrets {
		must.Equal(t, "the secret of "+name, secretOf(t, first, name, "key"), secret)
	}
	lab.Agent(off, "--once").Run(t)
	first.Admin("audit", "verify").Run(t)
}
