package relay

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/lib/names"
)

// This file is the relay's side of a rendezvous, in which a server and an agent learn each other's public addresses.
//
// The server connects first, proves its pin, and receives a token. It passes the token to the agent over their link,
// and the agent presents the token on a connection of its own. The relay then tells each side the address from which
// the other side has connected. So neither side can choose the address that the other side is given.

const (
	// protocolRendezvous is the ALPN name of both connections.
	protocolRendezvous = "muster-rendezvous/1"

	// RendezvousTimeout is how long a server waits for the agent.
	RendezvousTimeout = 10 * time.Second
	// lingerTimeout is how long the relay keeps a connection open after it has sent the address. Some NATs forget
	// which public port they have assigned as soon as the connection closes.
	lingerTimeout = 10 * time.Second
	// maxRendezvousBytes limits all that one side reads during a rendezvous.
	maxRendezvousBytes = 1 << 10
)

// rendezvousMessage is each of the messages of a rendezvous. Only one of its fields is set.
type rendezvousMessage struct {
	Token string         `json:"token,omitempty"`
	Peer  netip.AddrPort `json:"peer,omitzero"`
}

func newRendezvousDecoder(conn io.Reader) *json.Decoder {
	return json.NewDecoder(io.LimitReader(conn, maxRendezvousBytes))
}

// waitingServer is a server that has received a token.
type waitingServer struct {
	address netip.AddrPort
	// agent receives the address of the agent that has presented the token.
	agent chan netip.AddrPort
}

// waitingServers holds the waiting servers by their tokens. The zero value is empty.
type waitingServers struct {
	mu      sync.Mutex
	byToken map[string]*waitingServer
}

func (w *waitingServers) add(server *waitingServer) (token string) {
	w.mu.Lock()
	defer w.mu.Unlock()

	if w.byToken == nil {
		w.byToken = map[string]*waitingServer{}
	}
	token = rand.Text()
	w.byToken[token] = server
	return token
}

// take removes and returns the server with the token, so a token works only once. It returns nil if there is none.
func (w *waitingServers) take(token string) *waitingServer {
	w.mu.Lock()
	defer w.mu.Unlock()

	server := w.byToken[token]
	delete(w.byToken, token)
	return server
}

// rendezvousConfig returns TLS settings that accept a server with an allowed pin, or an agent without a certificate.
func (r *Relay) rendezvousConfig(registration *tls.Config) *tls.Config {
	config := registration.Clone()
	config.NextProtos = []string{protocolRendezvous}
	config.ClientAuth = tls.RequestClientCert
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 {
			return nil
		}
		return registration.VerifyConnection(state)
	}
	return config
}

// serveRendezvous serves either side of a rendezvous.
func (r *Relay) serveRendezvous(conn *tls.Conn) error {
	if err := conn.Handshake(); err != nil {
		return err
	}
	observed, err := netip.ParseAddrPort(conn.RemoteAddr().String())
	if err != nil {
		return err
	}
	observed = netip.AddrPortFrom(names.CanonicalIP(observed.Addr()), observed.Port())

	findPeer := r.findServer
	if len(conn.ConnectionState().PeerCertificates) > 0 {
		findPeer = r.awaitAgent
	}
	peer, err := findPeer(conn, observed)
	if err != nil {
		return err
	}

	_ = conn.SetDeadline(time.Now().Add(lingerTimeout))
	if err := json.NewEncoder(conn).Encode(rendezvousMessage{Peer: peer}); err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, conn, maxRendezvousBytes) // This returns when the other side closes the connection.
	return nil
}

// awaitAgent gives a server a token, and returns the address of the agent that presents the token.
func (r *Relay) awaitAgent(conn *tls.Conn, observed netip.AddrPort) (netip.AddrPort, error) {
	server := &waitingServer{address: observed, agent: make(chan netip.AddrPort, 1)}
	token := r.waiting.add(server)
	defer r.waiting.take(token)

	if err := json.NewEncoder(conn).Encode(rendezvousMessage{Token: token}); err != nil {
		return netip.AddrPort{}, err
	}
	select {
	case agent := <-server.agent:
		r.counts.rendezvous.Add(1)
		return agent, nil
	case <-time.After(RendezvousTimeout):
		return netip.AddrPort{}, errors.New("no agent came to a server's rendezvous")
	}
}

// findServer reads an agent's token, and returns the address of the server that was given the token.
func (r *Relay) findServer(conn *tls.Conn, observed netip.AddrPort) (netip.AddrPort, error) {
	var message rendezvousMessage
	if err := newRendezvousDecoder(conn).Decode(&message); err != nil {
		return netip.AddrPort{}, err
	}

	server := r.waiting.take(message.Token)
	if server == nil {
		return netip.AddrPort{}, errors.New("no server waits with the agent's token")
	}
	server.agent <- observed
	return server.address, nil
}
