package tpm

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-tpm/tpm2"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	maxEKs    = 4
	maxHashes = 10_000
	// maxPart limits each structure and certificate in a proof.
	maxPart = 8 << 10
)

// claims has the fields from Issuer on only if one of the grant's CAs vouches for them.
type claims struct {
	EKHash       api.KeyID `json:"ekHash"`
	EKType       string    `json:"ekType"`
	Issuer       string    `json:"issuer"`
	SerialNumber string    `json:"serialNumber"`
	Manufacturer string    `json:"manufacturer"`
	Model        string    `json:"model"`
	Version      string    `json:"version"`
}

// activation is what the server remembers of its challenge. The EK is judged
// again at the answer, since that may come under another grant.
type activation struct {
	EK     endorsement `json:"ek"`
	Secret []byte      `json:"secret"`
}

type verifier struct {
	env    evidence.Env
	cas    []*x509.Certificate
	hashes map[api.KeyID]bool
}

// NewVerifier returns the verifier for a grant's CAs and hashes.
func NewVerifier(s api.EvidenceSpec, env evidence.Env) (_ evidence.Verifier, err error) {
	spec, v := *s.TPM, &verifier{env: env, hashes: map[api.KeyID]bool{}}
	if spec.EKCAs == "" && len(spec.EKHashes) == 0 {
		return nil, errors.New("it needs ekCAs, or ekHashes from `muster tpm identify`")
	}
	if spec.EKCAs != "" {
		if v.cas, err = pki.ParseCerts(spec.EKCAs); err != nil {
			return nil, &evidence.SpecError{Field: "ekCAs", Err: err}
		}
	}
	if len(spec.EKHashes) > maxHashes {
		return nil, &evidence.SpecError{Field: "ekHashes", Err: fmt.Errorf("it has %d entries, and the limit is %d", len(spec.EKHashes), maxHashes)}
	}
	for i, written := range spec.EKHashes {
		hash := api.KeyID(strings.ReplaceAll(strings.TrimPrefix(names.Normalize(written), "sha256:"), ":", ""))
		if v.hashes[hash] = true; !hash.Valid() {
			return nil, &evidence.SpecError{Field: fmt.Sprintf("ekHashes[%d]", i), Err: errors.New("it must be the 64 hex digits that `muster tpm identify` prints")}
		}
	}
	return v, nil
}

func (*verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }

func (v *verifier) Verify(_ context.Context, a evidence.Attempt) (verdict evidence.Verdict, err error) {
	var p proof
	switch {
	case a.Proof == nil:
		return evidence.Ask(params{})
	case json.Unmarshal(a.Proof, &p) != nil:
		return verdict, evidence.Forged("the proof is malformed")
	case p.Memo == nil:
		return v.challenge(a.Key, p)
	}
	memo, err := evidence.OpenMemo[activation](v.env, api.EvidenceTPM, a.Key, p.Memo)
	if err != nil {
		return verdict, err
	}
	_, c, err := v.judge(memo.Content.EK)
	if err != nil {
		return verdict, evidence.Impostor("%v", err)
	}
	if subtle.ConstantTimeCompare(p.Secret, memo.Content.Secret) != 1 {
		return verdict, evidence.Impostor("the activation failed: the member key is not in the TPM with endorsement key %s", c.EKHash)
	}
	verdict.Machine = &evidence.Machine{Subject: string(c.EKHash), Claims: rule.ClaimsOf(c), Bearer: evidence.BoundBearer(p.Memo, memo.Expires)}
	return verdict, nil
}

// challenge encrypts a secret to the first EK that the grant accepts.
func (v *verifier) challenge(key api.KeyID, p proof) (evidence.Verdict, error) {
	if len(p.EKs) == 0 || len(p.EKs) > maxEKs || len(p.Key) > maxPart {
		return evidence.Verdict{}, evidence.Forged("the proof needs the member key, and 1 to %d endorsement keys", maxEKs)
	}
	name, err := nameOfMemberKey(p.Key, key)
	if err != nil {
		return evidence.Verdict{}, evidence.Impostor("%v", err)
	}
	var reasons []string
	for i, offered := range p.EKs {
		ek, _, err := v.judge(offered)
		if err != nil {
			reasons = append(reasons, err.Error())
			continue
		}
		asked, secret := params{EK: i}, []byte(rand.Text())
		recipient, err := tpm2.ImportEncapsulationKey(ek.public)
		if err == nil {
			asked.Credential, asked.Seed, err = tpm2.CreateCredential(rand.Reader, recipient, name, secret)
		}
		if err != nil {
			return evidence.Verdict{}, evidence.Impostor("endorsement key %s cannot be encrypted to: %v", ek.Hash, err)
		}
		if asked.Memo, err = evidence.SealMemo(v.env, api.EvidenceTPM, key, activation{EK: offered, Secret: secret}); err != nil {
			return evidence.Verdict{}, err
		}
		return evidence.Ask(asked)
	}
	return evidence.Verdict{}, evidence.Impostor("the grant accepts none of the TPM's keys: %s", strings.Join(reasons, "; "))
}

