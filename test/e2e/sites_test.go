package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// sitesNeed lists what [startSites] needs.
var sitesNeed = []string{lab.Root, "nsenter", "nft", "busybox"}

// The ports of the programs on a [lab.Network]. Each machine has its own network namespace.
const (
	sitesRelayPort   = "7001"
	sitesEchoPort    = "7002"
	sitesMetricsPort = "7003"
)

// sites is a server and a machine for an agent, which are at two sites, and a relay between them.
type sites struct {
	*lab.Network
	server *lab.Muster
	relay  *lab.Process
	pin    string
}

// startSites starts the network, the relay, and a server with the token grant g, which has the service echo.
func startSites(t testing.TB, layout lab.Layout, serverFlags ...string) *sites {
	t.Helper()
	s := &sites{Network: lab.StartNetwork(t, layout)}
	s.Server.Cmd("busybox", "nc", "-ll", "-p", sitesEchoPort, "-e", "cat").Start(t)

	dataDir := filepath.Join(t.TempDir(), "data")
	s.pin = s.Server.Cmd("muster", "server", "init", "--data-dir", dataDir).Run(t)
	s.relay = s.startRelay(t, sitesRelayPort)

	s.server = &lab.Muster{Node: s.Server, DataDir: dataDir, Address: ":7443", Flags: append(serverFlags,
		"--relay", s.RelayAddress(sitesRelayPort),
		"--service", "echo=127.0.0.1:"+sitesEchoPort,
		"--metrics-listen", "127.0.0.1:"+sitesMetricsPort)}
	s.server.Restart(t)
	s.server.AwaitLog(t, "msg=registered")
	s.server.Apply(t, "g", lab.Token, "services: [echo]")
	return s
}

func (s *sites) startRelay(t testing.TB, port string) *lab.Process {
	t.Helper()
	relay := s.Internet.Cmd("muster", "relay", "--listen", s.RelayAddress(port), "--allow-server", s.pin).Start(t)
	relay.AwaitLog(t, "relaying")
	return relay
}

// agent returns the command of an agent that joins as member a, and forwards the service echo.
func (s *sites) agent(t testing.TB, flags ...string) lab.Command {
	t.Helper()
	return s.Agent.Agent("--name", "a", "--ticket-file", s.server.TicketFile(t, "g"),
		"--forward", "echo=127.0.0.1:"+sitesEchoPort, "--metrics-listen", "127.0.0.1:"+sitesMetricsPort).With(flags...)
}

// onAgent returns a command such as `muster agent status`, for the agent's state directory.
func (s *sites) onAgent(args ...string) lab.Command {
	return s.Agent.Cmd("muster").With(args...).With("--state-dir", s.Agent.StateDir())
}

func punched(m api.Member) bool { return m.Link != nil && m.Link.Punched && !m.Link.Relayed }

// awaitDirect waits until both sides have finished moving the link to a direct path.
func (s *sites) awaitDirect(t testing.TB) {
	t.Helper()
	s.server.AwaitMember(t, "a", "direct", punched)
	s.onAgent("agent", "status").Await(t, "(punched)")
}

// awaitRelayed waits until both sides say that the link is relayed for a reason.
func (s *sites) awaitRelayed(t testing.TB, reason api.RelayReason) {
	t.Helper()
	s.server.AwaitMember(t, "a", "relayed with the reason "+string(reason), func(m api.Member) bool {
		return m.Link != nil && m.Link.Relayed && !m.Link.Punched && m.Link.RelayReason == reason
	})
	s.onAgent("agent", "status").Await(t, "("+string(reason)+")")
}

// awaitEcho waits until a new connection reaches the service echo over the link.
func (s *sites) awaitEcho(t testing.TB) {
	t.Helper()
	s.Agent.Cmd("busybox", "nc", "127.0.0.1", sitesEchoPort).Input("hello\n").Await(t, "hello")
}

func metricsOf(node *lab.Node) lab.Command {
	return node.Cmd("busybox", "wget", "-qO-", "http://127.0.0.1:"+sitesMetricsPort+"/metrics")
}

// attempts returns how many attempts at hole punching the server has counted.
func (s *sites) attempts(t testing.TB) (total int) {
	t.Helper()
	counters := regexp.MustCompile(`(?m)^muster_punch_attempts_total\S+ (\d+)$`)
	for _, match := range counters.FindAllStringSubmatch(metricsOf(s.Server).Run(t), -1) {
		total += must.Get(strconv.Atoi(match[1]))
	}
	return total
}

// countingStream is one long connection to the service echo, on which a client sends 1, 2, 3 and so on.
type countingStream struct{ client *lab.Process }

func (s *sites) startCounting(t testing.TB) countingStream {
	const script = `i=0; while i=$((i+1)); echo $i; do busybox usleep 50000; done | busybox nc 127.0.0.1 "$0"`
	stream := countingStream{s.Agent.Cmd("sh", "-c", script, sitesEchoPort).Start(t)}
	stream.mustContinue(t)
	return stream
}

// mustContinue waits for more numbers to come back, and checks that none is missing.
func (c countingStream) mustContinue(t testing.TB) {
	t.Helper()
	want := strings.Count(c.client.Log(), "\n") + 10
	c.client.AwaitLog(t, fmt.Sprintf("\n%d\n", want))
	for i, line := range strings.Split(c.client.Log(), "\n")[:want] {
		must.Equal(t, "a number that came back", line, strconv.Itoa(i+1))
	}
}
