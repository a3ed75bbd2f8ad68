package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The answers of a server from startPathReporter.
const (
	viaLink  = "via the link"
	directly = "directly"
)

// startPathReporter starts a TCP server on the control plane's machine, and returns its address. It tells each client
// whether the connection has come from the muster server, which is on the same machine, or from another machine.
func startPathReporter(t *testing.T, ip string) string {
	listener := must.Get(net.Listen("tcp", net.JoinHostPort(ip, lab.FreePort(t))))
	t.Cleanup(func() { _ = listener.Close() })

	go link.EachConn(listener, func(conn net.Conn) error {
		path := directly
		if conn.RemoteAddr().(*net.TCPAddr).IP.String() == ip {
			path = viaLink
		}
		fmt.Fprintln(conn, path)
		_, err := io.Copy(io.Discard, conn)
		return err
	}, func(error) {})
	return listener.Addr().String()
}

// connect returns a command that connects to an address, and prints what it receives.
func connect(from lab.Command, address string) lab.Command {
	host, port, _ := net.SplitHostPort(address)
	return from.With("busybox", "nc", "-w", "30", host, port)
}

// holdConnection opens a connection from a node, and checks its path. The process exits when the connection ends.
func holdConnection(t *testing.T, node *lab.Node, address, path string) *lab.Process {
	host, port, _ := net.SplitHostPort(address)
	process := node.Cmd("bash", "-c", `exec cat < "/dev/tcp/$0/$1"`, host, port).Start(t)
	process.AwaitLog(t, path)
	return process
}

// redirectRig is a node whose grant has the service apiserver, and a stand-in for the API server.
type redirectRig struct {
	node      *lab.Node
	muster    *lab.Muster
	apiServer string
	// host and pod start a command on the node itself, and in a network namespace that the node routes for.
	host, pod lab.Command
}

const podSetup = `set -e
ip netns add pod
ip link add veth0 type veth peer name eth0 netns pod
ip addr add 10.244.0.1/24 dev veth0
ip addr add fd00:244::1/64 dev veth0 nodad
ip link set veth0 up
ip -n pod addr add 10.244.0.2/24 dev eth0
ip -n pod addr add fd00:244::2/64 dev eth0 nodad
ip -n pod link set eth0 up
ip -n pod route add default via 10.244.0.1
ip -n pod route add default via fd00:244::1
cd /proc/sys/net
echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding ipv4/conf/all/rp_filter
nft 'table ip pods { chain out { type nat hook postrouting priority srcnat; oifname "eth0" masquerade; }; }'
`

func newRedirectRig(t *testing.T, apiServerIP string, grant ...string) *redirectRig {
	r := &redirectRig{node: lab.StartNode(t, "a"), apiServer: startPathReporter(t, apiServerIP)}
	r.node.Cmd("sh", "-c", podSetup).Run(t)
	r.host, r.pod = r.node.Cmd(), r.node.Cmd("ip", "netns", "exec", "pod")

	r.muster = lab.StartMuster(t, "--kube-server", "https://"+r.apiServer)
	r.muster.Apply(t, "g", append(grant, lab.Token, "services: [apiserver]")...)
	return r
}

func needRedirectRig(t *testing.T) {
	lab.Need(t, lab.Root, "nsenter", "nft", "setpriv", "busybox", "bash")
	t.Parallel()
}

// startAgent starts the agent with only the network capabilities that its service has.
func (r *redirectRig) startAgent(t *testing.T) *lab.Process {
	args := r.node.Agent("--ticket-file", r.muster.TicketFile(t, "g")).Args
	agent := r.node.Cmd("setpriv", "--bounding-set=-all,+net_admin,+net_bind_service").With(args...).Start(t)
	agent.AwaitLog(t, "msg=ready")
	return agent
}

// routing returns the node's rules, its routes that are not for one interface, and the addresses on lo.
func (r *redirectRig) routing(t *testing.T) string {
	const script = "ip rule; ip -6 rule; ip route show table all dev lo; ip -6 route show table all dev lo"
	return r.node.Cmd("sh", "-c", script).Run(t)
}

func (r *redirectRig) mustGo(t *testing.T, address, path string) {
	t.Helper()
	must.Equal(t, "from the host to "+address, connect(r.host, address).Run(t), path)
	must.Equal(t, "from a pod to "+address, connect(r.pod, address).Run(t), path)
}

