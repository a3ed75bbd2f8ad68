// Package callback shows that the holder of a member key is at an address:
// the server connects there, and the agent proves its key in a TLS handshake.
package callback

import (
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	// timeout bounds the connection and its handshake.
	timeout        = 5 * time.Second
	maxConnections = 64
)

// Listen answers callbacks on every address of this machine, until stop is called.
func Listen(port int, key crypto.Signer) (stop func(), err error) {
	cert, err := pki.Wrap(key.Public())
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, err
	}
	listener = netutil.LimitListener(listener, maxConnections)
	config := &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}}, SessionTicketsDisabled: true}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_ = conn.SetDeadline(time.Now().Add(timeout))
				_ = tls.Server(conn, config).Handshake() // the caller judges it
			}()
		}
	}()
	return func() { _ = listener.Close() }, nil
}

// Check returns nil if the holder of key answers at HOST:PORT. It dials only
// the IP addresses for which mayDial returns nil, and uses no proxy.
func Check(ctx context.Context, address string, key api.KeyID, mayDial func(netip.Addr) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// Control sees the address after DNS.
	dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return mayDial(target.Addr())
	}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		// The agent listens before it sends its evidence.
		return elsewhere(address, "nothing listens there")
	} else if err != nil {
		return unanswered(address, err)
	}
	defer conn.Close()

	secure := tls.Client(conn, &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}) //nolint:gosec // only the key counts, and is compared below
	err = secure.HandshakeContext(ctx)
	alert, _ := errors.AsType[*net.OpError](err)
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS || alert != nil && alert.Op == "remote error" {
		return elsewhere(address, "another program answered")
	} else if err != nil {
		return unanswered(address, err)
	}
	if answered, _ := pki.KeyID(secure.ConnectionState().PeerCertificates[0].PublicKey); answered != key {
		return elsewhere(address, "another machine answered, with key "+answered.Short())
	}
	return nil
}

func elsewhere(address, why string) error {
	return api.Errorf(api.CodeEvidenceRefused, "the callback to %s did not reach this agent: %s", address, why).
		WithHint("run the agent on the machine that the evidence names, with that port free, and open to the muster server")
}

func unanswered(address string, err error) error {
	return api.Errorf(api.CodeUnavailable, "the callback to %s got no answer: %v", address, err).WithHint("open that port to the muster server")
}
