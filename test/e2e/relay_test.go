package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func freeAddress(t *testing.T) string { return "127.0.0.1:" + lab.FreePort(t) }

// onlyThrough returns the flags of a server that agents can reach only through a relay.
func onlyThrough(t *testing.T, relay string) []string {
	return []string{"--relay", relay, "--advertise", freeAddress(t)}
}

// startRelay starts a relay for a server, on a node or, if that is nil, on the control plane's machine.
func startRelay(t *testing.T, on *lab.Node, address string, m *lab.Muster) *lab.Process {
	command := lab.Cmd("muster", "relay", "--listen", address, "--allow-server", m.Status(t).Pin.String())
	command.Node = on
	relay := command.Start(t)
	relay.AwaitLog(t, "a server registered")
	return relay
}

// awaitRelayChooses waits until a relay gives new clients to one particular server.
func awaitRelayChooses(t *testing.T, relay string, want api.Status) {
	t.Helper()
	config := must.Get(transport.ClientConfig(want.Pin, must.Get(pki.NewKey())))
	lab.Await(t, "the relay to choose server "+want.ID, func() error {
		conn, err := transport.DialTLS(t.Context(), relay, config)
		if err != nil {
			return err
		}
		defer conn.Close()
		if got := transport.ServerID(conn.ConnectionState().PeerCertificates[0]); got != want.ID {
			return fmt.Errorf("it chose server %s", got)
		}
		return nil
	})
}

func TestAgentReachesEachServerThroughOneRelay(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	relay := freeAddress(t)
	servers := lab.StartMusters(t, 2, lab.StartEtcd(t), onlyThrough(t, relay)...)
	startRelay(t, nil, relay, servers[0])
	servers[0].Apply(t, "g", lab.Token)
	lab.Agent(t.TempDir(), "--name", "a", "--ticket-file", servers[0].TicketFile(t, "g")).Start(t)

	// The relay sees both sides at a loopback address, which neither side may dial.
	for _, m := range servers {
		m.AwaitMember(t, "a", "relayed", func(a api.Member) bool {
			return linked(a) && a.Link.Relayed && a.Link.RelayReason == api.RelayForbiddenAddress
		})
	}
}

func TestRelaySkipsAServerThatHasLostItsStoreOrHangs(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	e, relay := lab.StartEtcdCluster(t, 3, "http"), freeAddress(t)
	flags := append(onlyThrough(t, relay), "--token-file", tempFile(t, rand.Text()))
	healthy := lab.StartMuster(t, append([]string{"--datastore", e.Members[1].URL}, flags...)...)
	healthy.Apply(t, "g", lab.Token)
	startRelay(t, nil, relay, healthy)

	// This server registers last, so the relay prefers it.
	sick := lab.StartMuster(t, append([]string{"--datastore", e.Members[0].URL}, flags...)...)
	healthyStatus, sickStatus := healthy.Status(t), sick.Status(t)
	awaitRelayChooses(t, relay, sickStatus)
	first, _ := joinCommand(t, healthy, "g", "first")
	second, _ := joinCommand(t, healthy, "g", "second")

	e.Members[0].Stop(t, syscall.SIGKILL)
	awaitRelayChooses(t, relay, healthyStatus)
	first.Run(t)

	e.Members[0].Start(t)
	awaitRelayChooses(t, relay, sickStatus)

	sick.Signal(t, syscall.SIGSTOP)
	second.Run(t)
}

func TestAgentHearsWhyItCannotJoinIfEveryServerBehindARelayHasLostItsStore(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	e, relay := lab.StartEtcdCluster(t, 1, "http"), freeAddress(t)
	m := lab.StartMusters(t, 1, e.URLs(), onlyThrough(t, relay)...)[0]
	startRelay(t, nil, relay, m)
	m.Apply(t, "g", lab.Token)
	command, _ := joinCommand(t, m, "g", "a")

	e.Members[0].Stop(t, syscall.SIGKILL)
	m.AwaitLog(t, "send new clients to other servers")
	command.Start(t).AwaitLog(t, "cannot use its store")
}

func TestAgentLearnsOfANewRelayAtItsNextSync(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	for _, store := range []string{"embedded", "etcd"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			oldRelay, newRelay, dir := freeAddress(t), freeAddress(t), t.TempDir()
			flags := onlyThrough(t, oldRelay)
			if store == "etcd" {
				flags = append(flags, "--datastore", lab.StartEtcd(t), "--token-file", tempFile(t, rand.Text()))
			}
			m := lab.StartMuster(t, flags...)
			old := startRelay(t, nil, oldRelay, m)
			m.Apply(t, "g", lab.Token)
			agent := lab.Agent(dir, "--name", "a", "--ticket-file", m.TicketFile(t, "g")).Start(t)
			m.AwaitMember(t, "a", "linked", linked)

			m.Flags = append(m.Flags, "--relay", newRelay)
			m.Restart(t)
			startRelay(t, nil, newRelay, m)
			agent.Await(t, "the agent to save the new relay", func() error {
				if !slices.Contains(must.Get(state.Dir(dir).Load()).Relays, newRelay) {
					return errors.New("its state does not have the address")
				}
				return nil
			})

			// First the running agent must find the new relay, and then a restarted agent.
			old.Stop(t, syscall.SIGKILL)
			m.Apply(t, "g", lab.Token, "ttl: 1h")
			awaitShortCertificate(t, dir)
			agent.Stop(t, syscall.SIGTERM)
			lab.Agent(dir, "--once").Run(t)
		})
	}
}
