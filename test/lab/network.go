package lab

import (
	"fmt"
	"net"
	"time"
)

// Router is a kind of router. For IPv4, each kind is an nftables NAT. For IPv6, it is a stateful firewall.
type Router int

// The kinds of router.
const (
	// Drops keeps source ports, and drops unsolicited packets.
	Drops Router = iota
	// Resets keeps source ports, and answers an unsolicited SYN with a reset.
	Resets
	// RandomPorts gives each connection a random source port, and drops unsolicited packets.
	RandomPorts
)

// rules returns the rules for a router whose interface to the outside has the given name.
func (r Router) rules(outside string) string {
	masquerade, forward, input := "masquerade", "drop", "drop"
	switch r {
	case RandomPorts:
		masquerade = "masquerade fully-random"
	case Resets:
		// The router's own TCP stack sends the reset, as it does on a router without a firewall.
		forward, input = "reject with tcp reset", "accept"
	case Drops:
	}

	unsolicited := fmt.Sprintf("iifname %q meta l4proto tcp ct state new,invalid", outside)
	return fmt.Sprintf(`table inet router {
	chain out { type nat hook postrouting priority srcnat; meta nfproto ipv4 oifname %q %s; }
	chain through { type filter hook forward priority filter; %s %s; }
	chain in { type filter hook input priority filter; %[3]s %[5]s; }
}
`, outside, masquerade, unsolicited, forward, input)
}

// Site describes how one machine is connected to the internet of a [Network].
type Site struct {
	// Routers are in front of the machine, starting with the outermost. Without any, the machine has a public address.
	Routers []Router
	// Delay is the one-way delay between the site and the internet.
	Delay time.Duration
	// LocalDelay is the one-way delay between the machine and its nearest router.
	LocalDelay time.Duration
}

// Layout describes a [Network].
type Layout struct {
	Server, Agent Site
	// IPv6 gives all machines IPv6 addresses in place of IPv4 addresses.
	IPv6 bool
}

// Network is two sites and the internet between them. It is not connected to the control plane's machine or to any
// other network, so every network uses the same addresses.
type Network struct {
	Server, Agent *Node
	// Internet routes between the sites, and is the place for a relay.
	Internet *Node

	ipv6 bool
}

// StartNetwork boots the machines and the routers of a layout.
func StartNetwork(t T, layout Layout) *Network {
	t.Helper()
	n := &Network{ipv6: layout.IPv6, Internet: bootRouter(t, "internet")}
	n.Internet.IP = n.address(0, 0, 1)
	ipBatch(t, n.Internet, "addr add %s dev lo", n.Internet.IP)

	n.Server = n.startSite(t, "server", 1, layout.Server)
	n.Agent = n.startSite(t, "agent", 2, layout.Agent)
	return n
}

// RelayAddress returns a HOST:PORT on the internet machine.
func (n *Network) RelayAddress(port string) string { return net.JoinHostPort(n.Internet.IP, port) }

// address returns an IP address on one of the links of a site. Link 0 is the public link.
func (n *Network) address(site, link, host int) string {
	switch {
	case n.ipv6:
		return fmt.Sprintf("2001:db8:%d:%d::%d", site, link, host)
	case link == 0:
		return fmt.Sprintf("198.19.%d.%d", site, host)
	default:
		return fmt.Sprintf("10.%d.%d.%d", site, link, host)
	}
}

// startSite boots a site's routers and its machine, and returns the machine.
func (n *Network) startSite(t T, name string, number int, site Site) *Node {
	t.Helper()
	upstream := n.Internet
	for link := 0; ; link++ {
		isMachine := link == len(site.Routers)
		var delay time.Duration
		if link == 0 {
			delay = site.Delay
		} else if isMachine {
			delay = site.LocalDelay
		}

		node := bootRouter(t, name)
		n.connect(t, upstream, node, number, link, delay)
		if isMachine {
			node.router = upstream
			return node
		}
		node.Cmd("nft", "-f", "-").Input(site.Routers[link].rules("eth0")).Run(t)
		upstream = node
	}
}

// bootRouter boots a machine that forwards packets, and whose IPv6 addresses work at once.
func bootRouter(t T, name string) *Node {
	t.Helper()
	n := bootMachine(t, name)
	n.enableForwarding(t)
	n.Cmd("sh", "-ec", "echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad; ip link set lo up").Run(t)
	return n
}

// connect makes upstream the gateway of a node.
func (n *Network) connect(t T, upstream, node *Node, site, link int, delay time.Duration) {
	t.Helper()
	node.port = fmt.Sprint("site", site)
	if delay == 0 {
		ipBatch(t, nil, "link add %s netns %s type veth peer name eth0 netns %s", node.port, upstream.pid(), node.pid())
	} else {
		connectWithDelay(t, upstream, node, delay)
	}

	prefixLength := 24
	if n.ipv6 {
		prefixLength = 64
	}
	gateway := n.address(site, link, 1)
	node.IP = n.address(site, link, 2)
	ipBatch(t, upstream, "addr add %s/%d dev %s\nlink set %[3]s up", gateway, prefixLength, node.port)
	ipBatch(t, node, "addr add %s/%d dev eth0\nlink set eth0 up\nroute add default via %s",
		node.IP, prefixLength, gateway)

	// Without NAT, the outside needs a route to the networks behind the node.
	if n.ipv6 {
		ipBatch(t, upstream, "route add 2001:db8:%d::/48 via %s", site, node.IP)
	}
}

// BlockDirectPath makes the internet drop all packets between the two sites, until unblock is called. Both sites still
// reach the internet machine itself.
func (n *Network) BlockDirectPath(t T) (unblock func()) {
	t.Helper()
	return n.Internet.stopForwarding(t)
}
