package tunnel

import (
	"log/slog"
	"net/netip"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/must"
)

// openWithoutLink returns a tunnel whose plan allows the fallback, and the address that it redirects.
func openWithoutLink(t *testing.T) (*Tunnel, string) {
	tunnel := must.Get(Open(nil, nil, new(link.Set), slog.New(slog.DiscardHandler)))
	tunnel.apiServers.redirector = plainRedirector{direct: startService(t, "direct")}
	t.Cleanup(tunnel.Close)

	address := reservedAddress(t)
	plan := api.Plan{APIServers: []netip.AddrPort{netip.MustParseAddrPort(address)}, DirectFallback: true}
	must.Get(tunnel.Apply(t.Context(), plan, ""))
	return tunnel, address
}

func TestDirectConnectionsEndWhenTheGrantStopsAllowingThem(t *testing.T) {
	t.Parallel()
	tunnel, address := openWithoutLink(t)
	direct := dial(t, address)
	mustReach(t, direct, "direct")

	must.Do(applyAPIServers(t, tunnel, address))

	awaitClosed(t, direct)
	mustBeClosed(t, dial(t, address))
}

func TestDirectConnectionsAreLimited(t *testing.T) {
	t.Parallel()
	_, address := openWithoutLink(t)
	for range link.MaxStreams {
		mustReach(t, dial(t, address), "direct")
	}
	mustBeClosed(t, dial(t, address))
}

func TestRefusalOverALinkDoesNotStartTheFallback(t *testing.T) {
	tunnel, address := openWithoutLink(t)
	agentEnd, serverEnd := linkPair(t)
	go serverEnd.Accept(link.MaxStreams, func(string) (func(*link.Stream), error) {
		serverEnd.Close() // This is how a revocation ends a link.
		return nil, api.Errorf(api.CodeRevoked, "the member is revoked")
	})
	t.Cleanup(tunnel.forwarder.links.Add(agentEnd))

	mustBeClosed(t, dial(t, address))
}
