package outsidekey

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"io"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

// Signer is a private key, ECDSA or RSA. It implements [pki.OutsideKey].
type Signer struct {
	key
	public crypto.PublicKey
}

// Signer returns the signer for a URI, given the public key that is known to belong to it. It contacts nobody.
func (o *Opener) Signer(uri string, public crypto.PublicKey) (pki.OutsideKey, error) {
	k, err := o.open(uri)
	if err != nil {
		return nil, err
	}
	return &Signer{key: k, public: public}, nil
}

// FindSigner returns the signer for a URI, with the public key of the certificate that belongs to it. It finds that
// certificate by making a real signature, so a signer that it returns is known to work.
func (o *Opener) FindSigner(ctx context.Context, uri string, certs []*x509.Certificate) (pki.OutsideKey, error) {
	k, err := o.open(uri)
	if err != nil {
		return nil, err
	}

	for _, cert := range certs {
		signer := &Signer{key: k, public: cert.PublicKey}
		switch _, err := signer.sign(ctx, pki.TestDigest(), crypto.SHA256); {
		case err == nil:
			return signer, nil
		case !errors.Is(err, errOtherKey):
			return nil, k.uri.describe(err)
		}
	}
	return nil, k.otherKeyError()
}

func (k key) otherKeyError() error {
	return wrong("key %s does not belong to the certificate", k.URI()).
		WithHint("check that the URI names the CA's key, and that the certificate is that CA's")
}

// Public returns the public key.
func (s *Signer) Public() crypto.PublicKey { return s.public }

// Sign is [Signer.SignContext] for callers that have no context.
func (s *Signer) Sign(_ io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	return s.SignContext(context.Background(), digest, options)
}

// SignContext signs a digest of SHA-256, SHA-384 or SHA-512.
func (s *Signer) SignContext(ctx context.Context, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	hash := options.HashFunc()
	_, isPSS := options.(*rsa.PSSOptions)
	if _, known := hashes[hash]; !known || isPSS || len(digest) != hash.Size() {
		return nil, wrong("key %s signs only SHA-2 digests, with ECDSA or PKCS #1 v1.5", s.URI())
	}

	signature, err := s.sign(ctx, digest, hash)
	if errors.Is(err, errOtherKey) {
		return nil, s.otherKeyError()
	}
	return signature, s.uri.describe(err)
}

// sign verifies every signature, because someone may have replaced the key that the URI names.
func (s *Signer) sign(ctx context.Context, digest []byte, hash crypto.Hash) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()

	signature, err := s.backend.sign(ctx, s.public, digest, hash)
	if err != nil {
		return nil, err
	}

	var isValid bool
	switch public := s.public.(type) {
	case *ecdsa.PublicKey:
		isValid = ecdsa.VerifyASN1(public, digest, signature)
	case *rsa.PublicKey:
		isValid = rsa.VerifyPKCS1v15(public, hash, digest, signature) == nil
	}
	if !isValid {
		return nil, errOtherKey
	}
	return signature, nil
}

// hashNames are the names of a hash function in the other systems.
type hashNames struct {
	vault string
	// lastArc ends the function's object identifier, which starts with 2.16.840.1.101.3.4.2.
	lastArc int
}

var hashes = map[crypto.Hash]hashNames{
	crypto.SHA256: {"sha2-256", 1},
	crypto.SHA384: {"sha2-384", 2},
	crypto.SHA512: {"sha2-512", 3},
}
