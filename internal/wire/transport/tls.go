package transport

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	// commonNamePrefix precedes the server's ID in the common name of its certificate.
	commonNamePrefix = "muster server "
	// maxClientChain limits the total size of a client's certificates. The server keeps them in memory, in parsed form,
	// for as long as the connection is open.
	maxClientChain = 16 << 10
)

// ServerConfig returns the TLS settings of a server that has one root. See [ServerCertificate].
func ServerConfig(root pki.Keypair, id string, addresses []string) (*tls.Config, error) {
	certificate, err := ServerCertificate(root, id, addresses)
	if err != nil {
		return nil, err
	}

	config := ServerSettings()
	config.Certificates = []tls.Certificate{*certificate}
	return config, nil
}

// ServerSettings returns the TLS settings of a server, without a certificate.
func ServerSettings() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The handshake proves that the client has the private key of its certificate. The server ignores everything
		// else in that certificate.
		ClientAuth:             tls.RequestClientCert,
		VerifyPeerCertificate:  checkChainSize,
		SessionTicketsDisabled: true,
		NextProtos:             []string{"http/1.1"},
	}
}

// ServerCertificate makes a new key, which exists only in memory, and certifies the key with the root. The certificate
// names the addresses for clients such as curl. muster's own clients check only the pin.
func ServerCertificate(root pki.Keypair, id string, addresses []string) (*tls.Certificate, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}

	// The certificate has the same dates as the root, and does not depend on the current time. The clock may be wrong
	// when the server starts. Also, a root that has expired must still work, so that it can be rotated.
	rootCert := root.Cert()
	profile := serverProfile(id, addresses)
	profile.TTL = api.Duration(rootCert.NotAfter.Sub(rootCert.NotBefore))
	cert, err := root.Sign(profile, key.Public(), rootCert.NotBefore)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{cert.Raw, rootCert.Raw}, PrivateKey: key, Leaf: cert}, nil
}

// serverProfile describes a server's certificate. It skips an address whose host is not an IP address, a DNS name or a
// wildcard.
func serverProfile(id string, addresses []string) api.Profile {
	profile := api.Profile{CommonName: commonNamePrefix + id, Usages: []api.Usage{api.UsageServer}}
	for _, address := range addresses {
		host, _, _ := net.SplitHostPort(address)
		if ip, err := netip.ParseAddr(host); err == nil {
			profile.IPs = append(profile.IPs, names.CanonicalIP(ip))
			continue
		}

		host = names.Normalize(host)
		if names.CheckDNS(strings.TrimPrefix(host, "*.")) == nil {
			profile.DNSNames = append(profile.DNSNames, host)
		}
	}
	return profile
}

// ServerID returns the ID in a server's certificate.
func ServerID(leaf *x509.Certificate) string {
	return strings.TrimPrefix(leaf.Subject.CommonName, commonNamePrefix)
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
			WithHint("present a self-signed certificate for the key of a member or an administrator")
	}

	key := state.PeerCertificates[0].PublicKey
	if err := pki.CheckKey(key); err != nil {
		return "", api.Errorf(api.CodeForbidden, "the client's key is refused: %v", err)
	}
	return pki.KeyID(key)
}

// ClientConfig returns the TLS settings of a client that authenticates with key, and trusts only servers with the pin.
func ClientConfig(pin api.Pin, key crypto.Signer) (*tls.Config, error) {
	cert, err := pki.KeyOnlyCert(key.Public())
	if err != nil {
		return nil, err
	}

	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}},
		ServerName:   ServerName(pin),
		// The usual verification needs a correct clock, and a host name that is still valid behind NAT. The check of
		// the pin needs neither.
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection replaces the usual verification
		VerifyConnection:   func(state tls.ConnectionState) error { return CheckPin(pin, state.PeerCertificates) },
	}, nil
}

// OtherServerError means that the server that answered has the right pin, but not the wanted ID.
type OtherServerError struct {
	// ID is the ID of the server that answered.
	ID string
}

// Error implements error. The message is meant to follow the address that was dialled.
func (e *OtherServerError) Error() string { return "it is server " + e.ID }
