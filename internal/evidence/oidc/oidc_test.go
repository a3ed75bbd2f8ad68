package oidc

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/proxyenv"
	lab "github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

var (
	myKey    = api.KeyIDOf([]byte("mine"))
	otherKey = api.KeyIDOf([]byte("other"))
)

func start(t *testing.T) *lab.Issuer {
	i := lab.Start()
	t.Cleanup(i.Close)
	return i
}

func verifierFor(spec api.OIDCSpec, now func() time.Time) evidence.Verifier {
	spec.Audience = lab.Audience
	return must.Get(NewVerifier(api.EvidenceSpec{OIDC: &spec}, evidence.Env{Now: now}))
}

func verify(t *testing.T, v evidence.Verifier, jwt string) (*evidence.Machine, error) {
	encoded := must.Get(json.Marshal(proof{JWT: jwt})) //nolint:gosec // the JWT is made by the test
	verdict, err := v.Verify(t.Context(), evidence.Attempt{Key: myKey, Proof: encoded})
	return verdict.Machine, err
}

func mustBeForged(t *testing.T, err error) {
	t.Helper()
	if _, ok := errors.AsType[*evidence.ForgedError](err); !ok {
		t.Fatalf("got %v, want a forgery", err)
	}
}

func TestClaimsOfAGenuineJWT(t *testing.T) {
	i, now := start(t), time.Now().Truncate(time.Second)
	v := verifierFor(api.OIDCSpec{Issuer: i.URL, JWKS: i.JWKS()}, func() time.Time { return now })
	at := func(seconds int64) int64 { return now.Unix() + seconds }
	boundToOther := api.OIDCSpec{Audience: lab.Audience}.BoundAudience(otherKey)
	for _, c := range []struct {
		claims lab.Claims
		code   api.Code
		says   string
	}{
		{lab.Claims{"exp": at(-60)}, "", ""},
		{lab.Claims{"exp": at(-61)}, api.CodeEvidenceRefused, "expired"},
		{lab.Claims{"exp": nil}, api.CodeEvidenceRefused, "no expiry"},
		{lab.Claims{"exp": nil, "EXP": at(60)}, api.CodeEvidenceRefused, "no expiry"},
		{lab.Claims{"nbf": at(60)}, "", ""},
		{lab.Claims{"nbf": at(61)}, api.CodeEvidenceRefused, "not valid before"},
		{lab.Claims{"aud": []string{"vault", lab.Audience}}, "", ""},
		{lab.Claims{"aud": "vault"}, api.CodeEvidenceRefused, "audience"},
		{lab.Claims{"aud": nil}, api.CodeEvidenceRefused, "audience"},
		{lab.Claims{"aud": []string{lab.Audience, boundToOther}}, api.CodeEvidenceReplayed, "another key"},
		{lab.Claims{"iss": i.URL + "/"}, api.CodeEvidenceRefused, "issuer"},
		{lab.Claims{"sub": ""}, api.CodeEvidenceRefused, "no subject"},
	} {
		if _, ok := c.claims["sub"]; !ok {
			c.claims["sub"] = "machine"
		}
		machine, err := verify(t, v, i.JWT(c.claims))
		if c.code != "" {
			must.Fail(t, err, c.code, c.says)
		} else if err != nil || machine.Subject != "machine" || machine.Bearer.Bound {
			t.Errorf("%v: got %+v, %v", c.claims, machine, err)
		}
	}
	must.Equal(t, "requests to an issuer whose keys are in place", i.Requests.Load(), 0)
}

func TestBindKeyTakesOnlyTheAudienceOfTheChallenge(t *testing.T) {
	i := start(t)
	v := verifierFor(api.OIDCSpec{Issuer: i.URL, JWKS: i.JWKS(), BindKey: true, Subject: "claims.id"}, time.Now)
	var asked params
	must.Do(json.Unmarshal(must.Get(v.Verify(t.Context(), evidence.Attempt{Key: myKey})).Params, &asked))

	machine := must.Get(verify(t, v, i.JWT(lab.Claims{"id": "m", "aud": asked.Audience})))
	if machine.Subject != "m" || !machine.Bearer.Bound {
		t.Errorf("got %+v", machine)
	}
	_, err := verify(t, v, i.JWT(lab.Claims{"id": "m"}))
	must.Fail(t, err, api.CodeEvidenceRefused, "bindKey")
}

