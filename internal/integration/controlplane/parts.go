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

// Generated files have the same sizes and lifetimes as the files that kubeadm and k3s generate.
const (
	caLifetime        = 10 * 365 * 24 * time.Hour
	signingKeyBits    = 2048
	presharedKeyBytes = 48
)

// caBackdate makes a new CA valid on a server whose clock is behind.
const caBackdate = time.Hour

// A part is a group of files that belong together, such as a certificate and its key.
type part interface {
	// paths returns the paths of the part's files.
	paths() []string
	// check returns an error if the part's files in the bundle cannot work. It accepts a bundle that has none of them.
	check(files Bundle) error
	// generateMissing adds the part's missing files to a checked bundle, as far as they can be generated.
	generateMissing(files Bundle, now time.Time) error
}

// authority is a CA. Its files are base.crt and base.key. The first certificate in base.crt is the CA's, and a chain
// may follow.
type authority struct {
	base       string
	commonName string
	// keyOptional allows an external CA, whose key is on no server.
	keyOptional bool
	// timeInName appends the time of creation to the common name, as k3s does.
	timeInName bool
}

func (a authority) certPath() string { return a.base + ".crt" }
func (a authority) keyPath() string  { return a.base + ".key" }
func (a authority) paths() []string  { return []string{a.certPath(), a.keyPath()} }

func (a authority) check(files Bundle) error {
	if err := checkNeeds(files, a.keyPath(), a.certPath()); err != nil {
		return err
	}
	if !files.Has(a.certPath()) {
		return nil
	}

	certs, err := pki.ParseCerts(string(files[a.certPath()]))
	if err != nil {
		return fmt.Errorf("%s: %w", a.certPath(), err)
	}
	if !certs[0].IsCA {
		return fmt.Errorf("%s is not a CA's certificate", a.certPath())
	}

	if a.keyOptional && !files.Has(a.keyPath()) {
		return nil
	}
	if err := checkNeeds(files, a.certPath(), a.keyPath()); err != nil {
		return err
	}
	key, err := parseKey(files, a.keyPath())
	if err != nil {
		return err
	}
	if !pki.SameKey(certs[0].PublicKey, key.Public()) {
		return fmt.Errorf("%s is not the key of %s", a.keyPath(), a.certPath())
	}
	return nil
}

// generateMissing does not use [pki.NewCA], which limits the path length. When k3s rotates a CA, the old CA signs the
// new CA, so the old CA must allow an intermediate.
func (a authority) generateMissing(files Bundle, now time.Time) error {
	if files.Has(a.certPath()) {
		return nil
	}

	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: a.commonName},
		NotBefore:             now.Add(-caBackdate),
		NotAfter:              now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	if a.timeInName {
		template.Subject.CommonName += fmt.Sprint("@", now.Unix())
	}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}

	files[a.certPath()] = encodePEM("CERTIFICATE", certDER)
	files[a.keyPath()] = encodePEM("EC PRIVATE KEY", keyDER)
	return nil
}

// signingKey is the key that signs service account tokens.
type signingKey struct {
	private string
	// public is the path of the public keys, or "" if the layout has no such file. The file may list earlier keys too.
	public string
}

func (s signingKey) paths() []string {
	if s.public == "" {
		return []string{s.private}
	}
	return []string{s.private, s.public}
}

func (s signingKey) check(files Bundle) error {
	if !files.Has(s.private) {
		return checkNeeds(files, s.public, s.private)
	}
	key, err := parseKey(files, s.private)
	if err != nil {
		return err
	}

	if !files.Has(s.public) {
		return nil
	}
	for block, rest := pem.Decode(files[s.public]); block != nil; block, rest = pem.Decode(rest) {
		if pki.SameKey(key.Public(), publicKeyIn(block)) {
			return nil
		}
	}
	return fmt.Errorf("%s does not hold the public key of %s", s.public, s.private)
}

// generateMissing generates an RSA key, because some programs that verify service account tokens support only RSA.
func (s signingKey) generateMissing(files Bundle, _ time.Time) error {
	if !files.Has(s.private) {
		key, err := rsa.GenerateKey(rand.Reader, signingKeyBits)
		if err != nil {
			return err
		}
		files[s.private] = encodePEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
	}

	if s.public == "" || files.Has(s.public) {
		return nil
	}
	key, err := parseKey(files, s.private)
	if err != nil {
		return err
	}
	publicDER, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return err
	}
	files[s.public] = encodePEM("PUBLIC KEY", publicDER)
	return nil
}

// publicKeyIn accepts the same forms as the API server: a public key, a certificate or a private key. It returns nil
// for any other block.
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

// presharedKey is the path of a file that has one line of random hex digits.
type presharedKey string

func (p presharedKey) paths() []string  { return []string{string(p)} }
func (presharedKey) check(Bundle) error { return nil }

func (p presharedKey) generateMissing(files Bundle, _ time.Time) error {
	if !files.Has(string(p)) {
		key := make([]byte, presharedKeyBytes)
		rand.Read(key)
		files[string(p)] = fmt.Appendf(nil, "%x\n", key)
	}
	return nil
}

// optionalFile is the path of a file that is shared if it exists, and is never generated.
type optionalFile string

func (o optionalFile) paths() []string                       { return []string{string(o)} }
func (optionalFile) check(Bundle) error                      { return nil }
func (optionalFile) generateMissing(Bundle, time.Time) error { return nil }

// checkNeeds returns an error if the bundle has the file at path, but not the file that it needs.
func checkNeeds(files Bundle, path, needed string) error {
	if files.Has(path) && !files.Has(needed) {
		return fmt.Errorf("%s is there without %s", path, needed)
	}
	return nil
}

func parseKey(files Bundle, path string) (crypto.Signer, error) {
	key, err := pki.ParseKey(string(files[path]))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

func encodePEM(blockType string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
}
