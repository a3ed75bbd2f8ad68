package tpm

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-tpm/tpm2"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/evidence/tpm/eventlog"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	// maxEKs is how many EKs an agent may offer.
	maxEKs = 4
	// maxIntermediates is how many CA certificates may come with one EK. Intel's firmware TPMs need five.
	maxIntermediates = 8
	// maxHashes is how many entries a grant's ekHashes may have.
	maxHashes = 10_000
	// maxPartBytes is the maximum size of each TPM structure and each certificate in a proof.
	maxPartBytes = 8 << 10
)

type claims struct {
	EKHash api.KeyID `json:"ekHash"`
	EKType string    `json:"ekType"`

	// These claims come from the EK's certificate. They are empty unless it chains to one of the grant's CAs.
	Issuer       string `json:"issuer"`
	SerialNumber string `json:"serialNumber"`
	Manufacturer string `json:"manufacturer"`
	Model        string `json:"model"`
	Version      string `json:"version"`
	// CA is the subject of the certificate in ekCAs that the chain leads to.
	CA string `json:"ca"`

	// These claims exist only under a grant with quote.
	BootClaims
}

// activation is the content of the memo in the second challenge.
type activation struct {
	// EK is the key that the secret was encrypted to.
	EK     endorsement `json:"ek"`
	Secret []byte      `json:"secret"`
	// AK and AKSecret are set if the challenge asks for a quote.
	AK       []byte `json:"ak,omitempty"`
	AKSecret []byte `json:"akSecret,omitempty"`
}

type verifier struct {
	env        evidence.Env
	cas        []*x509.Certificate
	hashes     map[api.KeyID]bool
	needsQuote bool
}

// NewVerifier returns a verifier that accepts the EKs in the grant's ekHashes, and the EKs that its ekCAs certify.
func NewVerifier(settings api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	spec := settings.TPM
	if spec.EKCAs == "" && len(spec.EKHashes) == 0 {
		return nil, errors.New("tpm evidence needs ekCAs, or ekHashes from `muster tpm identify`")
	}

	var cas []*x509.Certificate
	if spec.EKCAs != "" {
		var err error
		if cas, err = pki.ParseCerts(spec.EKCAs); err != nil {
			return nil, &evidence.SpecError{Field: "ekCAs", Err: err}
		}
	}
	hashes, err := parseHashes(spec.EKHashes)
	if err != nil {
		return nil, err
	}
	return &verifier{env: env, cas: cas, hashes: hashes, needsQuote: spec.Quote}, nil
}

// parseHashes parses a grant's ekHashes. A hash may have upper-case digits, colons, and the prefix "sha256:".
func parseHashes(entries []string) (map[api.KeyID]bool, error) {
	if len(entries) > maxHashes {
		err := fmt.Errorf("it has %d entries, and the limit is %d", len(entries), maxHashes)
		return nil, &evidence.SpecError{Field: "ekHashes", Err: err}
	}

	hashes := map[api.KeyID]bool{}
	for i, entry := range entries {
		digits := strings.TrimPrefix(names.Normalize(entry), "sha256:")
		hash := api.KeyID(strings.ReplaceAll(digits, ":", ""))
		if !hash.Valid() {
			err := errors.New("it must be the 64 hex digits that `muster tpm identify` prints")
			return nil, &evidence.SpecError{Field: fmt.Sprintf("ekHashes[%d]", i), Err: err}
		}
		hashes[hash] = true
	}
	return hashes, nil
}

// BlankClaims implements [evidence.FixedClaims].
func (v *verifier) BlankClaims() rule.Claims {
	var blank claims
	if v.needsQuote {
		blank.BootClaims = BootClaims{PCRs: map[string]string{}, Boot: &eventlog.Facts{}}
	}
	return rule.ClaimsOf(blank)
}

// Verify implements [evidence.Verifier].
func (v *verifier) Verify(_ context.Context, attempt evidence.Attempt) (evidence.Verdict, error) {
	if attempt.Proof == nil {
		return v.firstChallenge()
	}

	var p proof
	if json.Unmarshal(attempt.Proof, &p) != nil {
		return evidence.Verdict{}, evidence.Forged("the proof is malformed")
	}
	if p.Memo == nil {
		return v.challenge(attempt, p)
	}
	return v.checkActivation(attempt.Key, p)
}

func (v *verifier) firstChallenge() (evidence.Verdict, error) {
	return evidence.Ask(params{Quote: v.needsQuote})
}

