// Package host reads facts about the machine that muster runs on.
package host

import (
	"net"
	"net/netip"
	"slices"
)

// Addresses returns the addresses at which other machines might reach this
// one, IPv4 first. It leaves out those on a loopback interface or one that is
// down, where virtual addresses are kept. If the system will not tell, there are none.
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
