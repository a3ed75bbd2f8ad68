// Package transport is how anything talks to a server: TLS 1.3, in which the
// client checks the pin and proves its key, and then JSON over HTTP.
package transport

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	// commonName is followed by the server's ID.
	commonName = "muster server "
	// maxClientChain limits a client's certificates, which its connection keeps, parsed.
	maxClientChain = 16 << 10
)

// ServerConfig returns the TLS settings of a server, with a new key that is
// certified by the root and lives in memory alone. The certificate names the
// addresses for the sake of clients such as curl; muster's own go by the pin.
func ServerConfig(root pki.Keypair, id string, addresses []string) (*tls.Config, error) {
	profile := api.Profile{
		CommonName: commonName + id, Usages: []api.Usage{api.UsageServer},
		TTL: api.Duration(root.Cert().NotAfter.Sub(root.Cert().NotBefore)),
	}
	for _, address := range addresses {
		host, _, _ := net.SplitHostPort(address)
		if ip, err := netip.ParseAddr(host); err == nil {
			profile.IPs = append(profile.IPs, names.Plain(ip))
		} else if host = names.Normalize(host); names.CheckDNS(host) == nil {
			profile.DNSNames = append(profile.DNSNames, host)
		}
	}
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	// It has the root's dates. The clock may be wrong at a start, and the root,
	// which never changes, has to serve past the end of its own certificate.
	cert, err := root.Sign(profile, key.Public(), root.Cert().NotBefore)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw, root.Cert().Raw}, PrivateKey: key, Leaf: cert}},
		// The handshake proves that the client holds the certificate's key.
		// Nothing else in that certificate counts.
		ClientAuth:             tls.RequestClientCert,
		VerifyPeerCertificate:  checkChainSize,
		SessionTicketsDisabled: true,
		NextProtos:             []string{"http/1.1"},
	}, nil
}

func checkChainSize(chain [][]byte, _ [][]*x509.Certificate) error {
	size := 0
	for _, cert := range chain {
		size += len(cert)
	}
	if size > maxClientChain {
		return fmt.Errorf("the client's certificates have %d bytes, and the limit is %d", size, maxClientChain)
	}
	return nil
}

// PeerKey returns the ID of the key that the client proved in the handshake.
func PeerKey(state *tls.ConnectionState) (api.KeyID, error) {
	if state == nil || len(state.PeerCertificates) == 0 {
		return "", api.Errorf(api.CodeForbidden, "the connection has no client certificate").
			WithHint("present a self-signed one, for a member's or an administrator's key")
	}
	key := state.PeerCertificates[0].PublicKey
	if err := pki.CheckKey(key); err != nil {
		return "", api.Errorf(api.CodeForbidden, "the client's key is refused: %v", err)
	}
	return pki.KeyID(key)
}

// ClientConfig returns the TLS settings with which the holder of key talks to
// the server that has the pin.
func ClientConfig(pin api.Pin, key crypto.Signer) (*tls.Config, error) {
	cert, err := pki.Wrap(key.Public())
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}},
		ServerName:   ServerName(pin),
		// The usual check needs a host name that survives NAT, and a clock
		// that is right. The pin needs neither.
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection takes its place
		VerifyConnection:   func(state tls.ConnectionState) error { return CheckPin(pin, state.PeerCertificates) },
	}, nil
}

// PinError means that what answered is not the server that the client knows.
type PinError struct {
	Want, Saw api.Pin
	// Subject and Issuer are those of the certificate that was presented.
	Subject, Issuer string
}

func (e *PinError) Error() string {
	if e.Saw == e.Want {
		return fmt.Sprintf("its certificate (subject %.100q) is not signed by the root with the pin %s: something is posing as the server", e.Subject, e.Want)
	}
	return fmt.Sprintf("its pin is %s (subject %.100q, issuer %.100q), and %s was expected: it is another server, or something intercepts TLS",
		e.Saw, e.Subject, e.Issuer, e.Want)
}

// ServerName is what a client asks for in its first TLS message, so that a
// relay can tell which server it wants.
func ServerName(pin api.Pin) string { return fmt.Sprintf("%x.%x.muster.invalid", pin[:16], pin[16:]) }

// ServerNameOf is [ServerName] for one of the servers that share a pin.
func ServerNameOf(pin api.Pin, id string) string { return id + "." + ServerName(pin) }

// ServerID returns the ID in a server's certificate.
func ServerID(leaf *x509.Certificate) string {
	return strings.TrimPrefix(leaf.Subject.CommonName, commonName)
}

// OtherServerError means that a server answered that has the pin, but not the ID that was wanted.
type OtherServerError struct{ ID string }

func (e *OtherServerError) Error() string { return "it is server " + e.ID }

// onlyServer returns a client's settings for the one server with this ID.
func onlyServer(config *tls.Config, pin api.Pin, id string) *tls.Config {
	narrowed := config.Clone()
	narrowed.ServerName = ServerNameOf(pin, id)
	narrowed.VerifyConnection = func(state tls.ConnectionState) error {
		if err := config.VerifyConnection(state); err != nil {
			return err
		} else if saw := ServerID(state.PeerCertificates[0]); saw != id {
			return &OtherServerError{ID: saw}
		}
		return nil
	}
	return narrowed
}

// CheckPin returns a [*PinError] unless the chain is a server's under the pin.
func CheckPin(pin api.Pin, chain []*x509.Certificate) error {
	leaf, root := chain[0], chain[len(chain)-1]
	saw := api.PinOf(root.RawSubjectPublicKeyInfo)
	if saw == pin && leaf.CheckSignatureFrom(root) == nil && slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		return nil
	}
	return &PinError{Want: pin, Saw: saw, Subject: leaf.Subject.String(), Issuer: leaf.Issuer.String()}
}
