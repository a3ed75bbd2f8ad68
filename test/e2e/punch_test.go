package e2e

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func behind(routers ...lab.Router) lab.Site { return lab.Site{Routers: routers} }

var (
	bothDrop        = lab.Layout{Server: behind(lab.Drops), Agent: behind(lab.Drops)}
	bothRandomPorts = lab.Layout{Server: behind(lab.RandomPorts), Agent: behind(lab.RandomPorts)}
)

type namedLayout struct {
	name string
	lab.Layout
}

// punchable lists the layouts of the table in docs/concepts/direct-links.md that must end with a direct link.
var punchable = []namedLayout{
	{"both NATs drop", bothDrop},
	{"both NATs reset", lab.Layout{Server: behind(lab.Resets), Agent: behind(lab.Resets)}},
	{"agent is reachable", lab.Layout{Server: behind(lab.RandomPorts)}},
	{"agent is behind two NATs", lab.Layout{Server: behind(lab.Drops), Agent: behind(lab.Drops, lab.Drops)}},
	{"IPv6 firewalls", lab.Layout{Server: behind(lab.Drops), Agent: behind(lab.Drops), IPv6: true}},
}

// withDelay gives a layout a one-way delay between its two sites.
func withDelay(layout lab.Layout, delay time.Duration) lab.Layout {
	layout.Server.Delay, layout.Agent.Delay = delay/2, delay/2
	return layout
}

func TestLinkBecomesDirect(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()
	resets := behind(lab.Resets)
	layouts := append([]namedLayout{
		{"long path", withDelay(lab.Layout{Server: resets, Agent: resets}, 40*time.Millisecond)},
		{"only the agent's NAT resets", lab.Layout{Server: behind(lab.Drops), Agent: resets}},
		// The server must find a TTL that is high enough for both of its NATs.
		{"server is behind two NATs that reset", lab.Layout{Server: behind(lab.Resets, lab.Resets), Agent: resets}},
		// The ICMP error for a SYN with a low TTL arrives only after the system call has returned, as it does on any
		// real network.
		{"server is far from its NAT", lab.Layout{
			Server: lab.Site{Routers: resets.Routers, LocalDelay: 5 * time.Millisecond}, Agent: resets,
		}},
	}, punchable...)

	// The other core tests use NATs that drop.
	core := []string{"both NATs reset", "agent is reachable", "IPv6 firewalls"}

	for _, layout := range layouts {
		t.Run(layout.name, func(t *testing.T) {
			if !slices.Contains(core, layout.name) {
				lab.FullOnly(t)
			}
			t.Parallel()
			s := startSites(t, layout.Layout)
			s.agent(t).Start(t)
			s.awaitDirect(t)

			s.relay.Stop(t, syscall.SIGKILL)
			s.awaitEcho(t)
		})
	}
}

// awaitShortCertificate waits until an agent has renewed its certificate with a lifetime of at most an hour.
func awaitShortCertificate(t *testing.T, stateDir string) {
	t.Helper()
	lab.Await(t, "a renewal", func() error {
		if time.Until(certificate(stateDir, "kubelet").NotAfter) > time.Hour {
			return errors.New("the agent still has its first certificate")
		}
		return nil
	})
}

func TestOpenStreamsMoveAndADirectLinkNeedsNoRelay(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()
	s := startSites(t, bothDrop)
	unblock := s.BlockDirectPath(t)
	agent := s.agent(t).Start(t)
	s.awaitRelayed(t, api.RelayBlocked)
	stream := s.startCounting(t)

	unblock()
	s.awaitDirect(t)
	must.Contain(t, s.server.Admin("get", "members").Run(t), "direct, ", "(punched)")
	must.Contain(t, metricsOf(s.Server).Run(t),
		`muster_links_by_path{path="punched"} 1`, `muster_links_by_path{path="relayed"} 0`,
		`muster_punch_attempts_total{result="connected"}`)
	must.Contain(t, metricsOf(s.Agent).Run(t), `muster_agent_links_by_path{path="punched"} 1`)

	s.relay.Stop(t, syscall.SIGKILL)
	stream.mustContinue(t)
	s.awaitEcho(t)
	s.server.Admin("doctor").Await(t, "the server is not registered at")

	// A shorter lifetime makes the agent sync, and renew its certificates.
	s.server.Apply(t, "g", lab.Token, "services: [echo]", "ttl: 1h")
	awaitShortCertificate(t, s.Agent.StateDir())
	stream.mustContinue(t)

	// The agent is paused, so only the server can end the link.
	agent.Signal(t, syscall.SIGSTOP)
	s.server.Admin("revoke", "a").Run(t)
	s.server.AwaitMember(t, "a", "cut off", func(m api.Member) bool { return m.Link == nil })
	agent.Signal(t, syscall.SIGCONT)
	stream.client.Wait(t)
}

func TestAgentOnADirectLinkLearnsOfItsRevocationWithoutTheRelay(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()
	s := startSites(t, bothDrop)
	agent := s.agent(t).Start(t)
	s.awaitDirect(t)
	s.relay.Stop(t, syscall.SIGKILL)
	must.Contain(t, s.onAgent("doctor").Try().Stdout, "(punched)", "no relay leads to the server")

	s.server.Admin("revoke", "a").Run(t)
	must.Equal(t, "the agent's exit status", agent.Wait(t), 3)
	must.Contain(t, agent.Log(), "member a is revoked")
}

