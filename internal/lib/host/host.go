// Package host deals with the network of the machine that muster runs on. It finds the machine's IP addresses, and
// opens listeners with errors that name the flag to change.
package host

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Addresses returns the IP addresses at which other machines might reach this machine, with IPv4 addresses first. It
// is [AllAddresses] without the addresses that exist only for pods and containers.
func Addresses() []netip.Addr {
	interfaces := activeInterfaces()
	if addresses := addressesOf(withoutPodNetworks(interfaces)); len(addresses) > 0 {
		return addresses
	}

	// In a network namespace that has nothing else, a veth interface is the machine's own connection.
	isNotVeth := func(i net.Interface) bool { return !strings.HasPrefix(i.Name, "veth") }
	return addressesOf(slices.DeleteFunc(interfaces, isNotVeth))
}

// AllAddresses returns this machine's global unicast addresses, with IPv4 addresses first. If the operating system
// returns an error, the result is empty.
func AllAddresses() []netip.Addr { return addressesOf(activeInterfaces()) }

// activeInterfaces skips loopback interfaces and interfaces that are down, because load balancers keep virtual
// addresses there.
func activeInterfaces() []net.Interface {
	interfaces, _ := net.Interfaces()
	return slices.DeleteFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp == 0 || i.Flags&net.FlagLoopback != 0
	})
}

func addressesOf(interfaces []net.Interface) []netip.Addr {
	var all []netip.Addr
	for _, i := range interfaces {
		addrs, _ := i.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				all = append(all, prefix.Addr().Unmap())
			}
		}
	}

	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}
