package punch

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

// These are the services that a server offers on a link for hole punching. No service of a grant can have such a name.
const (
	// Service runs one attempt.
	Service = "@punch"
	// ReportService is followed by a slash and an [api.RelayReason]. It tells the server why the link is still relayed.
	ReportService = "@relayed"
	// APIService leads to the server's API, so that an agent whose link has moved can sync without the relay.
	APIService = "@api"
)

const (
	// attemptTimeout limits a whole attempt.
	attemptTimeout = 30 * time.Second
	// maxMessageBytes limits all that the agent reads from the server during an attempt.
	maxMessageBytes = 4 << 10
)

// message is what the server sends on a stream to [Service].
//
// The first message has either a token or a reason. After a token, a second message may follow, with the reason why the
// server's side of the attempt has failed.
type message struct {
	// Token is for the rendezvous at the relay. IPv6 says how the server has reached the relay.
	Token string `json:"token,omitempty"`
	IPv6  bool   `json:"ipv6,omitempty"`

	Reason api.RelayReason `json:"reason,omitempty"`
}

// Attempt is the agent's side of an attempt. relayAddress is the address that the agent has dialled to open the link.
// Every error is an [*Error].
func Attempt(ctx context.Context, l *link.Link, relayAddress string) (net.Conn, error) {
	if usesProxy(relayAddress) {
		return nil, &Error{Reason: api.RelayAgentProxy}
	}

	stream, err := l.Dial(Service)
	if err != nil {
		return nil, streamFailure(err)
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = stream.Close() })

	fromServer := json.NewDecoder(io.LimitReader(stream, maxMessageBytes))
	var offer message
	if err := fromServer.Decode(&offer); err != nil {
		return nil, &Error{Reason: api.RelayNoRendezvous, Err: err}
	}
	if offer.Reason != "" {
		return nil, serverFailure(offer.Reason)
	}

	conn, err := acceptOffer(ctx, relayAddress, offer)
	if ReasonOf(err) == api.RelayBlocked {
		// The server may know a more specific reason, for example if it has refused to dial.
		var result message
		if fromServer.Decode(&result) == nil && result.Reason != api.RelayBlocked {
			return nil, serverFailure(result.Reason)
		}
	}
	return conn, err
}

// streamFailure interprets the failure to open a stream to [Service]. A server that knows the service refuses the
// stream only if the link has too many streams.
func streamFailure(err error) error {
	switch api.CodeOf(err) {
	case "":
		return &Error{Reason: api.RelayNoRendezvous, Err: err}
	case api.CodeRateLimited:
		return &Error{Reason: api.RelayRateLimited, Err: err}
	default:
		return &Error{Reason: api.RelayOldServer} // The server's message would wrongly blame the grant.
	}
}

// serverFailure returns the error for a reason that the server has sent.
func serverFailure(reason api.RelayReason) error {
	if !IsKnown(reason) {
		reason = api.RelayBlocked
	}
	return &Error{Reason: reason}
}

func acceptOffer(ctx context.Context, relayAddress string, offer message) (net.Conn, error) {
	p, err := openPort(ctx, relayAddress, offer.IPv6)
	if err != nil {
		return nil, &Error{Reason: api.RelayNoRendezvous, Err: err}
	}
	defer p.close()

	rendezvous, err := relay.JoinRendezvous(p.toRelay, offer.Token)
	if err != nil {
		return nil, &Error{Reason: api.RelayNoRendezvous, Err: err}
	}
	return connectToPeer(ctx, p, rendezvous, agentSide)
}

// Report tells the server why the link is still relayed. Only the server's status output depends on it, so a failure
// is ignored.
func Report(l *link.Link, reason api.RelayReason) {
	if stream, err := l.Dial(ReportService + "/" + string(reason)); err == nil {
		_ = stream.Close()
	}
}

// Obstacle returns the reason why a server can make no attempt with a client of a relay, or "" if it can.
func Obstacle(client *relay.Client) api.RelayReason {
	switch {
	case usesProxy(client.Via.Addr().String()):
		return api.RelayServerProxy
	case !client.HasRendezvous:
		return api.RelayOldRelay
	default:
		return ""
	}
}

// Refuse answers a stream to [Service] without making an attempt.
func Refuse(stream *link.Stream, reason api.RelayReason) {
	_ = json.NewEncoder(stream).Encode(message{Reason: reason}) // An agent that gets no answer tries again later.
}

// Answer is the server's side of an attempt. The stream must belong to the link of the given client, and the caller
// closes the stream afterwards. Every error is an [*Error].
func Answer(ctx context.Context, stream *link.Stream, client *relay.Client) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	_ = stream.SetDeadline(time.Now().Add(attemptTimeout))

	conn, err := makeOffer(ctx, stream, client)
	if err != nil {
		Refuse(stream, ReasonOf(err))
	}
	return conn, err
}

func makeOffer(ctx context.Context, stream *link.Stream, client *relay.Client) (net.Conn, error) {
	// Both sides must use the same IP version. If the server lacks the agent's version, the agent may have both.
	relayAddress, ipv6 := client.Via.Addr().String(), client.UsesIPv6()
	p, err := openPort(ctx, relayAddress, ipv6)
	if err != nil {
		var otherErr error
		ipv6 = !ipv6
		p, otherErr = openPort(ctx, relayAddress, ipv6)
		if otherErr != nil {
			return nil, &Error{Reason: api.RelayNoRendezvous, Err: err}
		}
	}
	defer p.close()

	rendezvous, token, err := client.Via.StartRendezvous(p.toRelay)
	if err == nil {
		err = json.NewEncoder(stream).Encode(message{Token: token, IPv6: ipv6})
	}
	if err != nil {
		return nil, &Error{Reason: api.RelayNoRendezvous, Err: err}
	}
	return connectToPeer(ctx, p, rendezvous, serverSide)
}

// side holds what differs between the agent and the server once the rendezvous has begun.
type side struct {
	isServer    bool
	proxyReason api.RelayReason
}

var (
	agentSide  = side{proxyReason: api.RelayAgentProxy}
	serverSide = side{isServer: true, proxyReason: api.RelayServerProxy}
)

// connectToPeer learns the other side's address from the relay, checks the address, and connects.
func connectToPeer(ctx context.Context, p *port, rendezvous *relay.Rendezvous, own side) (net.Conn, error) {
	peer, err := rendezvous.Peer()
	if err != nil {
		return nil, &Error{Reason: api.RelayNoRendezvous, Err: err}
	}
	if err := checkPeer(peer); err != nil {
		return nil, &Error{Reason: api.RelayForbiddenAddress, Err: err}
	}
	if usesProxy(peer.String()) {
		return nil, &Error{Reason: own.proxyReason}
	}

	conn, err := p.connect(ctx, peer, own.isServer)
	if err != nil {
		return nil, &Error{Reason: api.RelayBlocked, Err: err}
	}
	return conn, nil
}
