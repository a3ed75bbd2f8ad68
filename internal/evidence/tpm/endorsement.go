package tpm

import (
	"context"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// slot is where the TCG's EK Credential Profile puts one type of EK.
type slot struct {
	certificate, persistent tpm2.TPMHandle
	template                tpm2.TPMTPublic
}

var slots = []slot{
	{0x01c00002, 0x81010001, tpm2.RSAEKTemplate},
	{0x01c0000a, 0x81010002, tpm2.ECCEKTemplate},
	{0x01c00016, 0x81010016, p384Template()},
}

// p384Template is the profile's H-3.
func p384Template() tpm2.TPMTPublic {
	template := tpm2.ECCEKTemplate
	template.NameAlg, template.ObjectAttributes.UserWithAuth = tpm2.TPMAlgSHA384, true
	template.AuthPolicy.Buffer, _ = hex.DecodeString("b26e7d28d11a50bc53d882bcf5fd3a1a074148bb35d3b4e4cb1c0ad9bde419cacb47ba09699646150f9fc000f3f80e12")
	template.Parameters = tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{
		CurveID: tpm2.TPMECCNistP384,
		Symmetric: tpm2.TPMTSymDefObject{
			Algorithm: tpm2.TPMAlgAES, KeyBits: tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, tpm2.TPMKeyBits(256)), Mode: tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
		},
	})
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{})
	return template
}

// load prefers the key that the maker left in place, since deriving an RSA key is slow.
func (s slot) load(t transport.TPM) (object, error) {
	if read, err := (tpm2.ReadPublic{ObjectHandle: s.persistent}).Execute(t); err == nil {
		if public, err := read.OutPublic.Contents(); err == nil && public.Type == s.template.Type && public.ObjectAttributes.Decrypt {
			return object{tpm2.NamedHandle{Handle: s.persistent, Name: read.Name}, public}, nil
		}
	}
	return derive(t, tpm2.TPMRHEndorsement, s.template)
}

// readCertificate returns nil if the slot has none.
func (s slot) readCertificate(t transport.TPM) (content []byte, err error) {
	const chunk = 512 // every TPM takes this much at a time
	index, err := tpm2.NVReadPublic{NVIndex: s.certificate}.Execute(t)
	if errors.Is(err, tpm2.TPMRCHandle) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	public, err := index.NVPublic.Contents()
	if err != nil || !public.Attributes.Written {
		return nil, err
	}
	named := tpm2.NamedHandle{Handle: s.certificate, Name: index.NVName}
	for offset, size := uint16(0), uint16(0); offset < public.DataSize; offset += size {
		size = min(chunk, public.DataSize-offset)
		read, err := tpm2.NVRead{AuthHandle: named, NVIndex: named, Size: size, Offset: offset}.Execute(t)
		if err != nil {
			return nil, err
		}
		content = append(content, read.Data.Buffer...)
	}
	return content, nil
}

// endorsement is one EK of a TPM, as the TPM has it.
type endorsement struct {
	// Public is a TPMT_PUBLIC.
	Public      []byte `json:"public"`
	Certificate []byte `json:"certificate,omitempty"`

	slot slot
}

// endorsements returns an EK of each type that the TPM has.
func endorsements(t transport.TPM) (all []endorsement, err error) {
	var unsupported error
	for _, s := range slots {
		o, err := s.load(t)
		if refusal, ok := errors.AsType[tpm2.TPMRC](err); ok && !refusal.IsWarning() {
			unsupported = err
			continue
		} else if err != nil {
			return nil, err
		}
		o.unload(t)
		certificate, err := s.readCertificate(t)
		if err != nil {
			return nil, fmt.Errorf("cannot read the certificate of its endorsement key: %w", err)
		}
		all = append(all, endorsement{Public: tpm2.Marshal(o.public), Certificate: certificate, slot: s})
	}
	if all == nil {
		return nil, fmt.Errorf("it has no endorsement key: %w", unsupported)
	}
	return all, nil
}

// EK describes an endorsement key.
type EK struct {
	Hash api.KeyID `json:"hash"`
	// Type is as in "rsa-2048" and "ecc-256".
	Type string `json:"type"`
	// Issuer is that of its certificate, if it has one.
	Issuer string `json:"issuer,omitempty"`

	public *tpm2.TPMTPublic
	cert   *x509.Certificate
}

// parse leaves out a certificate that cannot be read: the key may be listed by its hash.
func (e endorsement) parse() (ek EK, err error) {
	if ek.public, ek.Hash, err = parsePublic(e.Public); err != nil {
		return ek, err
	}
	switch key, _ := tpm2.Pub(*ek.public); key := key.(type) {
	case *rsa.PublicKey:
		ek.Type = fmt.Sprint("rsa-", key.N.BitLen())
	case *ecdsa.PublicKey:
		ek.Type = fmt.Sprint("ecc-", key.Params().BitSize)
	}
	// The index is often longer than the certificate, and padded.
	var first asn1.RawValue
	if _, err := asn1.Unmarshal(e.Certificate, &first); err == nil {
		if cert, err := x509.ParseCertificate(first.FullBytes); err == nil {
			ek.cert, ek.Issuer = cert, cert.Issuer.String()
		}
	}
	return ek, nil
}

// parsePublic reads the TPMT_PUBLIC of a sound key.
func parsePublic(raw []byte) (*tpm2.TPMTPublic, api.KeyID, error) {
	public, err := tpm2.Unmarshal[tpm2.TPMTPublic](raw)
	if err != nil {
		return nil, "", err
	}
	key, err := tpm2.Pub(*public)
	if err == nil {
		err = pki.CheckKey(key)
	}
	if err != nil {
		return nil, "", err
	}
	id, err := pki.KeyID(key)
	return public, id, err
}

// Identify returns the TPM's endorsement keys, in the order in which an agent offers them.
func (d Device) Identify(ctx context.Context) (eks []EK, err error) {
	var all []endorsement
	err = d.use(ctx, func(t transport.TPM) (err error) {
		all, err = endorsements(t)
		return err
	})
	for _, e := range all {
		ek, err := e.parse()
		if err != nil {
			return nil, err
		}
		eks = append(eks, ek)
	}
	return eks, err
}
