package evidence

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// This file has the checks that are shared by the kinds that present a certificate: kubelet, x509 and tpm.

const (
	// maxChain is the maximum number of certificates in a proof.
	maxChain = 5
	// notBeforeLeeway lets a certificate be used at once, even if the clock of its CA is slightly ahead.
	notBeforeLeeway = time.Minute
)

// Signed is a proof that the caller holds the key of a certificate.
type Signed struct {
	// Chain is PEM. The first certificate is the signer's.
	Chain string `json:"chain"`
	// Signature covers a statement that the prover and the verifier each build themselves.
	Signature []byte `json:"signature"`
}

// Sign signs a statement. The key must belong to the first certificate of the chain.
func Sign(chain []*x509.Certificate, key crypto.Signer, statement []byte) (Signed, error) {
	signature, err := pki.SignMessage(key, statement)
	return Signed{Chain: pki.EncodeCerts(chain...), Signature: signature}, err
}

// Verify checks that the key of the first certificate signed the statement, and that the chain leads to one of the
// roots through CAs that allow client authentication. It returns the certificate and its root.
//
// Like [Root], it does not check the dates and usages of the first certificate. The caller must do that.
func (s Signed) Verify(
	statement []byte, roots []*x509.Certificate, now time.Time,
) (cert, root *x509.Certificate, err error) {
	chain, err := pki.ParseCerts(s.Chain)
	if err != nil || len(chain) > maxChain || slices.ContainsFunc(chain, hasUnacceptableKey) {
		return nil, nil, fmt.Errorf("the proof needs 1 to %d certificates with strong, supported keys", maxChain)
	}

	cert = chain[0]
	if pki.VerifyMessage(cert, statement, s.Signature) != nil {
		return nil, nil, fmt.Errorf("the key of certificate %.200q did not sign for this member key", cert.Subject)
	}

	root, err = Root(chain, roots, x509.ExtKeyUsageClientAuth, now)
	return cert, root, err
}

func hasUnacceptableKey(cert *x509.Certificate) bool { return pki.CheckKey(cert.PublicKey) != nil }

// Root verifies a chain, and returns the root that the chain leads to. Every CA on the way must allow the usage.
//
// Root does not check the dates and usages of the first certificate. The caller must do that, and can then give a
// precise reason for a refusal.
func Root(chain, roots []*x509.Certificate, usage x509.ExtKeyUsage, now time.Time) (*x509.Certificate, error) {
	leaf := *chain[0]
	leaf.NotBefore, leaf.NotAfter = now, now
	leaf.ExtKeyUsage, leaf.UnknownExtKeyUsage = nil, nil

	// TPMs and IEEE 802.1AR devices have a critical SAN extension with types of names that Go does not parse. Go would
	// refuse such a certificate.
	isSAN := func(id asn1.ObjectIdentifier) bool { return id.Equal(pki.OIDSubjectAltName) }
	leaf.UnhandledCriticalExtensions = slices.DeleteFunc(slices.Clone(leaf.UnhandledCriticalExtensions), isSAN)

	paths, err := leaf.Verify(x509.VerifyOptions{
		Roots:         pki.Pool(roots),
		Intermediates: pki.Pool(SignedBelow(roots, chain[1:])),
		KeyUsages:     []x509.ExtKeyUsage{usage},
		CurrentTime:   now,
	})
	if err != nil {
		return nil, fmt.Errorf("certificate %.200q, issued by %.200q, is not from a trusted CA: %w",
			leaf.Subject, leaf.Issuer, err)
	}
	path := paths[0]
	return path[len(path)-1], nil
}

// SignedBelow returns the candidates that a root has signed, directly or through other candidates.
//
// Go searches upwards from the leaf, so an unauthenticated client could make it check 100 signatures, by sending a few
// CAs that all certify each other. This search goes downwards, and so uses only keys that a root has certified.
func SignedBelow(roots, candidates []*x509.Certificate) []*x509.Certificate {
	issuers := slices.Clone(roots)
	for i := 0; i < len(issuers); i++ {
		for _, ca := range candidates {
			isNext := bytes.Equal(ca.RawIssuer, issuers[i].RawSubject) && !slices.ContainsFunc(issuers, ca.Equal)
			if isNext && ca.CheckSignatureFrom(issuers[i]) == nil {
				issuers = append(issuers, ca)
			}
		}
	}
	return issuers[len(roots):]
}

// CheckDates returns a refusal if the certificate is not valid now, and nil otherwise. The refusal starts with the
// description.
func CheckDates(description string, cert *x509.Certificate, now time.Time) *api.Error {
	if now.After(cert.NotAfter) || now.Add(notBeforeLeeway).Before(cert.NotBefore) {
		return Refuse("%s has expired, or is not valid yet: it is valid from %s to %s",
			description, cert.NotBefore.Format(time.RFC3339), cert.NotAfter.Format(time.RFC3339))
	}
	return nil
}
