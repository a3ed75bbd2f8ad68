package oidc

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// leeway is the allowed difference between the issuer's clock and the server's clock.
const leeway = 60 * time.Second

// Algorithms lists the signature algorithms that a JWT may use. All are asymmetric, because with an HMAC, anyone who
// can verify a JWT can also sign one.
var Algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// keySource holds an issuer's keys. It is a [keySet] from the grant, or a [keyCache].
type keySource interface {
	// verify returns the payload, if one of the keys signed it.
	verify(ctx context.Context, jws *jose.JSONWebSignature) ([]byte, error)
}

type verifier struct {
	spec    api.OIDCSpec
	subject *rule.Rule[string]
	keys    keySource
	now     func() time.Time
}

// NewVerifier returns a verifier for the JWTs of the grant's issuer.
func NewVerifier(settings api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	spec := *settings.OIDC
	if err := checkRequired("issuer", spec.Issuer); err != nil {
		return nil, err
	}
	if err := checkRequired("audience", spec.Audience); err != nil {
		return nil, err
	}

	subject, err := rule.Compile[string](settings.SubjectRule())
	if err != nil {
		return nil, &evidence.SpecError{Field: "subject", Err: err}
	}
	keys, err := newKeySource(spec)
	if err != nil {
		return nil, err
	}
	return &verifier{spec: spec, subject: subject, keys: keys, now: env.Now}, nil
}

func checkRequired(field, value string) error {
	if value == "" {
		return &evidence.SpecError{Field: field, Err: errors.New("it is required")}
	}
	if value != display.Printable(strings.TrimSpace(value)) {
		return &evidence.SpecError{Field: field, Err: errors.New("it has stray spaces or control characters")}
	}
	return nil
}

func newKeySource(spec api.OIDCSpec) (keySource, error) {
	if spec.JWKS != "" {
		keys, err := parseKeys([]byte(spec.JWKS))
		if err != nil {
			return nil, &evidence.SpecError{Field: "jwks", Err: err}
		}
		return keys, nil
	}

	issuer, err := newIssuer(spec)
	if err != nil {
		return nil, err
	}
	return newKeyCache(issuer.fetchKeys), nil
}

// Verify implements [evidence.Verifier].
func (v *verifier) Verify(ctx context.Context, attempt evidence.Attempt) (evidence.Verdict, error) {
	if attempt.Proof == nil {
		return evidence.Ask(params{Audience: v.spec.BoundAudience(attempt.Key)})
	}

	jws, err := parseProof(attempt.Proof)
	if err != nil {
		return evidence.Verdict{}, err
	}
	payload, err := v.keys.verify(ctx, jws)
	if err != nil {
		return evidence.Verdict{}, err
	}
	machine, err := v.checkClaims(payload, attempt.Key)
	return evidence.Verdict{Machine: machine}, err
}

// parseProof returns the JWT in a proof. It does not verify the signature.
func parseProof(raw json.RawMessage) (*jose.JSONWebSignature, error) {
	var p proof
	if json.Unmarshal(raw, &p) != nil || len(p.JWT) > MaxJWTBytes {
		return nil, evidence.Forged("the proof is malformed, or its JWT is over %s", display.Size(MaxJWTBytes))
	}

	jws, err := jose.ParseSignedCompact(p.JWT, Algorithms)
	if wrong, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return nil, evidence.Forged(
			"the JWT is unsigned or has a symmetric signature: its algorithm is %.20q", wrong.Got)
	}
	if err != nil {
		return nil, evidence.Forged("the JWT is malformed")
	}
	return jws, nil
}

