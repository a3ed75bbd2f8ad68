package evidence

import (
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// What the kinds that present a certificate have in common.

const maxChain = 5

// Signed is a statement's signature, and the PEM chain of the key that made it.
type Signed struct {
	Chain     string `json:"chain"`
	Signature []byte `json:"signature"`
}

// Sign signs a statement with the key of the chain's first certificate.
func Sign(chain []*x509.Certificate, key crypto.Signer, statement []byte) (Signed, error) {
	signature, err := pki.SignMessage(key, statement)
	return Signed{Chain: pki.EncodeCerts(chain...), Signature: signature}, err
}

// Verify returns the certificate and its root, if its key signed the statement,
// and [Root] finds that it may be a client's.
func (s Signed) Verify(statement []byte, roots []*x509.Certificate, now time.Time) (cert, root *x509.Certificate, err error) {
	chain, err := pki.ParseCerts(s.Chain)
	if err != nil || len(chain) > maxChain || slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return pki.CheckKey(c.PublicKey) != nil }) {
		return nil, nil, fmt.Errorf("the proof needs 1 to %d certificates with sound keys", maxChain)
	}
	if pki.VerifyMessage(chain[0], statement, s.Signature) != nil {
		return nil, nil, fmt.Errorf("the key of certificate %.200q did not sign for this member key", chain[0].Subject)
	}
	root, err = Root(chain, roots, x509.ExtKeyUsageClientAuth, now)
	return chain[0], root, err
}

// Root returns the one of the roots to which the chain leads, by CAs that allow the usage.
// It leaves the first certificate's own dates and usages to the caller, who can then name them.
func Root(chain, roots []*x509.Certificate, usage x509.ExtKeyUsage, now time.Time) (*x509.Certificate, error) {
	leaf := *chain[0]
	leaf.NotBefore, leaf.NotAfter, leaf.ExtKeyUsage, leaf.UnknownExtKeyUsage = now, now, nil, nil
	// TPMs and IEEE 802.1AR devices have a critical SAN, of forms that Go does not read.
	leaf.UnhandledCriticalExtensions = slices.DeleteFunc(slices.Clone(leaf.UnhandledCriticalExtensions),
		func(id asn1.ObjectIdentifier) bool { return id.Equal(pki.OIDSubjectAltName) })
	found, err := leaf.Verify(x509.VerifyOptions{Roots: pki.Pool(roots), Intermediates: pki.Pool(chain[1:]), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: now})
	if err != nil {
		return nil, fmt.Errorf("certificate %.200q, issued by %.200q, is not from a trusted CA: %w", leaf.Subject, leaf.Issuer, err)
	}
	return found[0][len(found[0])-1], nil
}

// CheckDates returns the refusal of a certificate that is not valid now, or nil.
func CheckDates(what string, cert *x509.Certificate, now time.Time) *api.Error {
	if now.After(cert.NotAfter) || now.Add(time.Minute).Before(cert.NotBefore) {
		return Refuse("%s has expired, or is not valid yet: it lasts from %s to %s", what, cert.NotBefore.Format(time.RFC3339), cert.NotAfter.Format(time.RFC3339))
	}
	return nil
}
