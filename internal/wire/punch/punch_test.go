package punch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
	"github.com/muster-k8s/muster/test/must"
)

// This test only calls the check, and dials none of the addresses.
func TestOnlyAnotherMachinesHighPortMayBeDialled(t *testing.T) {
	for address, problem := range map[string]string{
		"127.0.0.1:40000":                "loopback",
		"127.9.9.9:40000":                "loopback",
		"[::1]:40000":                    "loopback",
		"[::ffff:127.0.0.1]:40000":       "loopback",
		"[64:ff9b::7f00:1]:40000":        "loopback",
		"169.254.169.254:40000":          "link-local",
		"[::ffff:169.254.169.254]:40000": "link-local",
		"[64:ff9b::a9fe:a9fe]:40000":     "link-local",
		"[fe80::1%eth0]:40000":           "link-local",
		"0.0.0.0:40000":                  "not the address of one machine",
		"[::]:40000":                     "not the address of one machine",
		"224.0.0.1:40000":                "not the address of one machine",
		"255.255.255.255:40000":          "not the address of one machine",
		"[fd00:ec2::254]:40000":          "metadata",
		"[fd00:ec2::254%eth0]:40000":     "metadata",
		"[::ffff:168.63.129.16]:32526":   "metadata",
		"100.100.100.200:40000":          "metadata",
		"203.0.113.7:22":                 "well-known port",
		"203.0.113.7:0":                  "well-known port",
	} {
		must.Fail(t, checkPeer(netip.MustParseAddrPort(address)), "", problem)
	}
	must.Fail(t, checkPeer(netip.AddrPort{}), "", "not the address of one machine")

	for _, address := range []string{"203.0.113.7:1024", "10.201.202.203:40000", "[2001:db8::7]:40000"} {
		must.Do(checkPeer(netip.MustParseAddrPort(address)))
	}
}

func TestNoAddressOfThisMachineMayBeDialled(t *testing.T) {
	must.Equal(t, "an address on lo is found", mayBeOwnAddress(netip.MustParseAddr("127.0.0.1")), true)
	for _, own := range host.AllAddresses() {
		must.Fail(t, checkPeer(netip.AddrPortFrom(own, 40000)), "", "an address of this machine")
	}
}

func TestListenerAcceptsOnlyThePeersIPAddress(t *testing.T) {
	fakeRelay := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer fakeRelay.Close()
	p := must.Get(openPort(t.Context(), fakeRelay.Addr().String(), false))
	defer p.close()
	must.Equal(t, "the port that the relay sees",
		addrPortOf(p.toRelay.LocalAddr()).Port(), addrPortOf(p.listener.Addr()).Port())

	dialFromIP := func(ip string) net.Conn {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}
		conn := must.Get(dialer.Dial("tcp", p.toRelay.LocalAddr().String()))
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	other, peer := dialFromIP("127.0.0.2"), dialFromIP("127.0.0.3")

	accepted := p.acceptFrom(netip.MustParseAddr("127.0.0.3"))
	defer accepted.Close()
	must.Equal(t, "the accepted connection", accepted.RemoteAddr().String(), peer.LocalAddr().String())
	_, err := other.Read(make([]byte, 1))
	must.Equal(t, "the other connection is closed", errors.Is(err, io.EOF), true)
}

func TestTTLSettlesJustBelowTheNATThatRefuses(t *testing.T) {
	const hopsToOtherNAT = 5
	var search ttlSearch
	var tried []int
	for range 8 {
		tried = append(tried, search.ttl)
		if search.ttl == 0 || search.ttl >= hopsToOtherNAT {
			search.refused()
		} else {
			search.unanswered()
		}
	}
	must.Equal(t, "TTLs", fmt.Sprint(tried), "[0 2 3 4 5 4 4 4]")
}

// linkTo returns the agent's end of a link whose server handles streams as given.
func linkTo(t *testing.T, handle link.Handler) *link.Link {
	near, far := net.Pipe()
	served := make(chan *link.Link)
	go func() { served <- must.Get(link.Serve(far, true)) }()
	agent := must.Get(link.Open(near))
	server := <-served
	t.Cleanup(agent.Close)
	t.Cleanup(server.Close)
	go server.Accept(link.MaxStreams, handle)
	return agent
}

func TestAgentNamesTheReasonForEachAnswerOfAServer(t *testing.T) {
	refusesStream := func(code api.Code) link.Handler {
		return func(string) (func(*link.Stream), error) { return nil, api.Errorf(code, "refused") }
	}
	sends := func(text string) link.Handler {
		return func(string) (func(*link.Stream), error) {
			return func(s *link.Stream) {
				_, _ = io.WriteString(s, text)
				_ = s.Close()
			}, nil
		}
	}

	for _, c := range []struct {
		server link.Handler
		want   api.RelayReason
	}{
		{refusesStream(api.CodeForbidden), api.RelayOldServer},
		{refusesStream(api.CodeRateLimited), api.RelayRateLimited},
		{sends(`{"reason": "old_relay"}`), api.RelayOldRelay},
		{sends(`{"reason": "from a later version"}`), api.RelayBlocked},
		{sends(`not JSON`), api.RelayNoRendezvous},
	} {
		_, err := Attempt(t.Context(), linkTo(t, c.server), "127.0.0.1:1")
		must.Equal(t, "reason", ReasonOf(err), c.want)
	}
}

func TestSideBehindAProxyMakesNoAttempt(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:1")
	t.Setenv("NO_PROXY", "")
	t.Setenv("no_proxy", "")
	l := linkTo(t, func(string) (func(*link.Stream), error) { return nil, api.Errorf(api.CodeForbidden, "asked") })

	_, err := Attempt(t.Context(), l, "relay.invalid:7443")
	must.Equal(t, "reason", ReasonOf(err), api.RelayAgentProxy)

	// A listener whose context has ended never dials its relay.
	ended, end := context.WithCancel(t.Context())
	end()
	via := relay.Listen(ended, relay.ListenerConfig{Address: "relay.invalid:7443", Log: slog.New(slog.DiscardHandler)})
	must.Equal(t, "the server's obstacle", Obstacle(&relay.Client{Via: via, HasRendezvous: true}), api.RelayServerProxy)
}
