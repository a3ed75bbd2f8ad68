package tunnel

// Some machines route the traffic of the kubernetes Service without looking at its port, so the rules in routing.go
// miss it. On those machines, the agent also adds the API server's IP address to lo. That redirects every port.

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// portRoutingObstacle says why this machine cannot route Services by port. It returns "" if it can.
func portRoutingObstacle() string {
	if _, err := netlink.LinkByName("kube-ipvs0"); err == nil {
		return "kube-proxy is in IPVS mode"
	}

	var system unix.Utsname
	if unix.Uname(&system) == nil && !routesByPortAfterNAT(unix.ByteSliceToString(system.Release[:])) {
		return "the kernel is older than Linux 5.13"
	}
	return ""
}

// routesByPortAfterNAT reports whether a kernel looks at the port when it routes a local packet again after DNAT.
func routesByPortAfterNAT(release string) bool {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return true
	}
	return major > 5 || major == 5 && minor >= 13
}

func addToLoopback(ip netip.Addr) error { return changeLoopback(netlink.AddrReplace, ip) }

func removeFromLoopback(ip netip.Addr) {
	_ = changeLoopback(netlink.AddrDel, ip) // On most machines, the address is not there.
}

func changeLoopback(change func(netlink.Link, *netlink.Addr) error, ip netip.Addr) error {
	lo, err := netlink.LinkByIndex(loopbackIndex)
	if err != nil {
		return err
	}
	return change(lo, &netlink.Addr{IPNet: singleAddress(ip)})
}

func isGateway(ip netip.Addr) bool {
	// If netlink does not work, adding the address fails too, and that error is reported.
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL)
	return slices.ContainsFunc(routes, func(route netlink.Route) bool { return route.Gw.Equal(ip.AsSlice()) })
}