func TestOnlyTheIssuersAsymmetricSignatureIsGenuine(t *testing.T) {
	i, stranger := start(t), start(t)
	v := verifierFor(api.OIDCSpec{Issuer: i.URL, JWKS: i.JWKS()}, time.Now)
	encode := base64.RawURLEncoding.EncodeToString
	parts := strings.Split(i.JWT(lab.Claims{"sub": "m"}), ".")
	payload := must.Get(base64.RawURLEncoding.DecodeString(parts[1]))
	hmac := must.Get(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(i.JWKS())}, nil))
	for _, jwt := range []string{
		encode([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".",
		parts[0] + "." + parts[1] + ".",
		parts[0] + "." + encode([]byte(strings.Replace(string(payload), `"m"`, `"x"`, 1))) + "." + parts[2],
		must.Get(must.Get(hmac.Sign(payload)).CompactSerialize()),
		stranger.JWT(lab.Claims{"sub": "m", "iss": i.URL}),
		i.JWT(lab.Claims{"sub": "m", "pad": strings.Repeat("x", MaxJWTBytes)}),
		"",
	} {
		_, err := verify(t, v, jwt)
		mustBeForged(t, err)
	}
}

func TestRSAAndEd25519Issuers(t *testing.T) {
	i := start(t)
	for algorithm, use := range map[jose.SignatureAlgorithm]func(jose.SignatureAlgorithm){
		jose.RS256: func(a jose.SignatureAlgorithm) { i.Use(must.Get(rsa.GenerateKey(rand.Reader, 2048)), a) },
		jose.EdDSA: func(a jose.SignatureAlgorithm) { i.Use(ed25519.NewKeyFromSeed(make([]byte, 32)), a) },
	} {
		use(algorithm)
		v := verifierFor(api.OIDCSpec{Issuer: i.URL, JWKS: i.JWKS()}, time.Now)
		must.Get(verify(t, v, i.JWT(lab.Claims{"sub": "m"})))
	}
}

func TestSameContentIsTheSameEvidenceHoweverItIsSigned(t *testing.T) {
	i := start(t)
	v := verifierFor(api.OIDCSpec{Issuer: i.URL, JWKS: i.JWKS()}, time.Now)
	claims := lab.Claims{"sub": "m", "jti": "1", "exp": time.Now().Add(time.Hour).Unix()}
	first, second := i.JWT(claims), i.JWT(claims) // ECDSA signs differently each time
	digest := func(jwt string) string { return must.Get(verify(t, v, jwt)).Bearer.Digest }
	if first == second || digest(first) != digest(second) || digest(first) == digest(i.JWT(lab.Claims{"sub": "m"})) {
		t.Error("the digest does not follow the content")
	}
}

func TestDiscoveryCachesKeysAndFollowsRotation(t *testing.T) {
	i, stranger := start(t), start(t)
	v := verifierFor(api.OIDCSpec{Issuer: i.URL, CABundle: i.CABundle}, time.Now)
	old := i.JWT(lab.Claims{"sub": "m"})
	for range 5 {
		must.Get(verify(t, v, old))
	}
	must.Equal(t, "requests for five JWTs", i.Requests.Load(), 2)

	i.Rotate()
	must.Get(verify(t, v, i.JWT(lab.Claims{"sub": "m"})))
	_, err := verify(t, v, old)
	mustBeForged(t, err)
	_, err = verify(t, v, stranger.JWT(lab.Claims{"sub": "m"}))
	mustBeForged(t, err)
	must.Equal(t, "requests to the issuer that a JWT named", stranger.Requests.Load(), 0)
}

func TestIssuerThatCannotBeTrustedOrReachedMeansRetry(t *testing.T) {
	i := start(t)
	var hits atomic.Int64
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hits.Add(1) }))
	defer elsewhere.Close()
	odd := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/moved") {
			http.Redirect(w, r, elsewhere.URL, http.StatusFound)
		} else {
			fmt.Fprintf(w, `{"issuer": "https://other.example", "jwks_uri": %q}`, elsewhere.URL)
		}
	}))
	defer odd.Close()
	for url, says := range map[string]string{
		i.URL:              "certificate",
		odd.URL + "/moved": "redirect",
		odd.URL:            "other.example",
	} {
		_, err := verify(t, verifierFor(api.OIDCSpec{Issuer: url}, time.Now), i.JWT(lab.Claims{"sub": "m"}))
		must.Fail(t, err, api.CodeUnavailable, says)
	}
	must.Equal(t, "requests to another host", hits.Load(), 0)
	must.Fail(t, proxyenv.RefuseLinkLocal("tcp", "169.254.0.9:443", nil), "", "link-local")
}

func TestCacheOverTime(t *testing.T) {
	i := start(t)
	parse := func() *jose.JSONWebSignature { return must.Get(jose.ParseSignedCompact(i.JWT(nil), Algorithms)) }
	oldKeys, old := must.Get(parseKeys([]byte(i.JWKS()))), parse()
	i.Rotate()
	newKeys, current := must.Get(parseKeys([]byte(i.JWKS()))), parse()

	synctest.Test(t, func(t *testing.T) {
		published, fetches, down := oldKeys, 0, error(nil)
		cache := newKeyCache("grant", func(context.Context) (keySet, error) {
			fetches++
			time.Sleep(time.Millisecond)
			return published, down
		})
		check := func(jws *jose.JSONWebSignature) error {
			_, err := cache.verify(t.Context(), jws)
			return err
		}
		must.Do(check(old))

		var flood sync.WaitGroup
		for range maxWaiting {
			flood.Go(func() { mustBeForged(t, check(current)) })
		}
		synctest.Wait()
		must.Fail(t, check(current), api.CodeUnavailable, "too many JWTs wait")
		must.Do(check(old))
		flood.Wait()
		must.Equal(t, "fetches for a flood of unknown keys", fetches, 2)

		published = newKeys
		time.Sleep(freshFor)
		for range 2 * maxWaiting { // after a quiet period, any number of joins may wait
			flood.Go(func() { must.Do(check(current)) })
		}
		flood.Wait()
		mustBeForged(t, check(old))

		down = errors.New("down")
		time.Sleep(usableFor - time.Minute)
		must.Do(check(current))
		must.Fail(t, check(old), api.CodeUnavailable, "down")
		time.Sleep(time.Minute)
		must.Fail(t, check(current), api.CodeUnavailable, "down")
	})
}
