// Package addresses works out the addresses at which a server can be reached, and which of them go into tickets and
// into admin.yaml. Every address is HOST:PORT.
package addresses

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// maxPerTicket keeps a ticket short enough to paste.
const maxPerTicket = 16

// Set holds the addresses of one server.
type Set struct {
	// Advertised go into tickets. They include the relays.
	Advertised []string
	// Local reaches the server from its own machine.
	Local string
	// Own are all addresses at which the server listens, including those on pod networks.
	Own []string
}

// New returns the addresses of a server that listens at a TCP address. If advertise is empty, the server advertises
// those of its own addresses that other machines might reach.
func New(listen net.Addr, advertise, relays []string) Set {
	if len(advertise) == 0 {
		reachable := listeningAt(listen, host.Addresses())
		advertise = reachable[:min(len(reachable), maxPerTicket-len(relays))]
	}
	return Set{
		Advertised: slices.Concat(advertise, relays),
		Local:      Local(listen),
		Own:        listeningAt(listen, host.AllAddresses()),
	}
}

// listeningAt returns the addresses of a TCP listener on a machine with the given IP addresses. The result is never
// empty.
func listeningAt(listen net.Addr, ips []netip.Addr) []string {
	bound := listen.(*net.TCPAddr).AddrPort()
	if !bound.Addr().Unmap().IsUnspecified() || len(ips) == 0 {
		return []string{Local(listen)}
	}

	var list []string
	for _, ip := range ips {
		list = append(list, netip.AddrPortFrom(ip, bound.Port()).String())
	}
	return list
}

// Local returns the address at which a TCP listener is reached from its own machine.
func Local(listen net.Addr) string {
	bound := listen.(*net.TCPAddr).AddrPort()
	ip := bound.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.AddrPortFrom(ip, bound.Port()).String()
}

// Check returns an error unless the list can go into a ticket.
func Check(list []string) error {
	if len(list) > maxPerTicket {
		return fmt.Errorf("a ticket holds at most %d addresses", maxPerTicket)
	}
	for _, address := range list {
		if err := names.CheckAddress(address); err != nil {
			return err
		}
	}
	return nil
}

// ForAdmin returns the local address, and then the advertised addresses. admin.yaml therefore works on the server's
// machine whatever is advertised, and also when it is copied to another machine.
func (s Set) ForAdmin() []string {
	list := []string{s.Local}
	for _, address := range s.Advertised {
		if address != s.Local {
			list = append(list, address)
		}
	}
	return list
}

// ForTicket returns the addresses of this server and of the others that share its store. It lists the first address
// of every server before the second address of any, so that a full ticket still leads to all servers.
func (s Set) ForTicket(others []api.Server) []string {
	servers := append([]api.Server{{Addresses: s.Advertised}}, others...)

	var list []string
	for i := range maxPerTicket {
		for _, each := range servers {
			if i < len(each.Addresses) && !slices.Contains(list, each.Addresses[i]) {
				list = append(list, each.Addresses[i])
			}
		}
	}
	return list[:min(len(list), maxPerTicket)]
}

// Reserved returns the hosts that no member may claim: those of this server, and those of the other addresses.
func (s Set) Reserved(others []string) names.Reserved {
	var reserved names.Reserved
	for _, address := range slices.Concat(s.Advertised, s.Own, others) {
		name, _, _ := net.SplitHostPort(address)
		reserved = append(reserved, names.Host(name, "a name or address of the muster server"))
	}
	return reserved
}
