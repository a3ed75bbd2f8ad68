package pki

import (
	"crypto/x509/pkix"
	"encoding/asn1"
)

// DistinguishedName formats a DER-encoded name, and returns "" if the name is damaged. Unlike [pkix.Name], it keeps
// every value of a repeated attribute, so two names that differ only in such a value give different results.
func DistinguishedName(der []byte) string {
	var name pkix.RDNSequence
	_, _ = asn1.Unmarshal(der, &name) // a failure leaves the name empty
	return name.String()
}
