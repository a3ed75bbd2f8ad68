package tunnel

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// recordedIPs implements localIPs without changing the machine. test/e2e tests the real implementation, in a network
// namespace.
type recordedIPs struct {
	added   map[netip.Addr]bool
	refusal error
}

func (r *recordedIPs) add(_ context.Context, ip netip.Addr, _ string) error {
	if r.refusal == nil {
		r.added[ip] = true
	}
	return r.refusal
}

func (r *recordedIPs) remove(ip netip.Addr) { delete(r.added, ip) }

func openWithRecordedIPs(t *testing.T) (*Tunnel, *recordedIPs) {
	tunnel, _ := openTunnel(t, nil, nil)
	ips := &recordedIPs{added: map[netip.Addr]bool{}}
	tunnel.apiServers.localIPs = ips
	return tunnel, ips
}

func applyAPIServers(t *testing.T, tunnel *Tunnel, addresses ...string) error {
	var plan api.Plan
	for _, address := range addresses {
		plan.APIServers = append(plan.APIServers, netip.MustParseAddrPort(address))
	}
	_, err := tunnel.Apply(t.Context(), plan, "")
	return err
}

func TestAPIServerListenersFollowThePlan(t *testing.T) {
	tunnel, ips := openWithRecordedIPs(t)
	first, second := reservedAddress(t), reservedAddress(t)

	must.Do(applyAPIServers(t, tunnel, first, second))
	mustReach(t, dial(t, first), "apiserver/"+first)

	// Both addresses have the same IP, so the IP is still needed.
	must.Do(applyAPIServers(t, tunnel, second))
	must.Equal(t, "the first port is free", isFree(first), true)
	must.Equal(t, "added IPs", len(ips.added), 1)
	mustReach(t, dial(t, second), "apiserver/"+second)

	tunnel.Close()
	must.Equal(t, "the second port is free", isFree(second), true)
	must.Equal(t, "added IPs after Close", len(ips.added), 0)
}

func TestIPIsRemovedAgainIfItsPortIsInUse(t *testing.T) {
	tunnel, ips := openWithRecordedIPs(t)

	err := applyAPIServers(t, tunnel, startService(t, "other"))
	must.Fail(t, err, "", "cannot listen on the API server's address")
	must.Equal(t, "added IPs", len(ips.added), 0)
}

func TestRefusedIPGetsNoListener(t *testing.T) {
	tunnel, ips := openWithRecordedIPs(t)
	ips.refusal = errors.New("it is the gateway")
	address := reservedAddress(t)

	must.Fail(t, applyAPIServers(t, tunnel, address), "", "it is the gateway")
	must.Equal(t, "the port is free", isFree(address), true)
}

func TestRenewalClosesOnlyTheConnectionsToTheAPIServer(t *testing.T) {
	tunnel, _ := openWithRecordedIPs(t)
	address := reservedAddress(t)
	must.Do(applyAPIServers(t, tunnel, address))
	forward := must.Get(tunnel.Forward(api.Service{Name: "registry", Address: anyPort}))

	toAPIServer, toRegistry := dial(t, address), dial(t, forward.String())
	mustReach(t, toAPIServer, "apiserver/"+address)
	mustReach(t, toRegistry, "registry")

	tunnel.CloseAPIServerConns()

	// A connection that was still open would echo this byte.
	_, _ = toAPIServer.Write([]byte("x"))
	_, err := toAPIServer.Read(make([]byte, 1))
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection to the API server is still open: %v", err)
	}
	mustEcho(t, toRegistry)
	mustReach(t, dial(t, address), "apiserver/"+address)
}

func TestLoopbackAddressIsNeverRedirected(t *testing.T) {
	for _, ip := range []string{"127.0.0.2", "::1"} {
		err := checkSafeToRedirect(t.Context(), netip.MustParseAddr(ip), "127.0.0.1:7443")
		must.Fail(t, err, api.CodeInvalid, "not the address of another machine")
	}
}