// challenge handles the first proof. It encrypts a secret to the first offered EK that the grant accepts.
func (v *verifier) challenge(attempt evidence.Attempt, p proof) (evidence.Verdict, error) {
	key := attempt.Key
	if len(p.EKs) == 0 || len(p.EKs) > maxEKs || len(p.Key) > maxPartBytes {
		return evidence.Verdict{}, evidence.Forged(
			"the proof needs the member key, and 1 to %d endorsement keys", maxEKs)
	}
	keyName, err := checkMemberKey(p.Key, key)
	if err != nil {
		return evidence.Verdict{}, evidence.ForgedAudited("%v", err)
	}
	index, ek, err := v.chooseEK(p.EKs, api.KeyID(attempt.Subject))
	if err != nil {
		return evidence.Verdict{}, evidence.ForgedAudited("%v", err)
	}

	if v.needsQuote && p.AK == nil {
		if p.CanQuote {
			return v.firstChallenge() // The grant has changed since the first challenge.
		}
		return evidence.Verdict{}, evidence.Refuse(
			"the grant requires a quote of what the machine booted, and this agent is too old to send one").
			WithHint("upgrade muster on this machine")
	}

	asked := params{EK: index}
	memo := activation{EK: p.EKs[index]}
	memo.Secret, asked.encryptedSecret, err = makeCredential(ek, keyName)
	if err == nil && v.needsQuote {
		memo.AK = p.AK
		memo.AKSecret, asked.AK, err = challengeAK(ek, p.AK)
	}
	if err != nil {
		return evidence.Verdict{}, evidence.ForgedAudited("%v", err)
	}

	asked.Memo, err = evidence.SealMemo(v.env, api.EvidenceTPM, key, memo)
	if err != nil {
		return evidence.Verdict{}, err
	}
	return evidence.Ask(asked)
}

// challengeAK checks the AK that an agent offers, and returns a secret that the TPM releases only if it holds that key.
func challengeAK(ek EK, offered []byte) ([]byte, *encryptedSecret, error) {
	ak, err := checkAK(offered)
	if err != nil {
		return nil, nil, err
	}
	secret, encrypted, err := makeCredential(ek, ak.name)
	return secret, &encrypted, err
}

// checkActivation handles the second proof. It checks that the TPM decrypted the secret, and then checks the quote.
func (v *verifier) checkActivation(key api.KeyID, p proof) (evidence.Verdict, error) {
	memo, err := evidence.OpenMemo[activation](v.env, api.EvidenceTPM, key, p.Memo)
	if err != nil {
		return evidence.Verdict{}, err
	}

	// Check the EK again, because the memo may come from a challenge under another grant.
	ek, fields, err := v.checkEK(memo.Content.EK)
	if err != nil {
		return evidence.Verdict{}, evidence.ForgedAudited("%v", err)
	}
	if subtle.ConstantTimeCompare(p.Secret, memo.Content.Secret) != 1 {
		return evidence.Verdict{}, evidence.ForgedAudited(
			"the activation failed: the member key is not in the TPM with endorsement key %s", ek.Hash)
	}

	machine := &evidence.Machine{Subject: string(ek.Hash), Bearer: evidence.BoundBearer(p.Memo, memo.Expires)}
	if v.needsQuote {
		if memo.Content.AK == nil {
			return v.firstChallenge() // The challenge was issued under a grant without quote.
		}
		boot, err := checkQuote(key, p, memo.Content)
		if err != nil {
			return evidence.Verdict{}, evidence.ForgedAudited("%v (endorsement key %s)", err, ek.Hash)
		}
		machine.Boot = &boot

		var refusal *api.Error
		fields.BootClaims, refusal = p.Boot.claims(p.Boot.PCRs)
		if refusal != nil {
			return evidence.Verdict{}, refusal
		}
	}
	machine.Claims = rule.ClaimsOf(fields)
	return evidence.Verdict{Machine: machine}, nil
}

// checkMemberKey checks that a TPMT_PUBLIC structure describes the caller's member key, and that its attributes keep
// the key inside the TPM. It returns the TPM name of the key.
func checkMemberKey(raw []byte, key api.KeyID) (name []byte, err error) {
	public, id, err := parsePublic(raw)
	if err != nil || id != key {
		return nil, errors.New("the key that the TPM is asked to certify is not the member key")
	}

	if !staysInTPM(public) {
		return nil, errors.New("the member key was not made in the TPM, or can be exported from it")
	}

	objectName, err := tpm2.ObjectName(public)
	if err != nil {
		return nil, err
	}
	return objectName.Buffer, nil
}

// staysInTPM reports whether a key's attributes say that a TPM generated the key and never exports it, and whether the
// key's name is a strong hash of those attributes.
func staysInTPM(public *tpm2.TPMTPublic) bool {
	attributes := public.ObjectAttributes
	isFixed := attributes.FixedTPM && attributes.FixedParent
	return isFixed && attributes.SensitiveDataOrigin && public.NameAlg == tpm2.TPMAlgSHA256
}

