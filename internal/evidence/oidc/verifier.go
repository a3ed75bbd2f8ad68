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

// leeway allows for the difference between the issuer's clock and the server's.
const leeway = 60 * time.Second

// Algorithms are asymmetric only: with an HMAC, whoever can verify can sign.
var Algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// keySource is an issuer's keys, given in place or fetched.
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

// NewVerifier returns the verifier for a grant's issuer.
func NewVerifier(s api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	v := &verifier{spec: *s.OIDC, now: env.Now}
	for _, field := range []struct{ name, value string }{{"issuer", v.spec.Issuer}, {"audience", v.spec.Audience}} {
		if field.value == "" {
			return nil, &evidence.SpecError{Field: field.name, Err: errors.New("it is required")}
		}
		if field.value != display.Printable(strings.TrimSpace(field.value)) {
			return nil, &evidence.SpecError{Field: field.name, Err: errors.New("it has stray spaces or control characters")}
		}
	}
	var err error
	if v.subject, err = rule.Compile[string](s.SubjectRule()); err != nil {
		return nil, &evidence.SpecError{Field: "subject", Err: err}
	}
	if v.spec.JWKS != "" {
		if v.keys, err = parseKeys([]byte(v.spec.JWKS)); err != nil {
			return nil, &evidence.SpecError{Field: "jwks", Err: err}
		}
		return v, nil
	}
	issuer, err := newIssuer(v.spec)
	if err != nil {
		return nil, err
	}
	v.keys = newKeyCache(issuer.fetchKeys)
	return v, nil
}

func (v *verifier) Verify(ctx context.Context, a evidence.Attempt) (verdict evidence.Verdict, err error) {
	if a.Proof == nil {
		return evidence.Ask(params{Audience: v.spec.BoundAudience(a.Key)})
	}
	var p proof
	if json.Unmarshal(a.Proof, &p) != nil || len(p.JWT) > MaxJWTBytes {
		return verdict, evidence.Forged("the proof is malformed, or its JWT is over %s", display.Size(MaxJWTBytes))
	}
	jws, err := jose.ParseSignedCompact(p.JWT, Algorithms)
	if wrong, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return verdict, evidence.Forged("the JWT is unsigned or has a symmetric signature: its algorithm is %.20q", wrong.Got)
	} else if err != nil {
		return verdict, evidence.Forged("the JWT is malformed")
	}
	payload, err := v.keys.verify(ctx, jws)
	if err != nil {
		return verdict, err
	}
	verdict.Machine, err = v.judge(payload, a.Key)
	return verdict, err
}

// judge checks the claims of a JWT whose signature is genuine.
func (v *verifier) judge(payload []byte, key api.KeyID) (*evidence.Machine, error) {
	// go-jose's decoder heeds case and refuses a repeated claim, so the
	// checks here and the grant's rules cannot read different values.
	var standard jwt.Claims
	claims, err := rule.ParseClaims(payload)
	if err = errors.Join(err, josejson.Unmarshal(payload, &standard)); err != nil {
		return nil, evidence.Refuse("the JWT's claims are malformed: %v", err)
	}
	if standard.Issuer != v.spec.Issuer {
		return nil, evidence.Refuse("the JWT's issuer is %.200q, and the grant's is %q", standard.Issuer, v.spec.Issuer).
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
			WithHint("set the grant's evidence.oidc.subject to the claim that names one machine")
	}
	// The decoded payload, because a signature can be made again, and base64
	// has several spellings of the same bytes.
	digest := sha256.Sum256(payload)
	bearer := &evidence.Bearer{Bound: bound, Digest: hex.EncodeToString(digest[:]), Expires: standard.Expiry.Time().Add(leeway)}
	return &evidence.Machine{Issuer: v.spec.Issuer, Subject: subject, Claims: claims, Bearer: bearer}, nil
}

func (v *verifier) checkTime(c jwt.Claims) error {
	now := v.now()
	switch {
	case c.Expiry == nil:
		return evidence.Refuse("the JWT has no expiry (exp)").WithHint("have the issuer set one")
	case now.After(c.Expiry.Time().Add(leeway)):
		return evidence.Refuse("the JWT expired at %s, and the server's time is %s", stamp(c.Expiry.Time()), stamp(now)).
			WithHint("get a fresh one; --jwt-command does so on each try")
	case c.NotBefore != nil && now.Before(c.NotBefore.Time().Add(-leeway)):
		return evidence.Refuse("the JWT is not valid before %s (nbf), and the server's time is %s", stamp(c.NotBefore.Time()), stamp(now)).
			WithHint("check the clocks of the issuer and the server")
	}
	return nil
}

func (v *verifier) checkAudience(aud jwt.Audience, key api.KeyID) (bound bool, err error) {
	const bind = "use --jwt-command, and have it ask the issuer for the audience {audience}"
	switch want := v.spec.Audience; {
	case aud.Contains(v.spec.BoundAudience(key)):
		return true, nil
	case slices.ContainsFunc(aud, func(a string) bool { return isBound(a, want) }):
		return false, api.Errorf(api.CodeEvidenceReplayed, "the JWT's audience is bound to another key").WithHint(bind)
	case !aud.Contains(want):
		return false, evidence.Refuse("the JWT's audience is %.200q, and the grant's is %q", strings.Join(aud, ","), want).
			WithHint("ask the issuer for a JWT with the grant's audience")
	case v.spec.BindKey:
		return false, evidence.Refuse("the grant has bindKey, and the JWT's audience is not bound to this machine's key").WithHint(bind)
	}
	return false, nil
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	if m.Issuer != v.spec.Issuer {
		return fmt.Errorf("its issuer %.200q is not evidence.oidc.issuer", m.Issuer)
	}
	return nil
}
