package transport

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync"

	"github.com/muster-k8s/muster/api"
)

// trust holds a client's key and its current pins, and knows the open connections that rely on those pins.
type trust struct {
	// base has the client's certificate. It never changes.
	base *tls.Config
	// quoter is nil unless [Client.QuoteWith] was called.
	quoter *quoter

	mu   sync.Mutex
	pins api.Pins
	// open has the pin under which each connection was opened.
	open map[*dialledConn]api.Pin
}

func newTrust(pins api.Pins, base *tls.Config) *trust {
	return &trust{base: base, pins: pins, open: map[*dialledConn]api.Pin{}}
}

func (t *trust) current() api.Pins {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pins
}

// set replaces the pins, and closes the connections under any other pin.
func (t *trust) set(pins api.Pins) {
	t.mu.Lock()
	t.pins = pins
	var distrusted []*dialledConn
	for conn, pin := range t.open {
		if !pins.Trusts(pin) {
			distrusted = append(distrusted, conn)
			delete(t.open, conn)
		}
	}
	t.mu.Unlock()

	// Closing the TLS connection itself would wait for a peer that does not read.
	for _, conn := range distrusted {
		_ = conn.NetConn().Close()
	}
}

// track remembers a new connection until it is closed. It closes the connection at once if the pins have changed since
// the handshake began, and no longer include the connection's pin.
func (t *trust) track(conn *dialledConn) error {
	pin := rootPin(conn.ConnectionState().PeerCertificates)

	t.mu.Lock()
	isTrusted := t.pins.Trusts(pin)
	if isTrusted {
		conn.trust = t
		t.open[conn] = pin
	}
	t.mu.Unlock()

	if !isTrusted {
		return errors.Join(errors.New("the server's root was retired during the handshake"), conn.Close())
	}
	return nil
}

func (t *trust) untrack(conn *dialledConn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, conn)
}

// configs returns the TLS settings that ask for each pin, in the order in which to try them. All of them accept every
// trusted pin. If serverID is set, they accept only that server.
func (t *trust) configs(serverID string) []*tls.Config {
	pins := t.current()
	verify := func(state tls.ConnectionState) error {
		if err := CheckPins(pins, state.PeerCertificates); err != nil {
			return err
		}
		if actual := ServerID(state.PeerCertificates[0]); serverID != "" && actual != serverID {
			return &OtherServerError{ID: actual}
		}
		return nil
	}

	var configs []*tls.Config
	for _, pin := range pins.Preferred() {
		config := t.base.Clone()
		config.VerifyConnection = verify
		config.ServerName = ServerName(pin)
		if serverID != "" {
			config.ServerName = ServerNameOf(pin, serverID)
		}
		configs = append(configs, config)
	}
	return configs
}

// Probe completes a handshake with the server at an address, as a [Client] with these pins and this key would.
func Probe(ctx context.Context, address string, pins api.Pins, key crypto.Signer) error {
	base, err := ClientConfig(pins.Signing, key)
	if err != nil {
		return err
	}

	conn, err := route{address: address}.askForEach(ctx, newTrust(pins, base).configs(""))
	if err != nil {
		return err
	}
	return conn.Close()
}

// CheckPins is like [CheckPin], but accepts each of the served pins.
func CheckPins(pins api.Pins, chain []*x509.Certificate) error {
	if claimed := rootPin(chain); pins.Trusts(claimed) {
		return CheckPin(claimed, chain)
	}
	return CheckPin(pins.Signing, chain)
}
