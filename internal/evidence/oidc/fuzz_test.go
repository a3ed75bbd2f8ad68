package oidc

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/pki"
	lab "github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// The input is the payload of a JWT whose signature is already verified.
func FuzzClaims(f *testing.F) {
	now, spec := time.Unix(1e9, 0), api.OIDCSpec{Issuer: "https://id.example", Audience: "muster"}
	subject := must.Get(rule.Compile[string]("claims.sub"))
	v := &verifier{spec: spec, subject: subject, now: func() time.Time { return now }}
	f.Add(must.Get(json.Marshal(lab.Claims{
		"iss": spec.Issuer, "aud": spec.Audience, "sub": "m", "exp": now.Unix(), "nbf": now.Unix(),
	})))
	f.Add(must.Get(json.Marshal(lab.Claims{
		"iss": spec.Issuer, "aud": []string{"other", spec.BoundAudience("key")}, "sub": "m", "exp": 2e9,
	})))
	f.Fuzz(func(t *testing.T, payload []byte) {
		m, err := v.checkClaims(payload, "key")
		if err != nil {
			must.Equal(t, "it is a refusal", api.CodeOf(err) != "" && !api.CodeOf(err).Temporary(), true)
			return
		}
		// A grant's rules must see the very claims that were checked.
		checked := fmt.Sprintf(`claims.iss == %q && claims.sub != "" && double(claims.exp) >= %d.0 && `+
			`[%q, %q].exists(a, a == claims.aud || type(claims.aud) == list && a in claims.aud)`,
			spec.Issuer, now.Add(-leeway).Unix(), spec.Audience, spec.BoundAudience("key"))
		must.Equal(t, checked, must.Get(must.Get(rule.Compile[bool](checked)).Eval(m.Claims)), true)
	})
}

func FuzzKeySet(f *testing.F) {
	i := lab.Start()
	defer i.Close()
	f.Add(i.JWKS())
	f.Add(`{"keys": [{"kty": "oct", "k": "AAAA"}, {"kty": "RSA", "n": "AQAB", "e": "AQAB"}]}`)
	f.Fuzz(func(t *testing.T, document string) {
		keys, err := parseKeys([]byte(document))
		must.Equal(t, "it has keys", len(keys) > 0 && len(keys) <= maxKeys, err == nil)
		for _, key := range keys {
			must.Equal(t, "the key is public and sound", key.IsPublic() && pki.CheckKey(key.Key) == nil, true)
		}
	})
}