// nameOfMemberKey returns the TPM's name for a key, if it is the caller's and can never leave.
func nameOfMemberKey(raw []byte, key api.KeyID) ([]byte, error) {
	public, id, err := parsePublic(raw)
	if err != nil || id != key {
		return nil, errors.New("the key that the TPM is to certify is not the member key")
	}
	if a := public.ObjectAttributes; !a.FixedTPM || !a.FixedParent || !a.SensitiveDataOrigin || public.NameAlg != tpm2.TPMAlgSHA256 {
		return nil, errors.New("the member key was not made in the TPM, or can leave it")
	}
	name, err := tpm2.ObjectName(public)
	if err != nil {
		return nil, err
	}
	return name.Buffer, nil
}

// judge says why the grant does not accept an EK, or what is then known of it.
func (v *verifier) judge(offered endorsement) (ek EK, c claims, err error) {
	if len(offered.Public) > maxPart || len(offered.Certificate) > maxPart {
		return ek, c, errors.New("an endorsement key is too large")
	}
	if ek, err = offered.parse(); err != nil {
		return ek, c, fmt.Errorf("an endorsement key is malformed: %w", err)
	}
	c = claims{EKHash: ek.Hash, EKType: ek.Type}
	if err = v.checkCertificate(ek); err == nil {
		c.Issuer, c.SerialNumber = ek.Issuer, ek.cert.SerialNumber.Text(16)
		c.readSAN(ek.cert)
	} else if !v.hashes[ek.Hash] {
		return ek, c, fmt.Errorf("%s key %s %w", ek.Type, ek.Hash, err)
	}
	return ek, c, nil
}

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	var c claims
	if err := json.Unmarshal(m.Claims.JSON(), &c); err != nil {
		return err
	}
	certified := c.Issuer != "" && slices.ContainsFunc(v.cas, func(ca *x509.Certificate) bool {
		return ca.Subject.String() == c.Issuer
	})
	if !certified && !v.hashes[c.EKHash] {
		return errors.New("its endorsement key is neither in evidence.tpm.ekHashes nor certified by evidence.tpm.ekCAs")
	}
	return nil
}

func (v *verifier) checkCertificate(ek EK) error {
	switch {
	case v.cas == nil:
		return errors.New("is not in ekHashes")
	case ek.cert == nil:
		return errors.New("has no certificate that can be read")
	}
	if id, _ := pki.KeyID(ek.cert.PublicKey); id != ek.Hash {
		return errors.New("comes with another TPM's certificate")
	}
	if !isForEndorsement(ek.cert) {
		return errors.New("has a certificate that is not an endorsement key's")
	}
	if _, err := evidence.Root([]*x509.Certificate{ek.cert}, v.cas, x509.ExtKeyUsageAny, v.env.Now()); err != nil {
		return fmt.Errorf("is not certified by ekCAs: %w", err)
	}
	if refusal := evidence.CheckDates("it", ek.cert, v.env.Now()); refusal != nil {
		return fmt.Errorf("has a certificate, but %s", refusal.Message)
	}
	return nil
}

// isForEndorsement keeps out a software key that the same CA has certified for
// something else. It takes any one of the marks that the TCG's profile gives.
func isForEndorsement(cert *x509.Certificate) bool {
	var c claims
	c.readSAN(cert)
	hasUsage := slices.ContainsFunc(cert.UnknownExtKeyUsage, func(id asn1.ObjectIdentifier) bool { return id.String() == "2.23.133.8.1" })
	onlyDecrypts := cert.ExtKeyUsage == nil && (cert.KeyUsage == x509.KeyUsageKeyEncipherment || cert.KeyUsage == x509.KeyUsageKeyAgreement)
	return !cert.IsCA && (hasUsage || c.Manufacturer != "" || onlyDecrypts)
}

// readSAN finds the TCG's attributes, which stand in a directory name.
func (c *claims) readSAN(cert *x509.Certificate) {
	const directoryName = 4
	fields := map[string]*string{"2.23.133.2.1": &c.Manufacturer, "2.23.133.2.2": &c.Model, "2.23.133.2.3": &c.Version}
	var sans []asn1.RawValue
	for _, extension := range cert.Extensions {
		if extension.Id.Equal(pki.OIDSubjectAltName) {
			_, _ = asn1.Unmarshal(extension.Value, &sans) // without it, the claims stay empty
		}
	}
	for _, san := range sans {
		var sets pkix.RDNSequence
		if _, err := asn1.Unmarshal(san.Bytes, &sets); san.Tag != directoryName || err != nil {
			continue
		}
		var name pkix.Name
		name.FillFromRDNSequence(&sets)
		for _, attribute := range name.Names {
			if field := fields[attribute.Type.String()]; field != nil {
				*field, _ = attribute.Value.(string)
			}
		}
	}
}
