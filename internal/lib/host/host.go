// Package host deals with the network of the machine that muster runs on. It finds the machine's IP addresses, and
// opens listeners with errors that name the flag to change.
package host

import (
	"net"
	"net/netip"
	"slices"
)

// Addresses returns the IP addresses at which other machines might reach this machine, with IPv4 addresses first.
//
// It skips loopback interfaces and interfaces that are down, because load balancers keep virtual addresses there. If
// the operating system returns an error, the result is empty.
func Addresses() []netip.Addr {
	var all []netip.Addr
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp == 0 || i.Flags&net.FlagLoopback != 0 {
			continue
		}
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
