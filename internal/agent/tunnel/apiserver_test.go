package tunnel

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/must"
)

// plainRedirector implements redirector without changing the machine's routing. test/e2e tests the real
// implementation, in network namespaces.
type plainRedirector struct {
	// direct is the address to which direct connections go.
	direct string
}

func (p plainRedirector) open(_ context.Context, address netip.AddrPort, _ string) (redirect, error) {
	listener, err := net.Listen("tcp", address.String())
	return plainRedirect{Listener: listener, direct: p.direct}, err
}

func (plainRedirector) removeLeftovers() {}

type plainRedirect struct {
	net.Listener
	direct string
}

func (r plainRedirect) dialDirect(ctx context.Context) (*net.TCPConn, func(), error) {
	conn, err := link.DialTCP(ctx, net.Dialer{}, r.direct)
	return conn, func() {}, err
}

func openWithoutRouting(t *testing.T) *Tunnel {
	tunnel, _ := openTunnel(t, nil, nil)
	tunnel.apiServers.redirector = plainRedirector{}
	return tunnel
}

// mustBeClosed checks that the other end has closed a connection, which would otherwise echo a byte.
func mustBeClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	_, _ = conn.Write([]byte("x"))
	awaitClosed(t, conn)
}

// awaitClosed waits until the other end closes a connection, and checks that it sends nothing before that.
func awaitClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := conn.Read(make([]byte, 1))
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection is still open: %v", err)
	}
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
	tunnel := openWithoutRouting(t)
	first, second := reservedAddress(t), reservedAddress(t)

	must.Do(applyAPIServers(t, tunnel, first, second))
	mustReach(t, dial(t, first), "apiserver/"+first)

	must.Do(applyAPIServers(t, tunnel, second))
	must.Equal(t, "the first port is free", isFree(first), true)
	mustReach(t, dial(t, second), "apiserver/"+second)

	tunnel.Close()
	must.Equal(t, "the second port is free", isFree(second), true)
}

func TestRenewalClosesOnlyTheConnectionsToTheAPIServer(t *testing.T) {
	tunnel := openWithoutRouting(t)
	address := reservedAddress(t)
	must.Do(applyAPIServers(t, tunnel, address))
	forward := must.Get(tunnel.Forward(api.Service{Name: "registry", Address: anyPort}))

	toAPIServer, toRegistry := dial(t, address), dial(t, forward.String())
	mustReach(t, toAPIServer, "apiserver/"+address)
	mustReach(t, toRegistry, "registry")

	tunnel.CloseAPIServerConns()

	mustBeClosed(t, toAPIServer)
	mustEcho(t, toRegistry)
	mustReach(t, dial(t, address), "apiserver/"+address)
}

func TestLoopbackAddressIsNeverRedirected(t *testing.T) {
	for _, ip := range []string{"127.0.0.2", "::1"} {
		err := checkSafeToRedirect(netip.AddrPortFrom(netip.MustParseAddr(ip), 6443), nil)
		must.Fail(t, err, api.CodeInvalid, "not the address of another machine")
	}
}

func TestKernelsBefore513DoNotRouteByPortAfterNAT(t *testing.T) {
	for release, want := range map[string]bool{
		"4.18.0-553.el8_10.x86_64": false,
		"5.10.0-33-amd64":          false,
		"5.13.0":                   true,
		"6.1.0-28-cloud-amd64":     true,
	} {
		must.Equal(t, release, routesByPortAfterNAT(release), want)
	}
}
