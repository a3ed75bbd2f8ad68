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
	router.Cmd("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward").Run(t)
	router.Cmd("nft", "-f", "-").Input(routerRules).Run(t)
	n := bootNode(t, name)
	n.connect(t, router, "192.168.0")
	n.router = router
	return n
}

// StartInternet boots a machine that sees the control plane as being behind NAT. The control plane can connect to
// this machine, but this machine cannot connect to the control plane.
func StartInternet(t T) *Node {
	t.Helper()
	n := StartNode(t, "internet")
	Cmd("nft", "-f", "-").Input(fmt.Sprintf(`table ip %s {
	chain out { type nat hook postrouting priority srcnat; oifname %[1]q masquerade; }
	chain in { type filter hook input priority filter; iifname %[1]q ct state new drop; }
}
`, n.port)).Run(t)
	return n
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
	const rules = "table ip partition {\nchain cut {\ntype filter hook forward priority -10; policy drop;\n}\n}\n"
	n.router.Cmd("nft", "-f", "-").Input(rules).Run(t)
	return func() { n.router.Cmd("nft", "delete", "table", "ip", "partition").Run(t) }
}

// SocketPath returns a new path that is short enough for a Unix socket.
func SocketPath(t T) string {
	dir, err := os.MkdirTemp("", "socket-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "socket")
}
