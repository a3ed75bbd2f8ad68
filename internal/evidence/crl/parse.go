package crl

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	// maxLists limits the CRLs in a grant's own field, and those at one URL.
	maxLists = 32
	pemType  = "X509 CRL"
)

// The extensions of RFC 5280, sections 5.2 and 5.3.
var (
	oidNumber            = asn1.ObjectIdentifier{2, 5, 29, 20}
	oidReasonCode        = asn1.ObjectIdentifier{2, 5, 29, 21}
	oidDeltaIndicator    = asn1.ObjectIdentifier{2, 5, 29, 27}
	oidDistributionPoint = asn1.ObjectIdentifier{2, 5, 29, 28}
	oidCertificateIssuer = asn1.ObjectIdentifier{2, 5, 29, 29}
	oidAuthorityKeyID    = asn1.ObjectIdentifier{2, 5, 29, 35}
)

// The reason codes that do not mean a permanent revocation.
const (
	reasonHold          = 6
	reasonRemoveFromCRL = 8
)

var (
	errNoList = errors.New("it holds no CRL: expected PEM, starting with -----BEGIN X509 CRL-----; " +
		"`openssl crl -inform DER -in FILE` converts a binary file")
	errIndirect = errors.New("it is an indirect CRL, which muster does not support: " +
		"use a CRL that the issuer of the certificates has signed itself")
)

// Parse returns the lists in a download, which is one list in DER or any number of lists in PEM.
func Parse(content []byte) ([]*List, error) {
	list, derErr := ParseDER(content)
	if derErr == nil {
		return []*List{list}, nil
	}

	text, err := textfile.Read(bytes.NewReader(content), "it", len(content))
	if err != nil {
		return nil, derErr
	}
	lists, err := parsePEM(text)
	if err == nil && len(lists) == 0 {
		return nil, errors.New("it is not a CRL in DER or in PEM")
	}
	return lists, err
}

// parsePEM skips the blocks that are not CRLs, and the text between blocks.
func parsePEM(text string) ([]*List, error) {
	blocks, err := pki.PEMBlocks(text)
	if err != nil {
		return nil, err
	}

	var lists []*List
	for _, block := range blocks {
		if block.Type != pemType {
			continue
		}
		if len(lists) == maxLists {
			return nil, fmt.Errorf("it has more than %d CRLs", maxLists)
		}
		list, err := ParseDER(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("the CRL at position %d cannot be used: %w", len(lists)+1, err)
		}
		lists = append(lists, list)
	}
	return lists, nil
}

// ParseDER parses one list. It refuses a list whose entries muster might misread.
func ParseDER(der []byte) (*List, error) {
	parsed, err := parseAnyVersion(der)
	if err != nil {
		return nil, fmt.Errorf("it is damaged, or is not a CRL: %w", err)
	}

	list := &List{
		DER:        parsed.Raw,
		Issuer:     pki.DistinguishedName(parsed.RawIssuer),
		ThisUpdate: parsed.ThisUpdate,
		NextUpdate: parsed.NextUpdate,
		number:     parsed.Number,
		reasons:    make(map[string]int, len(parsed.RevokedCertificateEntries)),
		algorithm:  parsed.SignatureAlgorithm,
		signed:     parsed.RawTBSRevocationList,
		signature:  parsed.Signature,
	}
	for _, extension := range parsed.Extensions {
		if err := checkExtension(extension); err != nil {
			return nil, err
		}
		if extension.Id.Equal(oidDistributionPoint) {
			list.partition = string(extension.Value)
		}
	}

	for _, entry := range parsed.RevokedCertificateEntries {
		for _, extension := range entry.Extensions {
			if err := checkExtension(extension); err != nil {
				return nil, err
			}
		}

		serial := formatSerial(entry.SerialNumber)
		earlier, isListed := list.reasons[serial]
		isRevoked := isListed && earlier != reasonHold
		if entry.ReasonCode != reasonRemoveFromCRL && !isRevoked {
			list.reasons[serial] = entry.ReasonCode
		}
	}
	return list, nil
}

// parseAnyVersion also accepts version 1, which `openssl ca -gencrl` writes unless it is told to number its lists.
// Package x509 parses only version 2, which has the same structure after a leading version field.
func parseAnyVersion(der []byte) (*x509.RevocationList, error) {
	var outer struct{ Signed, Algorithm, Signature asn1.RawValue }
	rest, err := asn1.Unmarshal(der, &outer)
	if err != nil {
		return nil, errors.New("its encoding is not valid")
	}
	if len(bytes.TrimSpace(rest)) > 0 {
		return nil, errors.New("more data follows it")
	}
	if bytes.HasPrefix(outer.Signed.Bytes, []byte{asn1.TagInteger}) {
		return x509.ParseRevocationList(der)
	}

	signed, version2 := outer.Signed.FullBytes, []byte{asn1.TagInteger, 1, 1}
	outer.Signed.FullBytes = nil
	outer.Signed.Bytes = slices.Concat(version2, outer.Signed.Bytes)
	converted, err := asn1.Marshal(outer)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseRevocationList(converted)
	if err != nil {
		return nil, err
	}
	parsed.Raw, parsed.RawTBSRevocationList = der, signed
	return parsed, nil
}

// checkExtension checks an extension of a list or of an entry.
func checkExtension(extension pkix.Extension) error {
	switch id := extension.Id; {
	case id.Equal(oidDeltaIndicator):
		return errors.New("it is a delta CRL, which muster does not support: use the CA's complete CRL")
	case id.Equal(oidCertificateIssuer):
		return errIndirect
	case id.Equal(oidDistributionPoint):
		return checkDistributionPoint(extension.Value)
	case id.Equal(oidNumber), id.Equal(oidReasonCode), id.Equal(oidAuthorityKeyID):
		return nil
	case extension.Critical:
		return fmt.Errorf("it has the critical extension %.100s, which muster does not know", id.String())
	}
	return nil
}

// checkDistributionPoint accepts a partition of the issuer's own certificates. A serial number is unique within its
// issuer, so an entry means the same in every such partition.
func checkDistributionPoint(value []byte) error {
	const tagIndirect, tagAttributeCertificates = 4, 5

	var fields []asn1.RawValue
	if _, err := asn1.Unmarshal(value, &fields); err != nil {
		return errors.New("its issuing distribution point is damaged")
	}
	for _, field := range fields {
		isTrue := !bytes.Equal(field.Bytes, []byte{0})
		switch {
		case field.Tag == tagIndirect && isTrue:
			return errIndirect
		case field.Tag == tagAttributeCertificates && isTrue:
			return errors.New("it lists only attribute certificates: use the CA's CRL for public-key certificates")
		}
	}
	return nil
}