// makeCredential encrypts a new secret so that only a TPM that holds both the EK and the named key can decrypt it.
func makeCredential(ek EK, keyName []byte) (secret []byte, encrypted encryptedSecret, err error) {
	secret = []byte(rand.Text())
	recipient, err := tpm2.ImportEncapsulationKey(ek.public)
	if err == nil {
		encrypted.Credential, encrypted.Seed, err = tpm2.CreateCredential(rand.Reader, recipient, keyName, secret)
	}
	if err != nil {
		return nil, encryptedSecret{}, fmt.Errorf("cannot encrypt to endorsement key %s: %w", ek.Hash, err)
	}
	return secret, encrypted, nil
}

// chooseEK returns the first offered EK that the grant accepts, and its index. A member that proves itself again keeps
// its own EK, even if the grant has since come to accept an earlier one.
func (v *verifier) chooseEK(offered []endorsement, own api.KeyID) (int, EK, error) {
	if own != "" {
		for i, candidate := range offered {
			if ek, _, err := v.checkEK(candidate); err == nil && ek.Hash == own {
				return i, ek, nil
			}
		}
	}

	var reasons []string
	for i, candidate := range offered {
		ek, _, err := v.checkEK(candidate)
		if err == nil {
			return i, ek, nil
		}
		reasons = append(reasons, err.Error())
	}
	return 0, EK{}, fmt.Errorf("the grant accepts none of the TPM's keys: %s", strings.Join(reasons, "; "))
}

// checkEK returns an EK and its claims, if the grant accepts the EK by its certificate or by its hash.
func (v *verifier) checkEK(offered endorsement) (EK, claims, error) {
	isTooLarge := func(part []byte) bool { return len(part) > maxPartBytes }
	if isTooLarge(offered.Public) || isTooLarge(offered.Certificate) {
		return EK{}, claims{}, errors.New("an endorsement key is too large")
	}
	if len(offered.Intermediates) > maxIntermediates || slices.ContainsFunc(offered.Intermediates, isTooLarge) {
		return EK{}, claims{}, fmt.Errorf("an endorsement key may have at most %d intermediate CAs, of %s each",
			maxIntermediates, display.Size(maxPartBytes))
	}
	ek, err := offered.parse()
	if err != nil {
		return EK{}, claims{}, fmt.Errorf("an endorsement key is malformed: %w", err)
	}

	ca, certErr := v.checkCertificate(ek)
	switch {
	case certErr == nil:
		return ek, certifiedClaims(ek, ca), nil
	case v.hashes[ek.Hash]:
		return ek, claims{EKHash: ek.Hash, EKType: ek.Type}, nil
	}
	return EK{}, claims{}, fmt.Errorf("%s key %s %w", ek.Type, ek.Hash, certErr)
}

// certifiedClaims returns the claims of an EK whose certificate is verified.
func certifiedClaims(ek EK, ca *x509.Certificate) claims {
	attributes := readTPMAttributes(ek.cert)
	return claims{
		EKHash:       ek.Hash,
		EKType:       ek.Type,
		Issuer:       ek.Issuer,
		SerialNumber: ek.cert.SerialNumber.Text(16),
		Manufacturer: attributes.manufacturer,
		Model:        attributes.model,
		Version:      attributes.version,
		CA:           ca.Subject.String(),
	}
}

// checkCertificate returns the CA of the grant that certifies the EK. An error is the end of a sentence that starts
// with the name of the EK.
func (v *verifier) checkCertificate(ek EK) (*x509.Certificate, error) {
	if v.cas == nil {
		return nil, errors.New("is not in ekHashes")
	}
	if ek.cert == nil {
		return nil, errors.New("has no certificate that can be read, so the agent needs --tpm-ek-cert")
	}
	if certified, _ := pki.KeyID(ek.cert.PublicKey); certified != ek.Hash {
		return nil, errors.New("comes with another TPM's certificate")
	}
	if !isEKCertificate(ek.cert) {
		return nil, errors.New("has a certificate that was not issued for an endorsement key")
	}

	chain := append([]*x509.Certificate{ek.cert}, ek.intermediates...)
	ca, err := evidence.Root(chain, v.cas, x509.ExtKeyUsageAny, v.env.Now())
	if err != nil {
		return nil, fmt.Errorf("is not certified by ekCAs: %w", err)
	}
	if refusal := evidence.CheckDates("the certificate", ek.cert, v.env.Now()); refusal != nil {
		return nil, fmt.Errorf("has a certificate, but %s", refusal.Message)
	}
	return ca, nil
}

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	var stored claims
	if err := json.Unmarshal(m.Claims.JSON(), &stored); err != nil {
		return err
	}

	isListed := func(name string) bool {
		hasName := func(ca *x509.Certificate) bool { return ca.Subject.String() == name }
		return name != "" && slices.ContainsFunc(v.cas, hasName)
	}
	// Members that joined before the claim ca existed have only an issuer.
	isCertified := isListed(stored.CA) || isListed(stored.Issuer)
	if !isCertified && !v.hashes[stored.EKHash] {
		return errors.New("its endorsement key is neither in evidence.tpm.ekHashes nor certified by evidence.tpm.ekCAs")
	}
	return nil
}
