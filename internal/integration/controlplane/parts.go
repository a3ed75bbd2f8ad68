package controlplane

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

// What is generated has the sizes and lives that kubeadm and k3s choose.
const (
	caLife            = 10 * 365 * 24 * time.Hour
	signingKeyBits    = 2048
	presharedKeyBytes = 48

	// backdate allows for a server whose clock is behind.
	backdate = time.Hour
)

// A part is files that belong together.
type part interface {
	paths() []string
	// check refuses those of the files that b has, if they cannot work.
	check(b Bundle) error
	// complete adds to a checked bundle what it can of the missing ones.
	complete(b Bundle, now time.Time) error
}

// authority is a CA: base.crt, which may go on with a chain, and base.key.
type authority struct {
	base, commonName string
	// keyOptional allows an external CA, whose key is on no server.
	keyOptional bool
	// dated ends the common name with the time of its making.
	dated bool
}

func (a authority) cert() string    { return a.base + ".crt" }
func (a authority) key() string     { return a.base + ".key" }
func (a authority) paths() []string { return []string{a.cert(), a.key()} }

func (a authority) check(b Bundle) error {
	if !b.has(a.cert()) {
		return b.lacks(a.cert(), a.key())
	}
	certs, err := pki.ParseCerts(string(b[a.cert()]))
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", a.cert(), err)
	case !certs[0].IsCA:
		return fmt.Errorf("%s is not a CA's certificate", a.cert())
	case !b.has(a.key()) && a.keyOptional:
		return nil
	case !b.has(a.key()):
		return b.lacks(a.key(), a.cert())
	}
	key, err := b.key(a.key())
	if err == nil && !pki.SameKey(certs[0].PublicKey, key.Public()) {
		return fmt.Errorf("%s is not the key of %s", a.key(), a.cert())
	}
	return err
}

// complete sets no path length, unlike [pki.NewCA]: k3s changes a CA by having the old one sign the new.
func (a authority) complete(b Bundle, now time.Time) error {
	if b.has(a.cert()) {
		return nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: a.commonName},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(caLife),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:     true, BasicConstraintsValid: true,
	}
	if a.dated {
		template.Subject.CommonName += fmt.Sprint("@", now.Unix())
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	b[a.cert()], b[a.key()] = encodePEM("CERTIFICATE", cert), encodePEM("EC PRIVATE KEY", der)
	return err
}

// signingKey signs service-account tokens. Its public file, if the layout has
// one, may hold earlier keys too.
type signingKey struct{ private, public string }

func (s signingKey) paths() []string {
	if s.public == "" {
		return []string{s.private}
	}
	return []string{s.private, s.public}
}

func (s signingKey) check(b Bundle) error {
	if !b.has(s.private) {
		return b.lacks(s.private, s.public)
	}
	key, err := b.key(s.private)
	if err != nil || !b.has(s.public) {
		return err
	}
	for block, rest := pem.Decode(b[s.public]); block != nil; block, rest = pem.Decode(rest) {
		if pki.SameKey(key.Public(), publicKeyIn(block)) {
			return nil
		}
	}
	return fmt.Errorf("%s does not hold the public key of %s", s.public, s.private)
}

// complete makes an RSA key, since not all who verify these tokens know another kind.
func (s signingKey) complete(b Bundle, _ time.Time) error {
	if !b.has(s.private) {
		key, err := rsa.GenerateKey(rand.Reader, signingKeyBits)
		if err != nil {
			return err
		}
		b[s.private] = encodePEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
	}
	if s.public == "" || b.has(s.public) {
		return nil
	}
	key, err := b.key(s.private)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	b[s.public] = encodePEM("PUBLIC KEY", der)
	return err
}

// publicKeyIn reads the forms that the API server does, and returns nil for any other.
func publicKeyIn(block *pem.Block) crypto.PublicKey {
	if key, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
		return key
	}
	if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
		return cert.PublicKey
	}
	if key, err := pki.ParseKey(string(pem.EncodeToMemory(block))); err == nil {
		return key.Public()
	}
	return nil
}

// presharedKey is a line of random hex digits.
type presharedKey string

func (p presharedKey) paths() []string  { return []string{string(p)} }
func (presharedKey) check(Bundle) error { return nil }

func (p presharedKey) complete(b Bundle, _ time.Time) error {
	if !b.has(string(p)) {
		key := make([]byte, presharedKeyBytes)
		rand.Read(key)
		b[string(p)] = fmt.Appendf(nil, "%x\n", key)
	}
	return nil
}

// optional is a file that is shared if it exists, and never generated.
type optional string

func (o optional) paths() []string                { return []string{string(o)} }
func (optional) check(Bundle) error               { return nil }
func (optional) complete(Bundle, time.Time) error { return nil }

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