func TestOnlyTheAPIServersPortGoesOverTheLink(t *testing.T) {
	needRedirectRig(t)
	// The API server has the muster server's own IP address, as when both run on a control-plane machine.
	r := newRedirectRig(t, lab.MusterIP)
	ssh := startPathReporter(t, lab.MusterIP)
	udp := must.Get(net.ListenPacket("udp", r.apiServer))
	defer udp.Close()
	before := r.routing(t)

	agent := r.startAgent(t)

	r.mustGo(t, r.apiServer, viaLink)
	r.mustGo(t, ssh, directly)
	r.pod.With("busybox", "ping", "-c", "1", lab.MusterIP).Run(t)
	r.pod.With("bash", "-c", `echo hello > "/dev/udp/${0/://}"`, r.apiServer).Run(t)
	must.Do(udp.SetDeadline(time.Now().Add(lab.Timeout)))
	_, sender, err := udp.ReadFrom(make([]byte, 16))
	must.Do(err)
	must.Equal(t, "sender of a datagram to the same port", sender.(*net.UDPAddr).IP.String(), r.node.IP)

	// The other machine can connect to the node, as it must for the pod overlay and the kubelet's port.
	r.node.Cmd("busybox", "nc", "-ll", "-p", "22", "-e", "true").Start(t)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(lab.MusterIP)}, Timeout: lab.Timeout}
	lab.Await(t, "a connection to the node", func() error {
		conn, err := dialer.Dial("tcp", r.node.IP+":22")
		if err != nil {
			return err
		}
		return conn.Close()
	})

	agent.Stop(t, syscall.SIGTERM)
	must.Equal(t, "routing after the agent has stopped", r.routing(t), before)
}

func TestIPv6APIServerIsReachedWithAndWithoutARoute(t *testing.T) {
	needRedirectRig(t)
	const ip, service = "fd00:6443::1", "[fd00:96::1]:443"
	lab.Cmd("ip", "addr", "replace", ip+"/128", "dev", "lo", "nodad").Run(t)
	r := newRedirectRig(t, ip, "directFallback: true")
	r.node.Cmd("nft", "-f", "-").Input(fmt.Sprintf(`table ip6 services {
	chain out { type nat hook output priority -100; ip6 daddr fd00:96::1 tcp dport 443 dnat to %s; }
	chain in { type nat hook prerouting priority -100; ip6 daddr fd00:96::1 tcp dport 443 dnat to %[1]s; }
}
`, r.apiServer)).Run(t)
	r.node.Cmd("ip", "route", "add", "fd00:96::/64", "dev", "veth0").Run(t)
	before := r.routing(t)

	agent := r.startAgent(t)
	r.mustGo(t, r.apiServer, viaLink)
	r.mustGo(t, service, viaLink)

	r.node.RouteIPv6(t)
	r.mustGo(t, r.apiServer, viaLink)
	must.Equal(t, "another port", connect(r.host, startPathReporter(t, ip)).Run(t), directly)

	r.muster.Stop(t, syscall.SIGTERM)
	agent.AwaitLog(t, "the link to the server is down")
	r.mustGo(t, service, directly)

	agent.Stop(t, syscall.SIGTERM)
	must.Equal(t, "routing after the agent has stopped", r.routing(t), before)
}

func TestThereIsNoDirectPathByDefault(t *testing.T) {
	needRedirectRig(t)
	r := newRedirectRig(t, lab.APIServerIP)
	agent := r.startAgent(t)
	r.mustGo(t, r.apiServer, viaLink)

	r.muster.Stop(t, syscall.SIGTERM)
	agent.AwaitLog(t, "the link to the server is down")

	must.Equal(t, "answer without a link", connect(r.host, r.apiServer).Try().Stdout, "")
	agent.AwaitLog(t, "dropped a connection")
}

func TestDirectFallbackLastsOnlyUntilTheLinkIsBack(t *testing.T) {
	needRedirectRig(t)
	r := newRedirectRig(t, lab.APIServerIP, "directFallback: true")
	agent := r.startAgent(t)
	r.mustGo(t, r.apiServer, viaLink)

	r.muster.Stop(t, syscall.SIGTERM)
	agent.AwaitLog(t, "the link to the server is down")
	r.mustGo(t, r.apiServer, directly)
	direct := holdConnection(t, r.node, r.apiServer, directly)

	r.muster.Restart(t)
	direct.Wait(t)
	carried := holdConnection(t, r.node, r.apiServer, viaLink)
	r.node.Cmd("sh", "-c", "! ip rule | grep goto").Await(t, "")

	r.muster.Admin("revoke", "a").Run(t)
	carried.Wait(t)
	must.Equal(t, "exit status of the revoked agent", agent.Wait(t), 3)
	must.Equal(t, "fallbacks", strings.Count(agent.Log(), "connections go directly"), 1)

	// Nor does the revoked agent offer the fallback when it starts while the server is down.
	r.muster.Stop(t, syscall.SIGTERM)
	again := r.node.Agent().Start(t)
	lab.Await(t, "the agent to give up or to wait", func() error {
		if !again.Ended() && !strings.Contains(again.Log(), "cannot reach") {
			return errors.New("it is still starting")
		}
		return nil
	})
	must.Equal(t, "the address is redirected", strings.Contains(r.routing(t), "dport"), false)
}

