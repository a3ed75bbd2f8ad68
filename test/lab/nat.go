package lab

import (
	"fmt"
	"os"
	"path/filepath"
)

// PrivateIP is the address of every node behind a NAT.
const PrivateIP = "192.168.0.2"

// routerRules allow only connections that the node opens, and none to the API server.
const routerRules = `table ip nat {
	chain out { type nat hook postrouting priority srcnat; oifname "eth0" masquerade; }
	chain through {
		type filter hook forward priority filter;
		ip daddr ` + APIServerIP + ` drop
		iifname "eth0" ct state new drop
	}
}
`

// StartBehindNAT boots a node and a NAT router in front of it. The router is connected to upstream. If upstream is
// nil, the router is connected to the control plane's machine.
func StartBehindNAT(t T, name string, upstream *Node) *Node {
	t.Helper()
	router := bootNode(t, "router")
	router.connect(t, upstream, fmt.Sprint("198.18.", router.number))
	if upstream != nil && upstream.router != nil {
		// The control plane's machine needs a route to the new router's public address.
		ipBatch(t, nil, "route add %s via %s", router.IP, upstream.router.IP)
		ipBatch(t, upstream.router, "route add %s via %s", router.IP, upstream.IP)
	}
	router.enableForwarding(t)
	router.Cmd("nft", "-f", "-").Input(routerRules).Run(t)
	n := bootNode(t, name)
	n.connect(t, router, "192.168.0")
	n.router = router
	return n
}

// StartInternet boots a machine that sees the control plane's machine only through a NAT router of the given kind.
func StartInternet(t T, kind Router) *Node {
	t.Helper()
	router := StartNode(t, "router")
	n := bootNode(t, "internet")
	n.connect(t, router, fmt.Sprint("198.18.", n.number))
	n.router = router

	n.enableForwarding(t)
	router.enableForwarding(t)
	router.Cmd("nft", "-f", "-").Input(kind.rules(n.port)).Run(t)
	ipBatch(t, nil, "route add 198.18.%d.0/24 via %s", n.number, router.IP)
	return n
}

func (n *Node) enableForwarding(t T) {
	t.Helper()
	const script = "echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding"
	n.Cmd("sh", "-ec", script).Run(t)
}

// Allow has the node's router let it reach the API server of one cluster.
func (n *Node) Allow(t T, c *Cluster) {
	t.Helper()
	n.router.Cmd("nft", "insert", "rule", "ip", "nat", "through", "tcp", "dport", c.port, "accept").Run(t)
}

// RouteIPv6 gives a node from [StartNode] an IPv6 address, and a default route to the control plane's machine.
func (n *Node) RouteIPv6(t T) {
	t.Helper()
	network := fmt.Sprintf("fd00:18:%d::", n.number)
	ipBatch(t, nil, "addr add %s1/64 dev %s nodad", network, n.port)
	ipBatch(t, n, "addr add %s2/64 dev eth0 nodad\nroute add default via %[1]s1", network)
}

// Partition has the node's router drop every packet, until heal is called.
func (n *Node) Partition(t T) (heal func()) {
	t.Helper()
	return n.router.stopForwarding(t)
}

func (n *Node) stopForwarding(t T) (resume func()) {
	t.Helper()
	const rules = "table inet partition {\nchain cut {\ntype filter hook forward priority -10; policy drop;\n}\n}\n"
	n.Cmd("nft", "-f", "-").Input(rules).Run(t)
	return func() { n.Cmd("nft", "delete", "table", "inet", "partition").Run(t) }
}

// SocketPath returns a new path that is short enough for a Unix socket.
func SocketPath(t T) string {
	dir, err := os.MkdirTemp("", "socket-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "socket")
}
