package e2e

import (
	"crypto/rand"
	"fmt"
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

func rootCommand(m *lab.Muster, step api.RotateStep) lab.Command {
	return m.Admin("ca", "rotate", string(step), api.KeysetRoot)
}

func pinsIn(stateDir string) api.Pins { return must.Get(state.Dir(stateDir).Load()).TrustedPins() }

// renewingFleet is a few running agents whose certificates last only seconds, so that they renew all the time.
type renewingFleet struct {
	*testing.T
	servers []*lab.Muster
	// agents has each agent by its state directory, which is named like the member.
	agents map[string]*lab.Process
}

// awaitSettled waits until every agent has the pins that a server reports, has renewed under those pins, and has a link
// to every server.
func (f renewingFleet) awaitSettled(source *lab.Muster) {
	f.Helper()
	want := source.Status(f).Pins
	for dir := range f.agents {
		lab.Await(f, "the pins in "+dir, func() error {
			if got := pinsIn(dir); !got.Equal(want) {
				return fmt.Errorf("they are %v, and not %v", got, want)
			}
			return nil
		})
	}

	before := map[string]string{}
	for dir := range f.agents {
		before[dir] = kubeletFingerprint(dir)
	}
	for dir := range f.agents {
		lab.Await(f, "a renewal in "+dir, func() error {
			if kubeletFingerprint(dir) == before[dir] {
				return fmt.Errorf("the certificate is still %s", before[dir])
			}
			return nil
		})
		for _, m := range f.servers {
			m.AwaitMember(f, filepath.Base(dir), "linked", linked)
		}
	}
}

func TestThreeServersRotateTheRootTwiceWithNoFailedRenewal(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	servers := lab.StartMusters(t, 3, lab.StartEtcd(t))
	a, b, c := servers[0], servers[1], servers[2]
	a.Apply(t, "brief", lab.Token, "ttl: 8s")
	a.Apply(t, "g", lab.Token)
	firstPin, firstTicket := a.Status(t).Pin, a.TicketFile(t, "g", "--uses", "9")
	once := func(dir, ticket string) lab.Command {
		return lab.Agent(dir, "--once", "--name", filepath.Base(dir), "--ticket-file", ticket)
	}

	f := renewingFleet{T: t, servers: servers, agents: map[string]*lab.Process{}}
	for i, m := range servers {
		dir := filepath.Join(t.TempDir(), fmt.Sprint("linked-", i))
		f.agents[dir] = lab.Agent(dir, "--name", filepath.Base(dir), "--ticket-file", m.TicketFile(t, "brief"),
			"--server", m.Address).Start(t)
		f.agents[dir].AwaitLog(t, "msg=ready")
	}
	off := filepath.Join(t.TempDir(), "off")
	once(off, firstTicket).Run(t)

	rootCommand(a, api.RotateStage).Run(t)
	f.awaitSettled(a)
	rootCommand(b, api.RotateAbort).Run(t)
	f.awaitSettled(b)

	// One machine is off during stage and promote, and comes back before retire.
	rootCommand(a, api.RotateStage).Run(t)
	f.awaitSettled(a)
	fails(t, rootCommand(b, api.RotatePromote), 3, "have not confirmed the new pin: off;")
	rootCommand(b, api.RotatePromote).With("--ignore-offline", "1s").Run(t)
	f.awaitSettled(b)
	fails(t, rootCommand(c, api.RotateRetire), 3, "have not confirmed the new pin: off;")
	late := filepath.Join(t.TempDir(), "late")
	once(late, firstTicket).Run(t)
	once(off, firstTicket).Run(t)
	fails(t, rootCommand(c, api.RotateRetire), 0, "these unspent tickets have the old pin")
	f.awaitSettled(c)
	once(off, firstTicket).Run(t)
	must.Equal(t, "the first pin is trusted", pinsIn(off).Trusts(firstPin), false)

	// The same machine misses all of the second rotation.
	rootCommand(c, api.RotateStage).Run(t)
	f.awaitSettled(c)
	once(late, firstTicket).Run(t)
	rootCommand(a, api.RotatePromote).With("--force").Run(t)
	rootCommand(b, api.RotateRetire).With("--force").Run(t)
	f.awaitSettled(b)
	once(late, firstTicket).Run(t)
	fails(t, once(off, firstTicket).With("--timeout", "3s"), 4, "give the agent a new ticket")
	before := must.Get(state.Dir(off).Load())
	once(off, c.TicketFile(t, "g")).Run(t)
	after := must.Get(state.Dir(off).Load())
	must.Equal(t, "the member and its key", after.Member.ID+string(after.KeyID), before.Member.ID+string(before.KeyID))

	for dir, agent := range f.agents {
		must.Equal(t, "the exit status in "+dir, agent.Stop(t, syscall.SIGTERM), 0)
		if strings.Contains(agent.Log(), "msg=waiting") {
			t.Errorf("a sync in %s has failed:\n%s", dir, agent.Log())
		}
	}
	a.Admin("audit", "verify").Run(t)
}

func TestSpokeKeepsItsSecretsAndItsObjectsOnTheHubWhenTheRootIsRotated(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	// One cluster plays both parts.
	cluster := lab.SharedCluster(t)
	m := lab.StartMuster(t, append(cluster.CAFlags(), "--kubeconfig", cluster.Kubeconfig)...)
	p := pair{T: t, hub: cluster, spoke: cluster, muster: m}
	m.Apply(t, "g", lab.Token, "role: cluster", "approval: auto")
	once := func(ticket string) lab.Command {
		return p.agent("agent", "--once", "--name", "paris", "--ticket-file", ticket)
	}
	marks := func() string {
		label := cluster.Kubectl("get", "membercluster", "paris", "-o", "jsonpath={.metadata.labels}").Run(t)
		return fmt.Sprint(label, p.published("agent", "agent-name"),
			p.secret("agent", "muster-agent").Annotations, p.secret("agent", api.HubSecret).Annotations)
	}
	firstTicket := m.TicketFile(t, "g")
	once(firstTicket).Run(t)
	want := marks()
	must.Contain(t, want, m.Status(t).Pin.String())

	for _, step := range []api.RotateStep{api.RotateStage, api.RotatePromote, api.RotateRetire} {
		rootCommand(m, step).Run(t)
		once(firstTicket).Run(t)
	}
	must.Equal(t, "after a rotation", marks(), want)

	for _, step := range []api.RotateStep{api.RotateStage, api.RotatePromote, api.RotateRetire} {
		rootCommand(m, step).With("--force").Run(t)
	}
	m.Restart(t)
	cluster.Kubectl("delete", "membercluster", "paris").Run(t)
	once(m.TicketFile(t, "g")).Run(t)
	p.awaitConditions("paris", "Active")
	must.Equal(t, "after a rotation that the spoke has missed", marks(), want)

	// Without its state, the agent has only the first pin on its credentials, and the third pin in its ticket.
	cluster.Kubectl("-n", "agent", "delete", "secret", "muster-agent").Run(t)
	once(tempFile(t, m.Admin("invite", "paris", "--grant", "g", "--replace").Run(t))).Run(t)
	must.Contain(t, p.secret("agent", api.HubSecret).Annotations["muster/pin"], m.Status(t).Pins.First.String())
}

func TestPromoteNamesAnotherServerThatCannotUseTheNewRootsKey(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd", "vault")
	t.Parallel()
	v, root := lab.StartVault(t), newFileCA(t)
	v.EnableTransit(t)
	uri := v.ImportKey(t, "muster-root", "ecdsa-p256", root.Key)
	shared := []string{"--datastore", lab.StartEtcd(t), "--token-file", tempFile(t, rand.Text())}
	withVault := slices.Concat(shared, v.Flags(t, "-policy=keys"), []string{"--vault-keys-only"})
	asked, other := lab.StartMuster(t, withVault...), lab.StartMuster(t, shared...)

	rootCommand(asked, api.RotateStage).With("--cert", root.certFile, "--key", uri).Run(t)
	fails(t, rootCommand(asked, api.RotatePromote), 3, "have no certificate under the pin", other.Status(t).ID)

	other.Flags = withVault
	other.Restart(t)
	rootCommand(asked, api.RotatePromote).Await(t, "signs")
}

func TestPrefixInVaultSurvivesARotationOfTheRoot(t *testing.T) {
	lab.Need(t, "vault")
	t.Parallel()
	m := lab.StartMuster(t, lab.StartVault(t).Flags(t, "-policy=secrets")...)
	m.Apply(t, "g", lab.Token)
	putSecret(t, m, "--grant=g", "k")
	before := m.Status(t)

	for _, step := range []api.RotateStep{api.RotateStage, api.RotatePromote, api.RotateRetire} {
		rootCommand(m, step).Run(t)
	}
	m.Restart(t)

	after := m.Status(t)
	must.Equal(t, "the pin has changed", after.Pin != before.Pin, true)
	must.Equal(t, "the prefix", after.VaultPrefix, before.VaultPrefix)
	must.Contain(t, m.Admin("secret", "list", "--grant=g", "-o", "json").Run(t), `"k"`)
}
