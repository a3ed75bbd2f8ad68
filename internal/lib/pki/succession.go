package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
)

const (
	// successionName is the common name of every certificate of succession.
	successionName = "muster root succession"
	// confirmedUnit is the organizational unit of a certificate from [Keypair.ConfirmSuccessor].
	confirmedUnit = "promoted"
)

// Pin returns the pin of the CA's key.
func (k Keypair) Pin() api.Pin { return api.PinOf(k.Cert().RawSubjectPublicKeyInfo) }

// CertifySuccessor returns a certificate of succession, in which k states that the key of next replaces its own key.
//
// The certificate is neither a CA's nor a server's, so no TLS client accepts it or anything below it. It also works for
// a CA that has expired.
func (k Keypair) CertifySuccessor(next Keypair) (*x509.Certificate, error) {
	return k.signSuccession(next, pkix.Name{CommonName: successionName})
}

// ConfirmSuccessor is like [Keypair.CertifySuccessor], and also states that the rotation can no longer be aborted.
func (k Keypair) ConfirmSuccessor(next Keypair) (*x509.Certificate, error) {
	return k.signSuccession(next, pkix.Name{CommonName: successionName, OrganizationalUnit: []string{confirmedUnit}})
}

// IsConfirmedSuccession reports whether a certificate in a verified lineage is from [Keypair.ConfirmSuccessor].
func IsConfirmedSuccession(cert *x509.Certificate) bool {
	return slices.Contains(cert.Subject.OrganizationalUnit, confirmedUnit)
}

func (k Keypair) signSuccession(next Keypair, subject pkix.Name) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:               subject,
		NotBefore:             next.Cert().NotBefore,
		NotAfter:              next.Cert().NotAfter,
		BasicConstraintsValid: true,
		// A certificate without any usage would be valid for every usage. This one rules out TLS.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping},
	}
	return create(template, k.Cert(), next.Cert().PublicKey, k.Key)
}

// Lineage is the history of a muster's roots, oldest first. Each certificate after the first one is a certificate of
// succession, which the key in the certificate before it has signed. Only the key of the first certificate matters.
type Lineage []*x509.Certificate

// Pins returns the pin of each root, oldest first. It verifies nothing.
func (l Lineage) Pins() []api.Pin {
	pins := make([]api.Pin, len(l))
	for i, cert := range l {
		pins[i] = api.PinOf(cert.RawSubjectPublicKeyInfo)
	}
	return pins
}

// Until returns the part of the lineage that ends with the pin, or nil if the lineage does not have the pin.
func (l Lineage) Until(pin api.Pin) Lineage {
	if i := slices.Index(l.Pins(), pin); i >= 0 {
		return slices.Clip(l[:i+1])
	}
	return nil
}

// Verify returns an error unless each root has certified the next one. It ignores dates.
//
// Anyone can put a root of their own in front of a lineage. So a verified lineage proves only that a root has named its
// successors, and never that a root has agreed to its predecessors.
func (l Lineage) Verify() error {
	if len(l) == 0 || len(l) > api.MaxFormerPins+1 {
		return fmt.Errorf("a lineage has from 1 to %d certificates, and this one has %d", api.MaxFormerPins+1, len(l))
	}
	for i, cert := range l[1:] {
		// A root also signs the certificates of servers, whose keys must not pass for roots.
		isServer := slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		if cert.Subject.CommonName != successionName || isServer {
			return errors.New("the lineage has a certificate that is not a certificate of succession")
		}

		predecessor := l[i]
		if err := CheckKey(predecessor.PublicKey); err != nil {
			return err
		}
		err := predecessor.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature)
		if err != nil {
			return fmt.Errorf("a certificate of succession is not signed by the root before it: %w", err)
		}
	}
	return nil
}