func TestAgentRemovesWhatEarlierAgentsLeftAndRestoresWhatOthersRemove(t *testing.T) {
	needRedirectRig(t)
	r := newRedirectRig(t, lab.APIServerIP, "directFallback: true")
	ssh := startPathReporter(t, lab.APIServerIP)
	clean := r.routing(t)

	// An earlier release that was killed left the address on lo.
	r.node.Cmd("ip", "addr", "add", lab.APIServerIP+"/32", "dev", "lo").Run(t)
	agent := r.startAgent(t)
	r.mustGo(t, ssh, directly)
	redirected := r.routing(t)

	// A second agent on the machine leaves the first one's rule alone.
	r.muster.Apply(t, "other", lab.Token)
	other := lab.Agent(t.TempDir(), "--name", "b", "--ticket-file", r.muster.TicketFile(t, "other"))
	second := r.node.Cmd(other.Args...).Start(t)
	second.AwaitLog(t, "msg=ready")
	second.Stop(t, syscall.SIGTERM)
	must.Equal(t, "routing after a second agent", r.routing(t), redirected)
	must.Equal(t, "the rule was restored", strings.Contains(agent.Log(), "restored"), false)

	r.node.Cmd("sh", "-c", "ip route flush table 74430; ip rule del priority 51").Run(t)
	agent.AwaitLog(t, "restored the routing rule")
	connect(r.pod, r.apiServer).Await(t, viaLink)

	// The agent is killed during a direct connection.
	r.muster.Stop(t, syscall.SIGTERM)
	agent.AwaitLog(t, "the link to the server is down")
	holdConnection(t, r.node, r.apiServer, directly)
	agent.Stop(t, syscall.SIGKILL)
	r.muster.Restart(t)
	agent = r.startAgent(t)
	must.Equal(t, "a bypass is left", strings.Contains(r.routing(t), "goto"), false)

	// It is killed again, and the next agent to start has no use for the address.
	agent.Stop(t, syscall.SIGKILL)
	r.node.Cmd(other.Args...).Start(t).AwaitLog(t, "msg=ready")
	must.Equal(t, "routing", r.routing(t), clean)
}

func TestWholeAddressIsTakenWhileKubeProxyIsInIPVSMode(t *testing.T) {
	needRedirectRig(t)
	r := newRedirectRig(t, lab.APIServerIP)
	clean := r.routing(t)
	agent := r.startAgent(t)

	// IPVS looks up its route without a port, as this command does.
	route := r.node.Cmd("ip", "route", "get", lab.APIServerIP)
	r.node.Cmd("ip", "link", "add", "kube-ipvs0", "type", "bridge").Run(t)
	route.Await(t, "local "+lab.APIServerIP)
	agent.AwaitLog(t, "kube-proxy is in IPVS mode")
	r.mustGo(t, r.apiServer, viaLink)

	agent.Stop(t, syscall.SIGTERM)
	must.Equal(t, "routing after the agent has stopped", r.routing(t), clean)

	// The agent never takes the whole address at which it reaches muster.
	shared := newRedirectRig(t, lab.MusterIP)
	shared.node.Cmd("ip", "link", "add", "kube-ipvs0", "type", "bridge").Run(t)
	shared.startAgent(t).AwaitLog(t, "may not use the link")
	shared.mustGo(t, shared.apiServer, viaLink)
}

func TestKubernetesServiceGoesOverTheLinkWithKubeProxy(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, append(lab.Nodes, "kube-proxy", "iptables")...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartMuster(t, c.CAFlags()...)
	m.Apply(t, "g", lab.Token, "services: [apiserver]", "certificates: [kubelet, kube-proxy]")

	for _, mode := range []string{"iptables", "nftables"} {
		// The node's router drops all packets to the API server, and the node has no route to it either.
		node := lab.StartBehindNAT(t, mode, nil)
		node.Cmd("sh", "-c", podSetup+"ip route add unreachable "+lab.APIServerIP).Run(t)
		node.Agent("--ticket-file", m.TicketFile(t, "g")).Start(t).AwaitLog(t, "msg=ready")
		node.Cmd("kube-proxy", "--proxy-mode", mode, "--cluster-cidr", "10.244.0.0/16",
			"--kubeconfig", filepath.Join(node.StateDir(), "kube-proxy.kubeconfig"), "--conntrack-max-per-core=0",
			"--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0").Start(t)
		node.Cmd("sh", "-c", "nft list ruleset; iptables-save").Await(t, "10.96.0.1")

		// Only the API server itself has this answer to plain HTTP.
		for _, from := range []lab.Command{node.Cmd(), node.Cmd("ip", "netns", "exec", "pod")} {
			connect(from, "10.96.0.1:443").Input("GET / HTTP/1.0\r\n\r\n").Await(t, "HTTP request to an HTTPS server")
		}
	}
}
