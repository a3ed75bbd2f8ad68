package crl

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"math/big"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

// The JSON names in this file are part of the stored format.

// CA identifies a certificate authority by its name and its key. All certificates of one CA give the same value, so
// it does not matter which of them a device presents.
type CA struct {
	// Name is the DER of the CA's subject, and Key is the DER of its public key.
	Name []byte `json:"name"`
	Key  []byte `json:"key"`
}

func caOf(cert *x509.Certificate) CA {
	return CA{Name: cert.RawSubject, Key: cert.RawSubjectPublicKeyInfo}
}

// String returns the CA's distinguished name.
func (ca CA) String() string { return pki.DistinguishedName(ca.Name) }

// id is unambiguous, because DER starts with its own length.
func (ca CA) id() string { return string(ca.Name) + string(ca.Key) }

// Equal reports whether two CAs have the same name and key.
func (ca CA) Equal(other CA) bool {
	return bytes.Equal(ca.Name, other.Name) && bytes.Equal(ca.Key, other.Key)
}

// Link identifies one certificate in the way that a CRL does.
type Link struct {
	// Serial is the certificate's serial number, in hex as OpenSSL prints it.
	Serial string `json:"serial"`
	Issuer CA     `json:"issuer"`
}

func (l Link) equal(other Link) bool { return l.Serial == other.Serial && l.Issuer.Equal(other.Issuer) }

func formatSerial(serial *big.Int) string {
	switch serial.Sign() {
	case 0:
		return "00"
	case -1:
		return fmt.Sprintf("-%X", serial.Bytes())
	}
	return fmt.Sprintf("%X", serial.Bytes())
}

// Chain has a device certificate first, and then every certificate of a CA above it, except the self-signed ones. If
// there are several paths to a root, it has all of them.
type Chain []Link

// NewChain returns the chain of a verified certificate. cas are the roots, and the CAs that the roots have certified.
func NewChain(cert *x509.Certificate, cas []*x509.Certificate) Chain {
	chain := Chain{linkOf(cert, cas)}
	return chain.extended(linksOf(cas))
}

// Equal reports whether two chains have the same certificates in the same order.
func (c Chain) Equal(other Chain) bool { return slices.EqualFunc(c, other, Link.equal) }

// Issuers returns the CAs of the chain.
func (c Chain) Issuers() []CA {
	var issuers []CA
	for _, link := range c {
		issuers = append(issuers, link.Issuer)
	}
	return issuers
}

// extended returns the chain with every known certificate of its CAs, and of the CAs above those.
func (c Chain) extended(certificates map[string][]Link) Chain {
	all := slices.Clone(c)
	for i := 0; i < len(all); i++ { // The loop appends to the slice.
		for _, link := range certificates[all[i].Issuer.id()] {
			if !slices.ContainsFunc(all, link.equal) {
				all = append(all, link)
			}
		}
	}
	return all
}

// linksOf returns the certificates that one of the CAs has issued to another, by the ID of the certified CA.
func linksOf(cas []*x509.Certificate) map[string][]Link {
	links := map[string][]Link{}
	for _, cert := range cas {
		others := slices.DeleteFunc(slices.Clone(cas), func(c *x509.Certificate) bool {
			return caOf(c).Equal(caOf(cert))
		})
		if link := linkOf(cert, others); link.Issuer.Key != nil {
			id := caOf(cert).id()
			links[id] = append(links[id], link)
		}
	}
	return links
}

// linkOf returns a link whose issuer has no key if none of the CAs has signed the certificate.
func linkOf(cert *x509.Certificate, cas []*x509.Certificate) Link {
	link := Link{Serial: formatSerial(cert.SerialNumber), Issuer: CA{Name: cert.RawIssuer}}
	for _, ca := range cas {
		hasName := bytes.Equal(ca.RawSubject, cert.RawIssuer)
		if hasName && ca.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil {
			link.Issuer = caOf(ca)
			break
		}
	}
	return link
}
