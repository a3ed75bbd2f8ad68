package server

import (
	"crypto/tls"
	"encoding/json"
	"net"
	"net/netip"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/punch"
	"github.com/muster-k8s/muster/internal/wire/relay"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// These tests run on loopback, where no attempt can succeed. test/e2e has attempts through real NATs.

// startWithRelay returns a server, and the same server as the clients of its relay see it.
func startWithRelay(t *testing.T) (r, via running, token string) {
	config := newConfig(t)
	listener := addRelay(t, &config)
	r = start(t, config)
	return r, r.serveRelay(t, listener), r.grant(t, "g")
}

// offer is the server's first message in an attempt.
type offer struct {
	Token  string          `json:"token"`
	Reason api.RelayReason `json:"reason"`
}

// askForAttempt returns the server's first message, and a decoder for the second message.
func askForAttempt(l *link.Link) (first offer, rest *json.Decoder) {
	rest = json.NewDecoder(must.Get(l.Dial(punch.Service)))
	must.Do(rest.Decode(&first))
	return first, rest
}

func (r running) linkOf(t *testing.T, m *machine) api.Link {
	return *must.Get(r.admin.Member(t.Context(), m.name)).Link
}

func TestServerDialsNoLoopbackAddressThatTheRelayHasSeen(t *testing.T) {
	_, via, token := startWithRelay(t)
	member := via.joined(t, "g", token)
	first, rest := askForAttempt(must.Get(member.link()))

	conn := must.Get(net.Dial("tcp", via.address))
	defer conn.Close()
	must.Get(must.Get(relay.JoinRendezvous(conn, first.Token)).Peer())

	var result offer
	must.Do(rest.Decode(&result))
	must.Equal(t, "the server's result", result.Reason, api.RelayForbiddenAddress)
}

func TestAgentLearnsTheServersAddressOnlyWithTheTokenAndOnlyOnce(t *testing.T) {
	_, via, token := startWithRelay(t)
	member := via.joined(t, "g", token)
	first, _ := askForAttempt(must.Get(member.link()))

	join := func(token string) (netip.AddrPort, error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
		conn := must.Get(dialer.Dial("tcp", via.address))
		defer conn.Close()
		return must.Get(relay.JoinRendezvous(conn, token)).Peer()
	}
	_, err := join("ANOTHERTOKEN")
	must.Fail(t, err, "")
	must.Equal(t, "the server's address", must.Get(join(first.Token)).Addr().String(), "127.0.0.1")
	_, err = join(first.Token)
	must.Fail(t, err, "")
}

func TestRelayGivesNoTokenToAServerWithAnotherPin(t *testing.T) {
	_, via, _ := startWithRelay(t)
	other := must.Get(transport.ServerConfig(start(t, newConfig(t)).roots.Signing().Keypair, "other", nil))
	conn := must.Get(transport.DialTLS(t.Context(), via.address, &tls.Config{
		NextProtos:         []string{"muster-rendezvous/1"},
		Certificates:       other.Certificates,
		InsecureSkipVerify: true, //nolint:gosec // a relay has no identity
	}))
	defer conn.Close()

	_, err := conn.Read(make([]byte, 1))
	must.Fail(t, err, "", "bad certificate")
}

func TestAttemptsAreLimitedForEachMemberAcrossItsLinks(t *testing.T) {
	_, via, token := startWithRelay(t)
	greedy, other := via.joined(t, "g", token), via.joined(t, "g", token)

	// One more attempt is allowed each minute, so a very slow run may get more than the first 8.
	var allowed int
	for ; allowed < 12; allowed++ {
		if first, _ := askForAttempt(must.Get(greedy.link())); first.Reason != "" {
			must.Equal(t, "the refusal", first.Reason, api.RelayRateLimited)
			break
		}
	}
	must.Equal(t, "about 8 attempts were allowed", allowed >= 8 && allowed < 12, true)

	first, _ := askForAttempt(must.Get(other.link()))
	must.Equal(t, "another member's refusal", first.Reason, "")
}

func TestPendingMemberGetsNoAttempt(t *testing.T) {
	r, via, _ := startWithRelay(t)
	pending := via.joined(t, "manual", r.grant(t, "manual", "approval: manual"))
	first, _ := askForAttempt(must.Get(pending.link()))
	must.Equal(t, "the answer", first, offer{Reason: api.RelayNotActive})
}

func TestLinkMovesOnlyToAConnectionThatHolePunchingHasMade(t *testing.T) {
	r, via, token := startWithRelay(t)
	member := via.joined(t, "g", token)
	l := must.Get(member.link())

	for _, address := range []string{via.address, r.address} {
		client := must.Get(transport.NewClient([]string{address}, r.pin, member.key))
		_, err := client.Upgrade(t.Context(), api.PathLinkMove, api.LinkProtocol)
		must.Fail(t, err, api.CodeInvalid, "hole punching has not made this connection")
		client.Close()
	}
	_, err := l.Dial(punch.APIService)
	must.Fail(t, err, api.CodeForbidden)
}

func TestServerShowsOnlyReasonsThatItKnows(t *testing.T) {
	r, via, token := startWithRelay(t)
	member := via.joined(t, "g", token)
	l := must.Get(member.link())

	punch.Report(l, api.RelayAgentProxy)
	punch.Report(l, "<b>made up</b>")
	must.Equal(t, "reason", r.linkOf(t, member).RelayReason, api.RelayAgentProxy)
}

func TestLinkOfAnAgentThatNeverMentionsHolePunchingStaysRelayed(t *testing.T) {
	r, via, token := startWithRelay(t)
	member := via.joined(t, "g", token)
	l := must.Get(member.link())

	lab.Await(t, "the agent to count as old", func() error {
		return errorUnless(r.linkOf(t, member).RelayReason == api.RelayOldAgent)
	})
	mustBeUp(t, l)
}

func TestLinkThroughARelayWithoutARendezvousStaysRelayed(t *testing.T) {
	config := newConfig(t)
	listener := addRelay(t, &config)
	r := start(t, config)
	member := r.joined(t, "g", r.grant(t, "g"))

	// The test plays a relay that does not know the newer ALPN name.
	relayEnd := must.Get(link.Serve(r.acceptRegistration(listener), false))
	defer relayEnd.Close()
	stream := must.Get(relayEnd.Dial("192.0.2.1:40000"))
	member.client = member.client.Over(stream.WithAddrs(listener.Addr(), listener.Addr()))
	l := must.Get(member.link())

	first, _ := askForAttempt(l)
	must.Equal(t, "the answer", first, offer{Reason: api.RelayOldRelay})
	must.Equal(t, "the reason", r.linkOf(t, member).RelayReason, api.RelayOldRelay)
	mustBeUp(t, l)
}
