package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// OIDSubjectAltName identifies the X.509 extension that holds subject alternative names (SANs).
var OIDSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}

// NewCSR returns a CSR for the profile's certificate, as DER.
func NewCSR(p api.Profile, key crypto.Signer) ([]byte, error) {
	template := &x509.CertificateRequest{Subject: subject(p), DNSNames: p.DNSNames, IPAddresses: netIPs(p.IPs)}
	return x509.CreateCertificateRequest(rand.Reader, template, key)
}

// ParseCSR parses a DER request. It checks that the request's key passes [CheckKey] and has signed the request.
func ParseCSR(der []byte) (*x509.CertificateRequest, error) {
	csr, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, fmt.Errorf("it is not a PKCS #10 request: %w", err)
	}
	if err := CheckKey(csr.PublicKey); err != nil {
		return nil, err
	}
	if err := csr.CheckSignature(); err != nil {
		return nil, errors.New("it is not signed by its own key")
	}
	return csr, nil
}

// CheckCSR refuses a request that differs from the profile in any way. The check must be complete, because a cluster's
// signer copies the content of the request into the certificate.
func CheckCSR(p api.Profile, csr *x509.CertificateRequest) error {
	for _, extension := range csr.Extensions {
		if !extension.Id.Equal(OIDSubjectAltName) {
			return fmt.Errorf("it asks for extension %s", extension.Id)
		}
	}
	return checkNames(p, csr.Subject, csr.DNSNames, csr.IPAddresses, csr.Extensions)
}

// CheckIssued refuses a certificate that differs from the profile, or that is not for the given key.
func CheckIssued(p api.Profile, key crypto.PublicKey, cert *x509.Certificate) error {
	switch {
	case !SameKey(key, cert.PublicKey):
		return errors.New("it is for another key")
	case cert.IsCA:
		return errors.New("it is a CA certificate")
	case !sameSet(cert.ExtKeyUsage, extKeyUsages(p), cmp.Compare) || len(cert.UnknownExtKeyUsage) > 0:
		return fmt.Errorf("its usages are not %v", p.Usages)
	}
	return checkNames(p, cert.Subject, cert.DNSNames, cert.IPAddresses, cert.Extensions)
}

// checkNames checks that the subject and the SANs of a request or a certificate are exactly those of the profile.
func checkNames(p api.Profile, name pkix.Name, dnsNames []string, ips []net.IP, extensions []pkix.Extension) error {
	addrs := make([]netip.Addr, len(ips))
	for i, ip := range ips {
		addrs[i], _ = netip.AddrFromSlice(ip)
	}
	// Counting the attributes catches a second common name, and any attribute of another type.
	hasOtherAttributes := len(name.Names) != 1+len(p.Groups)

	switch {
	case name.CommonName != p.CommonName || !sameSet(name.Organization, p.Groups, cmp.Compare) || hasOtherAttributes:
		return fmt.Errorf("its subject is not %q", subject(p))
	case !sameSet(dnsNames, p.DNSNames, cmp.Compare):
		return fmt.Errorf("its DNS names are not %v", p.DNSNames)
	case !sameSet(addrs, p.IPs, netip.Addr.Compare):
		return fmt.Errorf("its IP addresses are not %v", p.IPs)
	case countSANs(extensions) != len(dnsNames)+len(ips):
		return errors.New("it has an email address, a URI or another kind of SAN")
	}
	return nil
}

// countSANs counts the SANs of every kind, including the kinds that Go's parser skips. It returns -1 if the extension
// is malformed.
func countSANs(extensions []pkix.Extension) (n int) {
	for _, extension := range extensions {
		if extension.Id.Equal(OIDSubjectAltName) {
			var sans []asn1.RawValue
			if rest, err := asn1.Unmarshal(extension.Value, &sans); err != nil || len(rest) > 0 {
				return -1
			}
			n += len(sans)
		}
	}
	return n
}

func sameSet[T comparable](a, b []T, compare func(T, T) int) bool {
	return slices.Equal(slices.SortedFunc(slices.Values(a), compare), slices.SortedFunc(slices.Values(b), compare))
}

func subject(p api.Profile) pkix.Name {
	return pkix.Name{CommonName: p.CommonName, Organization: p.Groups}
}

func netIPs(addrs []netip.Addr) []net.IP {
	var ips []net.IP
	for _, addr := range addrs {
		ips = append(ips, addr.AsSlice())
	}
	return ips
}

func extKeyUsages(p api.Profile) []x509.ExtKeyUsage {
	var usages []x509.ExtKeyUsage
	if p.Has(api.UsageClient) {
		usages = append(usages, x509.ExtKeyUsageClientAuth)
	}
	if p.Has(api.UsageServer) {
		usages = append(usages, x509.ExtKeyUsageServerAuth)
	}
	return usages
}
