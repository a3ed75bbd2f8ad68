package tpm

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

func issue(template x509.Certificate) *x509.Certificate {
	ca := must.Get(pki.NewCA("manufacturer", time.Now()))
	der := must.Get(x509.CreateCertificate(rand.Reader, &template, ca.Cert(), ca.Key.Public(), ca.Key))
	return must.Get(x509.ParseCertificate(der))
}

// sanWithTPM returns a SAN extension with the other names, followed by a directory name with the TCG's attributes.
func sanWithTPM(others ...asn1.RawValue) []pkix.Extension {
	attributes := pkix.RDNSequence{
		{{Type: []int{2, 23, 133, 2, 1}, Value: "id:00001014"}},
		{{Type: []int{2, 23, 133, 2, 2}, Value: "model"}},
		{{Type: []int{2, 23, 133, 2, 3}, Value: "id:0001"}},
	}
	directoryName := asn1.RawValue{
		Class: asn1.ClassContextSpecific, Tag: 4, IsCompound: true, Bytes: must.Get(asn1.Marshal(attributes)),
	}
	value := must.Get(asn1.Marshal(append(others, directoryName)))
	return []pkix.Extension{{Id: pki.OIDSubjectAltName, Critical: true, Value: value}}
}

func TestCertificateMayBePaddedButNotCutShortOrPrefixed(t *testing.T) {
	der := issue(x509.Certificate{}).Raw
	header := binary.BigEndian.AppendUint16([]byte{0x10, 0x01, 0x00}, uint16(len(der))) //nolint:gosec // der is short

	for name, test := range map[string]struct {
		content []byte
		parses  bool
	}{
		"exact":            {der, true},
		"padded with 0x00": {slices.Concat(der, make([]byte, 100)), true},
		"padded with 0xff": {slices.Concat(der, bytes.Repeat([]byte{0xff}, 100)), true},
		"empty":            {nil, false},
		"cut short":        {der[:len(der)-1], false},
		"TPM 1.2 header":   {slices.Concat(header, der), false},
	} {
		cert, err := parseCertificate(test.content)
		must.Equal(t, name, err == nil && bytes.Equal(cert.Raw, der), test.parses)
	}
}

func TestAnyOneMarkMakesAnEKCertificate(t *testing.T) {
	ekUsage := []asn1.ObjectIdentifier{{2, 23, 133, 8, 1}}
	serverUsage := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}

	for name, test := range map[string]struct {
		template x509.Certificate
		isEK     bool
	}{
		"EK usage":              {x509.Certificate{UnknownExtKeyUsage: ekUsage}, true},
		"manufacturer":          {x509.Certificate{ExtraExtensions: sanWithTPM()}, true},
		"only key encipherment": {x509.Certificate{KeyUsage: x509.KeyUsageKeyEncipherment}, true},
		"only key agreement":    {x509.Certificate{KeyUsage: x509.KeyUsageKeyAgreement}, true},

		"no mark":    {x509.Certificate{}, false},
		"also signs": {x509.Certificate{KeyUsage: x509.KeyUsageKeyAgreement | x509.KeyUsageDigitalSignature}, false},
		"TLS server": {x509.Certificate{KeyUsage: x509.KeyUsageKeyEncipherment, ExtKeyUsage: serverUsage}, false},
		"CA":         {x509.Certificate{UnknownExtKeyUsage: ekUsage, IsCA: true, BasicConstraintsValid: true}, false},
	} {
		must.Equal(t, name, isEKCertificate(issue(test.template)), test.isEK)
	}
}

func TestTPMAttributesAreFoundAmongOtherNames(t *testing.T) {
	dnsName := asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 2, Bytes: []byte("host.example")}
	// This otherName has the type 1.2 and a null value.
	otherName := asn1.RawValue{FullBytes: []byte{0xa0, 7, 6, 1, 42, 0xa0, 2, 5, 0}}

	want := tpmAttributes{manufacturer: "id:00001014", model: "model", version: "id:0001"}
	for name, others := range map[string][]asn1.RawValue{
		"alone":            nil,
		"after a DNS name": {dnsName},
		"after otherName":  {otherName},
	} {
		cert := issue(x509.Certificate{ExtraExtensions: sanWithTPM(others...)})
		must.Equal(t, name, readTPMAttributes(cert), want)
	}
}
