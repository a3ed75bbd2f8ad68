// Package devicecert is the evidence of kind x509: a device's certificate, and
// a signature by its key over a fresh challenge and the member key.
package devicecert

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

type params struct {
	Challenge []byte `json:"challenge"`
}

type proof struct {
	params
	evidence.Signed
}

type claims struct {
	// Subject and Issuer are distinguished names, as in RFC 2253.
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

// statement is what the device's key signs. It cannot be taken for a TLS handshake or a CSR.
func statement(key api.KeyID, pin api.Pin, challenge []byte) []byte {
	return fmt.Appendf(nil, "muster x509 evidence for member key %s at server %s with challenge %x", key, pin, challenge)
}

type prover evidence.Sources

// NewProver returns a prover that reads the certificate and its key anew for each try.
func NewProver(s evidence.Sources) evidence.Prover { return prover(s) }

func (p prover) Prove(_ context.Context, q evidence.Question) (json.RawMessage, error) {
	const hint = "pass the device's certificate, with its intermediates, and its key: --x509-cert FILE --x509-key FILE"
	if p.X509Cert == "" {
		return nil, api.Errorf(api.CodeInvalid, "the grant takes a device certificate, and the agent has none").WithHint(hint)
	}
	asked, err := evidence.Decode[params](q)
	if err != nil {
		return nil, err
	}
	chain, chainErr := pki.ReadCerts(p.X509Cert)
	key, err := pki.ReadKey(p.X509Key)
	if err = errors.Join(chainErr, err); errors.Is(err, fs.ErrNotExist) {
		return nil, err // whatever provisions the device may yet write it
	} else if err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err).WithHint(hint)
	}
	if err := pki.CheckKey(key.Public()); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%s: %v", p.X509Key, err)
	}
	// A bundle need not start with the device's own.
	i := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return pki.SameKey(c.PublicKey, key.Public()) })
	if i < 0 {
		return nil, api.Errorf(api.CodeInvalid, "the key in %s does not belong to the certificate in %s", p.X509Key, p.X509Cert).WithHint(hint)
	}
	chain[0], chain[i] = chain[i], chain[0]
	signed, err := evidence.Sign(chain, key, statement(q.KeyID, q.Pin, asked.Challenge))
	if err != nil {
		return nil, err
	}
	return json.Marshal(proof{asked, signed})
}

type verifier struct {
	env     evidence.Env
	roots   []*x509.Certificate
	subject *rule.Rule[string]
}

// NewVerifier returns the verifier for a grant's roots.
func NewVerifier(s api.EvidenceSpec, env evidence.Env) (_ evidence.Verifier, err error) {
	v := &verifier{env: env}
	if v.roots, err = pki.ParseCerts(s.X509.Roots); err != nil {
		return nil, &evidence.SpecError{Field: "roots", Err: err}
	}
	if i := slices.IndexFunc(v.roots, func(c *x509.Certificate) bool { return c.BasicConstraintsValid && !c.IsCA }); i >= 0 {
		return nil, &evidence.SpecError{Field: "roots", Err: fmt.Errorf("certificate %.200q is not a CA's", v.roots[i].Subject)}
	}
	if v.subject, err = rule.Compile[string](s.SubjectRule()); err != nil {
		return nil, &evidence.SpecError{Field: "subject", Err: err}
	}
	return v, nil
}

func (*verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }

func (v *verifier) Verify(_ context.Context, a evidence.Attempt) (verdict evidence.Verdict, err error) {
	if a.Proof == nil {
		challenge, err := evidence.SealMemo(v.env, api.EvidenceX509, a.Key, struct{}{})
		if err != nil {
			return verdict, err
		}
		return evidence.Ask(params{Challenge: challenge})
	}
	var p proof
	if json.Unmarshal(a.Proof, &p) != nil {
		return verdict, evidence.Forged("the proof is malformed")
	}
	memo, err := evidence.OpenMemo[struct{}](v.env, api.EvidenceX509, a.Key, p.Challenge)
	if err != nil {
		return verdict, err
	}
	cert, root, err := p.Verify(statement(a.Key, v.env.Pin, p.Challenge), v.roots, v.env.Now())
	if err != nil {
		return verdict, evidence.Impostor("%v", err)
	}
	if verdict.Machine, err = v.judge(cert, root); err == nil {
		verdict.Machine.Bearer = evidence.BoundBearer(p.Challenge, memo.Expires)
	}
	return verdict, err
}

// judge checks a certificate that is genuine, and the caller's.
func (v *verifier) judge(cert, root *x509.Certificate) (*evidence.Machine, error) {
	const reissue = "have the device's CA issue another"
	if refusal := evidence.CheckDates(fmt.Sprintf("device certificate %.200q", cert.Subject), cert, v.env.Now()); refusal != nil {
		return nil, refusal.WithHint(reissue)
	}
	if !authenticatesClients(cert) {
		return nil, evidence.Refuse("certificate %.200q is a CA's, or its usages exclude signing as a client", cert.Subject).WithHint(reissue)
	}
	c := claimsOf(cert)
	// A device is the same one, and as revoked, whichever intermediate certifies it next.
	m := &evidence.Machine{Issuer: issuerOf(root), Claims: rule.ClaimsOf(c), Addresses: c.IPs}
	var err error
	if m.Subject, err = evidence.SubjectBy(v.subject, m.Claims); err != nil {
		return nil, evidence.Refuse("the device certificate gives no subject: %v", err).
			WithHint("set the grant's evidence.x509.subject to the claim that names one machine")
	}
	return m, nil
}

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	for _, root := range v.roots {
		if issuerOf(root) == m.Issuer {
			return nil
		}
	}
	return fmt.Errorf("its CA %.200q is not in evidence.x509.roots", m.Issuer)
}

func issuerOf(root *x509.Certificate) string { return display.Printable(nameOf(root.RawSubject)) }

func authenticatesClients(cert *x509.Certificate) bool {
	signs := cert.KeyUsage == 0 || cert.KeyUsage&x509.KeyUsageDigitalSignature != 0
	unrestricted := len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) == 0 || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny)
	return !cert.IsCA && signs && (unrestricted || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth))
}

// nameOf keeps the attributes that are repeated, which [pkix.Name] does not.
func nameOf(raw []byte) string {
	var name pkix.RDNSequence
	_, _ = asn1.Unmarshal(raw, &name) // the certificate has parsed; an empty name gives no subject
	return name.String()
}

// claimsOf gives an empty list, not null, so that a rule can search any.
func claimsOf(cert *x509.Certificate) claims {
	c := claims{
		Subject: nameOf(cert.RawSubject), Issuer: nameOf(cert.RawIssuer), Fingerprint: pki.Fingerprint(cert),
		CommonName: cert.Subject.CommonName, SerialNumber: cert.Subject.SerialNumber,
		Organizations: append([]string{}, cert.Subject.Organization...), OrganizationalUnits: append([]string{}, cert.Subject.OrganizationalUnit...),
		DNSNames: append([]string{}, cert.DNSNames...), IPs: []netip.Addr{}, URIs: []string{},
	}
	for _, ip := range cert.IPAddresses {
		address, _ := netip.AddrFromSlice(ip) // the parser has checked its length
		c.IPs = append(c.IPs, address.Unmap())
	}
	for _, uri := range cert.URIs {
		c.URIs = append(c.URIs, uri.String())
	}
	return c
}
