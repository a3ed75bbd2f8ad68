package relay

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"time"
)

// Rendezvous is the server's or the agent's side of a rendezvous. rendezvous.go describes the steps.
//
// It runs on a TCP connection to the relay that the caller has opened, because the caller must control the local port.
// The caller also closes that connection.
type Rendezvous struct {
	messages *json.Decoder
}

// StartRendezvous starts a rendezvous as the server. It returns the token that the agent needs.
func (l *Listener) StartRendezvous(conn net.Conn) (r *Rendezvous, token string, err error) {
	certificate, err := l.acceptedCertificate()
	if err != nil {
		return nil, "", err
	}
	r = &Rendezvous{messages: newRendezvousDecoder(secureRendezvous(conn, certificate))}

	var message rendezvousMessage
	if err := r.messages.Decode(&message); err != nil {
		return nil, "", err
	}
	if message.Token == "" {
		return nil, "", errors.New("the relay sent no token")
	}
	return r, message.Token, nil
}

// JoinRendezvous joins a server's rendezvous as the agent.
func JoinRendezvous(conn net.Conn, token string) (*Rendezvous, error) {
	secured := secureRendezvous(conn)
	err := json.NewEncoder(secured).Encode(rendezvousMessage{Token: token})
	return &Rendezvous{messages: newRendezvousDecoder(secured)}, err
}

// secureRendezvous adds TLS and the deadline for the whole rendezvous to a connection.
func secureRendezvous(conn net.Conn, certificates ...tls.Certificate) *tls.Conn {
	_ = conn.SetDeadline(time.Now().Add(helloTimeout + RendezvousTimeout))
	return tls.Client(conn, clientConfig([]string{protocolRendezvous}, certificates...))
}

// Peer waits for the other side, and returns the address at which the relay says that it sees the other side. A relay
// is not trusted, so the caller must check the address before it dials.
func (r *Rendezvous) Peer() (netip.AddrPort, error) {
	var message rendezvousMessage
	err := r.messages.Decode(&message)
	return message.Peer, err
}
