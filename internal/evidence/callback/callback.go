// Package callback checks that the holder of a member key is at a given network address.
//
// A callback is not a kind of evidence. It is a second check that a grant can add to any kind, so that stolen evidence
// cannot be used from another machine. The agent calls [Listen] before it sends its evidence. The server calls [Check],
// which connects to the address in the evidence. The agent then proves its member key in a TLS handshake.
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
	// timeout limits the time for one connection and its handshake.
	timeout        = 5 * time.Second
	maxConnections = 64
)

// Listen answers callbacks on every address of this machine, until stop is called.
func Listen(port int, key crypto.Signer) (stop func(), err error) {
	cert, err := pki.KeyOnlyCert(key.Public())
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}},
		SessionTicketsDisabled: true,
	}

	listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, err
	}
	listener = netutil.LimitListener(listener, maxConnections)
	go serve(listener, config)
	return func() { _ = listener.Close() }, nil
}

func serve(listener net.Listener, config *tls.Config) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(timeout))
			_ = tls.Server(conn, config).Handshake() // the muster server reports a failure
		}()
	}
}

// Check returns nil if the holder of key answers at the address, which has the form HOST:PORT. It dials only the IP
// addresses for which mayDial returns nil, and it never uses a proxy.
//
// An answer that shows that the agent is not at the address is a refusal. No answer is a temporary error.
func Check(ctx context.Context, address string, key api.KeyID, mayDial func(netip.Addr) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	conn, err := dial(ctx, address, mayDial)
	if err != nil {
		return err
	}
	defer conn.Close()

	client := tls.Client(conn, &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // only the peer's key matters, and it is compared below
	})
	err = client.HandshakeContext(ctx)
	if isOtherProtocol(err) {
		return wrongPeerError(address, "another program answered")
	}
	if err != nil {
		return noAnswerError(address, err)
	}

	peerKey, _ := pki.KeyID(client.ConnectionState().PeerCertificates[0].PublicKey)
	if peerKey != key {
		return wrongPeerError(address, "another machine answered, with key "+peerKey.Short())
	}
	return nil
}

func dial(ctx context.Context, address string, mayDial func(netip.Addr) error) (net.Conn, error) {
	// Control runs after DNS resolution, so a host name cannot hide a forbidden IP address.
	dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return mayDial(target.Addr())
	}}

	conn, err := dialer.DialContext(ctx, "tcp", address)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return nil, refusal
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		// The agent listens before it sends its evidence, so a retry would not help.
		return nil, wrongPeerError(address, "nothing listens there")
	}
	if err != nil {
		return nil, noAnswerError(address, err)
	}
	return conn, nil
}

// isOtherProtocol reports whether a handshake failed because the peer does not speak TLS, or sent a TLS alert.
func isOtherProtocol(err error) bool {
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return true
	}
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op == "remote error"
}

func wrongPeerError(address, reason string) error {
	return api.Errorf(api.CodeEvidenceRefused, "the callback to %s did not reach this agent: %s", address, reason).
		WithHint("run the agent on the machine that the evidence names, " +
			"and check that the port is free and open to the muster server")
}

func noAnswerError(address string, err error) error {
	return api.Errorf(api.CodeUnavailable, "the callback to %s got no answer: %v", address, err).
		WithHint("open that port to the muster server")
}
