package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// lookupTimeout limits the DNS lookup of the server's name.
const lookupTimeout = 2 * time.Second

// loopback implements [localIPs] on the interface lo. It needs the capability CAP_NET_ADMIN.
type loopback struct{}

func (loopback) add(ctx context.Context, ip netip.Addr, serverAddress string) error {
	if err := checkSafeToRedirect(ctx, ip, serverAddress); err != nil {
		return err
	}

	err := changeLoopback(netlink.AddrReplace, ip)
	if errors.Is(err, os.ErrPermission) {
		return api.Errorf(api.CodeInvalid, "the agent is not allowed to add the API server's address %s to lo", ip).
			WithHint("run the agent as root, or with the capability CAP_NET_ADMIN")
	}
	if err != nil {
		return fmt.Errorf("cannot add the API server's address %s to lo: %w", ip, err)
	}
	return nil
}

func (loopback) remove(ip netip.Addr) {
	_ = changeLoopback(netlink.AddrDel, ip) // The address may already have been removed.
}

func changeLoopback(change func(netlink.Link, *netlink.Addr) error, ip netip.Addr) error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}

	singleAddress := &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(ip.BitLen(), ip.BitLen())}
	return change(lo, &netlink.Addr{IPNet: singleAddress})
}

// checkSafeToRedirect refuses an address that this machine needs for something else. Once an address is on lo, no
// traffic to that address leaves the machine.
func checkSafeToRedirect(ctx context.Context, ip netip.Addr, serverAddress string) error {
	var problem string
	fix := "give the API server another --advertise-address"

	switch {
	case !ip.IsGlobalUnicast():
		problem = "not the address of another machine"
	case slices.Contains(host.AllAddresses(), ip):
		problem = "this machine's own address"
	case isGateway(ip):
		problem = "this machine's gateway"
	case slices.Contains(firstHopIPs(ctx, serverAddress), ip):
		problem = "this machine's own way to the muster server"
		fix = "reach the server at another address or through a relay, with --server or `muster ticket --address`"
	default:
		return nil
	}

	return api.Errorf(api.CodeInvalid,
		"the agent cannot add the API server's address %s to lo, because it is %s", ip, problem,
	).WithHint("%s; or remove apiserver from the grant's services", fix)
}

func isGateway(ip netip.Addr) bool {
	// If netlink does not work, adding the address fails too, and that error is reported.
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL)
	return slices.ContainsFunc(routes, func(route netlink.Route) bool { return route.Gw.Equal(ip.AsSlice()) })
}

// firstHopIPs returns the IP addresses that the agent dials to reach the server: those of a proxy, of a relay, or of
// the server itself. A name that does not resolve has no addresses to protect.
func firstHopIPs(ctx context.Context, serverAddress string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()

	hop, _, _ := transport.FirstHop(serverAddress)
	name, _, _ := net.SplitHostPort(hop)
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return ips
}
