package devicecert

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

type claims struct {
	// Subject and Issuer are distinguished names, in the format of RFC 2253.
	Subject             string       `json:"subject"`
	Issuer              string       `json:"issuer"`
	CommonName          string       `json:"commonName"`
	SerialNumber        string       `json:"serialNumber"`
	Organizations       []string     `json:"organizations"`
	OrganizationalUnits []string     `json:"organizationalUnits"`
	DNSNames            []string     `json:"dnsNames"`
	IPs                 []netip.Addr `json:"ips"`
	URIs                []string     `json:"uris"`
	Fingerprint         string       `json:"fingerprint"`
}

type verifier struct {
	env     evidence.Env
	roots   []*x509.Certificate
	subject *rule.Rule[string]
	// crls is nil for a grant that uses no CRLs.
	crls *crl.Settings
}

// NewVerifier returns a verifier that trusts the grant's root CAs.
func NewVerifier(spec api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	roots, err := pki.ParseCerts(spec.X509.Roots)
	if err != nil {
		return nil, &evidence.SpecError{Field: "roots", Err: err}
	}
	for _, root := range roots {
		if root.BasicConstraintsValid && !root.IsCA {
			err := fmt.Errorf("certificate %.200q is not a CA certificate", root.Subject)
			return nil, &evidence.SpecError{Field: "roots", Err: err}
		}
	}

	subject, err := rule.Compile[string](spec.SubjectRule())
	if err != nil {
		return nil, &evidence.SpecError{Field: "subject", Err: err}
	}
	crls, err := parseCRLSettings(spec.X509, roots)
	if err != nil {
		return nil, err
	}
	return &verifier{env: env, roots: roots, subject: subject, crls: crls}, nil
}

// BlankClaims implements [evidence.FixedClaims].
func (*verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }

// Verify implements [evidence.Verifier].
func (v *verifier) Verify(_ context.Context, attempt evidence.Attempt) (evidence.Verdict, error) {
	if attempt.Proof == nil {
		challenge, err := evidence.SealMemo(v.env, api.EvidenceX509, attempt.Key, struct{}{})
		if err != nil {
			return evidence.Verdict{}, err
		}
		return evidence.Ask(params{Challenge: challenge})
	}

	var p proof
	if json.Unmarshal(attempt.Proof, &p) != nil {
		return evidence.Verdict{}, evidence.Forged("the proof is malformed")
	}
	memo, err := evidence.OpenMemo[struct{}](v.env, api.EvidenceX509, attempt.Key, p.Challenge)
	if err != nil {
		return evidence.Verdict{}, err
	}
	cert, root, err := v.verifySignature(p, attempt.Key)
	if err != nil {
		return evidence.Verdict{}, evidence.ForgedAudited("%v", err)
	}

	machine, err := v.checkCertificate(cert, root)
	if err != nil {
		return evidence.Verdict{}, err
	}
	if machine.Chain, err = v.chainOf(p); err != nil {
		return evidence.Verdict{}, err
	}
	machine.Bearer = evidence.BoundBearer(p.Challenge, memo.Expires)
	return evidence.Verdict{Machine: machine}, nil
}

// verifySignature returns the device's certificate and its root, if the device has signed for any of the server's pins.
func (v *verifier) verifySignature(p proof, key api.KeyID) (cert, root *x509.Certificate, err error) {
	for _, pin := range v.env.Pins().Preferred() {
		cert, root, err = p.Verify(statement(key, pin, p.Challenge), v.roots, v.env.Now())
		if err == nil {
			break
		}
	}
	return cert, root, err
}

// checkCertificate checks the dates and usages of a certificate, and returns the machine that it describes. The
// certificate is already known to come from root, and the caller is known to hold its key.
func (v *verifier) checkCertificate(cert, root *x509.Certificate) (*evidence.Machine, error) {
	const reissueHint = "have the device's CA issue a new certificate"
	description := fmt.Sprintf("device certificate %.200q", cert.Subject)
	if refusal := evidence.CheckDates(description, cert, v.env.Now()); refusal != nil {
		return nil, refusal.WithHint(reissueHint)
	}
	if !allowsClientAuth(cert) {
		return nil, evidence.Refuse(
			"certificate %.200q is a CA certificate, or its usages exclude signing as a client", cert.Subject).
			WithHint(reissueHint)
	}

	fields := claimsOf(cert)
	verified := rule.ClaimsOf(fields)
	subject, err := evidence.SubjectBy(v.subject, verified)
	if err != nil {
		return nil, evidence.Refuse("the device certificate gives no subject: %v", err).
			WithHint("set the grant's evidence.x509.subject to the claim that identifies one machine")
	}

	// The issuer is the root and not the intermediate CA. A device therefore keeps its identity, and stays revoked,
	// when another intermediate issues its next certificate.
	return &evidence.Machine{Issuer: issuerName(root), Subject: subject, Claims: verified, Addresses: fields.IPs}, nil
}

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	for _, root := range v.roots {
		if issuerName(root) == m.Issuer {
			return nil
		}
	}
	return fmt.Errorf("its CA %.200q is not in evidence.x509.roots", m.Issuer)
}

func issuerName(root *x509.Certificate) string {
	return display.Printable(pki.DistinguishedName(root.RawSubject))
}

// allowsClientAuth reports whether a certificate may authenticate a client. A certificate that lists no usages allows
// all of them.
func allowsClientAuth(cert *x509.Certificate) bool {
	maySign := cert.KeyUsage == 0 || cert.KeyUsage&x509.KeyUsageDigitalSignature != 0
	mayBeClient := len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) == 0 ||
		slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny) ||
		slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	return !cert.IsCA && maySign && mayBeClient
}

// claimsOf returns the claims of a certificate. A list without entries is empty and not null, so that a rule can search
// any list without an error.
func claimsOf(cert *x509.Certificate) claims {
	c := claims{
		Subject:             pki.DistinguishedName(cert.RawSubject),
		Issuer:              pki.DistinguishedName(cert.RawIssuer),
		CommonName:          cert.Subject.CommonName,
		SerialNumber:        cert.Subject.SerialNumber,
		Organizations:       append([]string{}, cert.Subject.Organization...),
		OrganizationalUnits: append([]string{}, cert.Subject.OrganizationalUnit...),
		DNSNames:            append([]string{}, cert.DNSNames...),
		IPs:                 []netip.Addr{},
		URIs:                []string{},
		Fingerprint:         pki.Fingerprint(cert),
	}
	for _, ip := range cert.IPAddresses {
		address, _ := netip.AddrFromSlice(ip) // the certificate parser has checked the length
		c.IPs = append(c.IPs, address.Unmap())
	}
	for _, uri := range cert.URIs {
		c.URIs = append(c.URIs, uri.String())
	}
	return c
}
