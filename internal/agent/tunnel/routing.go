package tunnel

// This file has the policy routing that sends one TCP port of another machine's address to this machine. For an API
// server at 10.0.0.1:6443, `ip rule` and `ip route show table 74430` print:
//
//	50: from all to 10.0.0.1 iif lo ipproto tcp sport 40123 dport 6443 goto 52   (one for each direct connection)
//	51: from all to 10.0.0.1 ipproto tcp dport 6443 lookup 74430
//	52: from all nop
//
//	local default dev lo src 127.0.0.1
//
// A NAT rule could not do this job. The kernel translates a connection's destination only once, and kube-proxy has
// already done so for the kubernetes Service. Also, without a route to the address, connect fails before NAT applies.
//
// Everything is marked with the protocol "kernel", which tells systemd-networkd not to remove it.

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// The rules come before those of most network plugins and VPNs.
	bypassPriority   = 50
	redirectPriority = 51
	resumePriority   = 52

	// routingTable has a number that no other program is known to use.
	routingTable = 74430
	// loopbackIndex is the index of the interface lo in every network namespace.
	loopbackIndex = 1
)

// addRouting sends the connections to address to this machine. It reports whether the rule or the route was missing.
func addRouting(address netip.AddrPort) (added bool, err error) {
	family := familyOf(address.Addr())
	for _, err := range []error{netlink.RouteAdd(localRoute(family)), netlink.RuleAdd(redirectRule(address))} {
		if err != nil && !errors.Is(err, os.ErrExist) {
			return false, err
		}
		added = added || err == nil
	}
	return added, nil
}

// removeRouting undoes addRouting, and removes the address's bypass rules. It ignores errors, because any part may
// have been removed already.
func removeRouting(address netip.AddrPort) {
	_ = netlink.RuleDel(redirectRule(address))
	removeBypasses(address)

	// All addresses of a family share the route and the last rule.
	family := familyOf(address.Addr())
	sameFamily := func(other netip.AddrPort) bool { return familyOf(other.Addr()) == family }
	if !slices.ContainsFunc(routedAddresses(), sameFamily) {
		_ = netlink.RouteDel(localRoute(family))
		_ = netlink.RuleDel(resumeRule(family))
	}
}

// routedAddresses returns the addresses for which any agent on this machine has called addRouting.
func routedAddresses() []netip.AddrPort {
	var addresses []netip.AddrPort
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		rules, _ := netlink.RuleList(family) // A kernel without IPv6 or policy routing has no such rules.
		for _, rule := range rules {
			if address := destinationOf(rule); address.IsValid() && rule.Table == routingTable {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// addBypass lets the connection from one source port of this machine use the machine's ordinary routes to address.
//
// A firewall mark on the socket would not be enough. The kernel checks the source of each reply by looking up the
// reverse path, and that lookup has the ports but no mark. It would find the local route, and drop the reply.
func addBypass(address netip.AddrPort, sourcePort uint16) error {
	for _, rule := range []*netlink.Rule{resumeRule(familyOf(address.Addr())), bypassRule(address, sourcePort)} {
		if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}

func removeBypass(address netip.AddrPort, sourcePort uint16) {
	_ = netlink.RuleDel(bypassRule(address, sourcePort)) // removeRouting may have removed the rule already.
}

func removeBypasses(address netip.AddrPort) {
	rules, _ := netlink.RuleList(familyOf(address.Addr()))
	for _, rule := range rules {
		if rule.Goto == resumePriority && rule.Sport != nil && destinationOf(rule) == address {
			removeBypass(address, rule.Sport.Start)
		}
	}
}

// localRoute delivers every packet to this machine. It names a source address, because the kernel would otherwise
// choose the destination as the source, and then refuse it for not being an address of this machine.
func localRoute(family int) *netlink.Route {
	everything, source := netip.IPv4Unspecified(), net.IPv4(127, 0, 0, 1)
	if family == unix.AF_INET6 {
		everything, source = netip.IPv6Unspecified(), net.IPv6loopback
	}

	return &netlink.Route{
		Table:     routingTable,
		Type:      unix.RTN_LOCAL,
		Scope:     unix.RT_SCOPE_HOST,
		Protocol:  unix.RTPROT_KERNEL,
		LinkIndex: loopbackIndex,
		Dst:       &net.IPNet{IP: everything.AsSlice(), Mask: net.CIDRMask(0, everything.BitLen())},
		Src:       source,
	}
}

func redirectRule(address netip.AddrPort) *netlink.Rule {
	rule := ruleTo(address, redirectPriority)
	rule.Table = routingTable
	return rule
}

// bypassRule skips the redirect rule. It is limited to lo, so that it does not match a pod with the same source port.
func bypassRule(address netip.AddrPort, sourcePort uint16) *netlink.Rule {
	rule := ruleTo(address, bypassPriority)
	rule.IifName = "lo"
	rule.Sport = netlink.NewRulePortRange(sourcePort, sourcePort)
	rule.Goto = resumePriority
	return rule
}

// resumeRule does nothing. It exists because the target of a goto must be a rule.
func resumeRule(family int) *netlink.Rule {
	rule := newRule(family, resumePriority)
	rule.Type = unix.FR_ACT_NOP
	return rule
}

func ruleTo(address netip.AddrPort, priority int) *netlink.Rule {
	rule := newRule(familyOf(address.Addr()), priority)
	rule.Dst = singleAddress(address.Addr())
	rule.IPProto = unix.IPPROTO_TCP
	rule.Dport = netlink.NewRulePortRange(address.Port(), address.Port())
	return rule
}

func newRule(family, priority int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family = family
	rule.Priority = priority
	rule.Protocol = unix.RTPROT_KERNEL
	return rule
}

// destinationOf returns the address and the port that a rule matches. It is not valid unless the rule has both.
func destinationOf(rule netlink.Rule) netip.AddrPort {
	if rule.Dst == nil || rule.Dport == nil {
		return netip.AddrPort{}
	}
	ip, _ := netip.AddrFromSlice(rule.Dst.IP)
	return netip.AddrPortFrom(ip, rule.Dport.Start)
}

func familyOf(ip netip.Addr) int {
	if ip.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func singleAddress(ip netip.Addr) *net.IPNet {
	return &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(ip.BitLen(), ip.BitLen())}
}
