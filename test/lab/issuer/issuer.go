// Package issuer is a small OpenID Connect issuer for tests and the demo. It
// serves discovery and keys over TLS on loopback, and signs real JWTs.
package issuer

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/muster-k8s/muster/test/must"
)

// Audience is the default audience of a JWT.
const Audience = "muster"

// Claims are the claims of a JWT. A nil value removes a default claim.
type Claims map[string]any

// Issuer is a running issuer.
type Issuer struct {
	URL string
	// CABundle is the PEM that verifies its TLS certificate.
	CABundle string
	// Down makes the issuer answer every request with status 503.
	Down atomic.Bool
	// Requests counts the requests that the issuer has received.
	Requests atomic.Int64

	server *httptest.Server
	mu     sync.Mutex
	key    jose.JSONWebKey
}

// Start starts an issuer with a P-256 key.
func Start() *Issuer {
	i := new(Issuer)
	i.Rotate()
	i.server = httptest.NewTLSServer(http.HandlerFunc(i.serve))
	i.URL = i.server.URL
	i.CABundle = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.server.Certificate().Raw}))
	return i
}

// Close stops the issuer.
func (i *Issuer) Close() { i.server.Close() }

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	i.Requests.Add(1)
	switch {
	case i.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/.well-known/openid-configuration":
		url := "https://" + i.server.Listener.Addr().String()
		_, _ = w.Write(must.Get(json.Marshal(map[string]string{"issuer": url, "jwks_uri": url + "/keys"})))
	case r.URL.Path == "/keys":
		_, _ = w.Write([]byte(i.JWKS()))
	default:
		http.NotFound(w, r)
	}
}

// Rotate replaces the key with a new one, and withdraws the old.
func (i *Issuer) Rotate() {
	i.Use(must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), jose.ES256)
}

// Use replaces the key with the given one.
func (i *Issuer) Use(key crypto.Signer, algorithm jose.SignatureAlgorithm) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.key = jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(algorithm), Use: "sig"}
}

func (i *Issuer) current() jose.JSONWebKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.key
}

// JWKS returns the public key set.
func (i *Issuer) JWKS() string {
	key := i.current()
	return string(must.Get(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})))
}

// JWT returns a signed JWT with the given claims. The claims iss, aud, jti and exp have valid defaults.
func (i *Issuer) JWT(claims Claims) string {
	all := map[string]any{"iss": i.URL, "aud": Audience, "jti": rand.Text(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })

	key := i.current()
	signingKey := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}
	signer := must.Get(jose.NewSigner(signingKey, nil))
	return must.Get(jwt.Signed(signer).Claims(all).Serialize())
}
