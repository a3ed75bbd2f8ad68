package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
)

const (
	minRSABits = 2048
	maxRSABits = 8192
)

// NewKey generates a P-256 key. That is the one key type that every Kubernetes component accepts.
func NewKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// CheckKey refuses a public key that is too weak, or so large that verifying its signatures would be slow.
func CheckKey(key crypto.PublicKey) error {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P224() {
			return errors.New("curve P-224 is too weak: use P-256")
		}
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < minRSABits || bits > maxRSABits {
			return fmt.Errorf("an RSA key must have %d to %d bits, and this one has %d", minRSABits, maxRSABits, bits)
		}
	case ed25519.PublicKey:
	default:
		return fmt.Errorf("keys of type %T are not supported: use ECDSA, Ed25519 or RSA", key)
	}
	return nil
}

// KeyID returns the ID of a public key.
func KeyID(key crypto.PublicKey) (api.KeyID, error) {
	spki, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return "", err
	}
	return api.KeyIDOf(spki), nil
}

// SameKey reports whether two public keys are equal.
func SameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

// Fingerprint returns the SHA-256 of a certificate's DER, in hex. The API server identifies a client certificate by the
// same hash.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

// SignMessage signs a message. It uses SHA-256 for an ECDSA key, SHA-256 with PKCS #1 v1.5 for an RSA key, and pure
// Ed25519 for an Ed25519 key.
func SignMessage(key crypto.Signer, message []byte) ([]byte, error) {
	hash := crypto.SHA256
	if _, ok := key.Public().(ed25519.PublicKey); ok {
		hash = 0 // Ed25519 hashes the message itself
	}
	return crypto.SignMessage(key, rand.Reader, message, hash)
}

// VerifyWithKey checks that [SignMessage] made the signature with the private half of the key.
func VerifyWithKey(key crypto.PublicKey, message, signature []byte) error {
	holder := &x509.Certificate{PublicKey: key}
	switch key.(type) {
	case *ecdsa.PublicKey:
		holder.PublicKeyAlgorithm = x509.ECDSA
	case *rsa.PublicKey:
		holder.PublicKeyAlgorithm = x509.RSA
	case ed25519.PublicKey:
		holder.PublicKeyAlgorithm = x509.Ed25519
	}
	return VerifyMessage(holder, message, signature)
}

// VerifyMessage checks that [SignMessage] made the signature with the certificate's key.
func VerifyMessage(cert *x509.Certificate, message, signature []byte) error {
	algorithms := map[x509.PublicKeyAlgorithm]x509.SignatureAlgorithm{
		x509.ECDSA:   x509.ECDSAWithSHA256,
		x509.RSA:     x509.SHA256WithRSA,
		x509.Ed25519: x509.PureEd25519,
	}
	return cert.CheckSignature(algorithms[cert.PublicKeyAlgorithm], message, signature)
}