func TestLinkFallsBackToTheRelayAndBecomesDirectAgain(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()
	s := startSites(t, bothDrop)
	s.agent(t).Start(t)
	s.awaitDirect(t)

	unblock := s.BlockDirectPath(t)
	metricsOf(s.Agent).Await(t, `muster_agent_links_by_path{path="relayed"} 1`)
	s.awaitEcho(t)

	unblock()
	s.awaitDirect(t)
	s.relay.Stop(t, syscall.SIGKILL)
	s.awaitEcho(t)
}

func TestLinkBetweenNATsWithRandomPortsStaysRelayedAndSaysWhy(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()
	s := startSites(t, bothRandomPorts)
	s.agent(t).Start(t)
	s.awaitRelayed(t, api.RelayBlocked)
	s.awaitEcho(t)

	const why = "the NATs or firewalls let no direct connection through"
	must.Contain(t, s.server.Admin("get", "members").Run(t), "relayed, ", "(blocked)")
	must.Contain(t, s.server.Admin("describe", "member", "a").Run(t), why)
	must.Contain(t, s.server.Admin("doctor").Run(t), why+": a")
	must.Contain(t, s.onAgent("agent", "status").Run(t), why)
	must.Contain(t, s.onAgent("doctor").Try().Stdout, why)
	must.Contain(t, metricsOf(s.Server).Run(t), `muster_links_relayed{reason="blocked"} 1`)
	must.Contain(t, metricsOf(s.Agent).Run(t), `muster_agent_links_relayed{reason="blocked"} 1`)
}

func TestEitherSideCanTurnHolePunchingOff(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()

	t.Run("server", func(t *testing.T) {
		t.Parallel()
		s := startSites(t, bothDrop, "--no-hole-punching")
		s.agent(t).Start(t)
		s.awaitRelayed(t, api.RelayServerDisabled)
		s.awaitEcho(t)
	})
	t.Run("agent", func(t *testing.T) {
		t.Parallel()
		s := startSites(t, bothDrop)
		s.agent(t, "--no-hole-punching").Start(t)
		s.awaitRelayed(t, api.RelayAgentDisabled)
		s.awaitEcho(t)
		must.Equal(t, "attempts", s.attempts(t), 0)
	})
	// Only the relay is exempt from the proxy, so the agent must not dial the server's address by itself.
	t.Run("proxy", func(t *testing.T) {
		t.Parallel()
		s := startSites(t, bothDrop)
		agent := s.agent(t)
		agent.Env = []string{"HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=" + s.Internet.IP}
		agent.Start(t)
		s.awaitRelayed(t, api.RelayAgentProxy)
	})
}

func TestPendingMemberBecomesDirectOnlyOnceItIsApproved(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()
	s := startSites(t, bothDrop)
	s.server.Apply(t, "g", lab.Token, "approval: manual")
	s.agent(t).Start(t)
	s.awaitRelayed(t, api.RelayNotActive)

	s.server.Admin("approve", "a").Run(t)
	s.awaitDirect(t)
}

func TestNewAddressReachesTheServingCertificateAndTheLink(t *testing.T) {
	lab.Need(t, sitesNeed...)
	t.Parallel()
	s := startSites(t, bothDrop)
	s.server.Apply(t, "g", lab.Token, "services: [echo]", "networks: [10.2.0.0/16]")
	agent := s.agent(t).Start(t)
	s.awaitDirect(t)

	const change = "addr flush dev eth0\naddr add 10.2.1.77/24 dev eth0\nroute add default via 10.2.1.1\n"
	s.Agent.Cmd("ip", "-batch", "-").Input(change).Run(t)
	agent.Await(t, "a certificate for the new address, and a new direct path", func() error {
		certified := certificate(s.Agent.StateDir(), "kubelet-server").IPAddresses
		if len(certified) != 1 || certified[0].String() != "10.2.1.77" {
			return errors.New("the certificate does not have the address")
		}
		if strings.Count(agent.Log(), "the link is now direct") < 2 {
			return errors.New("the link is not direct again")
		}
		return nil
	})
	s.awaitEcho(t)
}

func TestKubeletBehindNATOutlivesTheRelayAndIsStillRevoked(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.Nodes...)
	t.Parallel()
	c, internet := lab.NewCluster(t), lab.StartInternet(t, lab.Drops)
	address := internet.IP + ":7001"
	m := c.StartEnforced(t, "--egress-socket", lab.SocketPath(t), "--relay", address)
	relay := startRelay(t, internet, address, m)
	m.Apply(t, "g", lab.Token, "services: [apiserver]")
	node, agent := startBehindNAT(t, c, m, "a", internet)
	agent.AwaitLog(t, "the link is now direct")
	m.AwaitMember(t, "a", "direct", punched)
	watch := startWatch(t, c, node)

	relay.Stop(t, syscall.SIGKILL)
	reachesBothWays(t, c, "a")
	awaitHeartbeat(t, c, "a")
	must.Equal(t, "the watch has ended", watch.Ended(), false)

	// The agent is paused, so only the server can end the watch.
	agent.Signal(t, syscall.SIGSTOP)
	m.Admin("revoke", "a").Run(t)
	m.AwaitMember(t, "a", "cut off", func(a api.Member) bool { return !a.Connected })
	agent.Signal(t, syscall.SIGCONT)
	watch.Wait(t)
	fails(t, c.Kubectl("logs", "a"), 1)
}
