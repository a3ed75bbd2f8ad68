package tunnel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// kube-proxy and pods dial the API server's advertised addresses, whatever a
// kubeconfig says. So this machine takes those addresses itself, and listens.
// Only the agent's loop calls what follows, but for the connections' own part.

const lookupTimeout = 2 * time.Second

func (t *Tunnel) takeAPIServers(ctx context.Context, addresses []netip.AddrPort, server string) error {
	t.dropAPIServers(addresses)
	for _, address := range addresses {
		if t.apiServers[address] != nil {
			continue
		}
		if err := checkHarmless(ctx, address.Addr(), server); err != nil {
			return err
		}
		if err := onLoopback(netlink.AddrReplace, address.Addr()); errors.Is(err, os.ErrPermission) {
			return api.Errorf(api.CodeInvalid, "the agent may not take the API server's address %s on lo", address.Addr()).
				WithHint("run it as root, or with the capability CAP_NET_ADMIN")
		} else if err != nil {
			return fmt.Errorf("cannot take the API server's address %s on lo: %w", address.Addr(), err)
		}
		listener, err := net.Listen("tcp", address.String())
		if err != nil {
			_ = onLoopback(netlink.AddrDel, address.Addr()) // or it would swallow the traffic
			return fmt.Errorf("cannot stand in for the API server: %w; stop what uses that port on this machine", err)
		}
		t.apiServers[address] = listener
		go t.forward(listener, api.ServiceAPIServer+"/"+address.String(), t.track)
	}
	return nil
}

func (t *Tunnel) dropAPIServers(keep []netip.AddrPort) {
	for address, listener := range t.apiServers {
		if slices.Contains(keep, address) {
			continue
		}
		_ = listener.Close()
		delete(t.apiServers, address)
		if !slices.ContainsFunc(keep, func(other netip.AddrPort) bool { return other.Addr() == address.Addr() }) {
			_ = onLoopback(netlink.AddrDel, address.Addr()) // it may be gone already
		}
	}
}

func onLoopback(change func(netlink.Link, *netlink.Addr) error, ip netip.Addr) error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return change(lo, &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(ip.BitLen(), ip.BitLen())}})
}

// checkHarmless refuses an address that this machine needs for something else.
func checkHarmless(ctx context.Context, ip netip.Addr, server string) error {
	refuse := func(what, fix string) error {
		return api.Errorf(api.CodeInvalid, "the agent cannot take the API server's address %s, because it is %s", ip, what).
			WithHint("%s; or take apiserver out of the grant's services", fix)
	}
	const readvertise = "give the API server another --advertise-address"
	if !ip.IsGlobalUnicast() {
		return refuse("not the address of another machine", readvertise)
	}
	if slices.Contains(host.Addresses(), ip) {
		return refuse("this machine's own", readvertise)
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL) // without them, taking the address fails too
	if slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Gw.Equal(ip.AsSlice()) }) {
		return refuse("this machine's gateway", readvertise)
	}
	if !slices.Contains(firstHopIPs(ctx, server), ip) {
		return nil
	}
	return refuse("this machine's own way to the muster server", "reach the server at another address or through a relay, with --server or `muster ticket --address`")
}

func firstHopIPs(ctx context.Context, server string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	hop, _, _ := transport.FirstHop(server)
	name, _, _ := net.SplitHostPort(hop)
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // a name that does not resolve is no way that could be cut
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return ips
}

func (t *Tunnel) track(s *link.Stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.apiConns, func(s *link.Stream, _ bool) bool { return s.Closed() })
	t.apiConns[s] = true
}

// Renewed closes the connections to the API server, so that their clients
// shake hands again, with their new certificate.
func (t *Tunnel) Renewed() {
	t.mu.Lock()
	conns := t.apiConns
	t.apiConns = map[*link.Stream]bool{}
	t.mu.Unlock()
	for s := range conns {
		_ = s.Close()
	}
}