// checkClaims checks the payload of a JWT whose signature is verified, and returns the machine that it describes.
func (v *verifier) checkClaims(payload []byte, key api.KeyID) (*evidence.Machine, error) {
	// The payload is parsed twice: once for the grant's rules, and once for the checks below. Both must see the same
	// values. They do, because go-jose's decoder is case-sensitive and refuses a repeated claim.
	claims, claimsErr := rule.ParseClaims(payload)
	var standard jwt.Claims
	standardErr := josejson.Unmarshal(payload, &standard)
	if err := errors.Join(claimsErr, standardErr); err != nil {
		return nil, evidence.Refuse("the JWT's claims are malformed: %v", err)
	}

	if standard.Issuer != v.spec.Issuer {
		return nil, evidence.Refuse(
			"the JWT's issuer is %.200q, but the grant's issuer is %q", standard.Issuer, v.spec.Issuer).
			WithHint("use a JWT of the grant's issuer, or correct the grant: the two must match exactly")
	}
	if err := v.checkTime(standard); err != nil {
		return nil, err
	}
	bound, err := v.checkAudience(standard.Audience, key)
	if err != nil {
		return nil, err
	}

	subject, err := evidence.SubjectBy(v.subject, claims)
	if err != nil {
		return nil, evidence.Refuse("the JWT gives no subject: %v", err).
			WithHint("set the grant's evidence.oidc.subject to the claim that identifies one machine")
	}

	// The digest covers the decoded payload and not the whole JWT. One payload can have several valid signatures, and
	// base64 has several encodings of the same bytes, so a replayed JWT could otherwise look new.
	digest := sha256.Sum256(payload)
	bearer := &evidence.Bearer{
		Bound:   bound,
		Digest:  hex.EncodeToString(digest[:]),
		Expires: standard.Expiry.Time().Add(leeway),
	}
	return &evidence.Machine{Issuer: v.spec.Issuer, Subject: subject, Claims: claims, Bearer: bearer}, nil
}

func (v *verifier) checkTime(claims jwt.Claims) error {
	now := v.now()
	switch {
	case claims.Expiry == nil:
		return evidence.Refuse("the JWT has no expiry (exp)").WithHint("configure the issuer to set the exp claim")

	case now.After(claims.Expiry.Time().Add(leeway)):
		return evidence.Refuse("the JWT expired at %s, and the server's time is %s",
			formatTime(claims.Expiry.Time()), formatTime(now)).
			WithHint("get a new JWT; with --jwt-command, the agent does that for each attempt")

	case claims.NotBefore != nil && now.Before(claims.NotBefore.Time().Add(-leeway)):
		return evidence.Refuse("the JWT is not valid before %s (nbf), and the server's time is %s",
			formatTime(claims.NotBefore.Time()), formatTime(now)).
			WithHint("check the clocks of the issuer and the server")
	}
	return nil
}

// checkAudience checks that the JWT is meant for this grant and key, and reports whether the JWT is bound to the key.
func (v *verifier) checkAudience(audiences jwt.Audience, key api.KeyID) (bound bool, err error) {
	const bindHint = "use --jwt-command, and have the command ask the issuer for the audience {audience}"
	switch {
	case audiences.Contains(v.spec.BoundAudience(key)):
		return true, nil

	case slices.ContainsFunc(audiences, v.isBoundToAnyKey):
		return false, api.Errorf(api.CodeEvidenceReplayed, "the JWT's audience is bound to another key").
			WithHint(bindHint)

	case !audiences.Contains(v.spec.Audience):
		return false, evidence.Refuse("the JWT's audience is %.200q, but the grant's audience is %q",
			strings.Join(audiences, ","), v.spec.Audience).
			WithHint("ask the issuer for a JWT with the grant's audience")

	case v.spec.BindKey:
		return false, evidence.Refuse(
			"the grant has bindKey, and the JWT's audience is not bound to this machine's key").WithHint(bindHint)
	}
	return false, nil
}

// isBoundToAnyKey reports whether an audience is the grant's audience, followed by the ID of some key.
func (v *verifier) isBoundToAnyKey(audience string) bool {
	key, ok := strings.CutPrefix(audience, v.spec.Audience+":")
	return ok && api.KeyID(key).Valid()
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	if m.Issuer != v.spec.Issuer {
		return fmt.Errorf("its issuer %.200q is not evidence.oidc.issuer", m.Issuer)
	}
	return nil
}
