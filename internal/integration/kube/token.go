package kube

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	authentication "k8s.io/api/authentication/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
)

const (
	// AccountUser is the name under which the API server knows the server's ServiceAccount.
	AccountUser = "system:serviceaccount:" + meta.NamespaceSystem + ":" + accountName

	// tokenLifetime is the lifetime that the server asks for. The API server may grant less.
	tokenLifetime = 24 * time.Hour
)

// issuedToken is a token of the server's account.
type issuedToken struct {
	value    string
	lifetime time.Duration
	expires  time.Time
}

// requestToken asks for a token of the server's account.
//
// The token is bound to nothing but the ServiceAccount. The caller of the TokenRequest API chooses any further binding,
// so a thief with a token could always get one without it. But every token names the UID of the ServiceAccount, and
// deleting the ServiceAccount therefore ends all tokens, whoever asked for them.
func requestToken(ctx context.Context, client *kubeclient.Client) (issuedToken, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	spec := authentication.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime / time.Second))}
	issued, err := client.CreateToken(ctx, meta.NamespaceSystem, accountName, &authentication.TokenRequest{Spec: spec})
	if err != nil {
		return issuedToken{}, fmt.Errorf("cannot get a token for ServiceAccount kube-system/%s: %w", accountName, err)
	}

	token := issuedToken{value: issued.Status.Token, lifetime: tokenLifetime}
	token.expires = issued.Status.ExpirationTimestamp.Time
	if granted := issued.Spec.ExpirationSeconds; granted != nil {
		token.lifetime = time.Duration(*granted) * time.Second
	}
	return token, nil
}

// credentialOf says which kind of credential a kubeconfig has. It reads a token's claims without verifying them.
func credentialOf(loaded kubeconfig.Loaded) api.ClusterCredential {
	parts := strings.Split(loaded.Config.BearerToken, ".")
	if len(parts) != 3 {
		return api.CredentialOther
	}
	var claims struct {
		Subject string `json:"sub"`
		Expires int64  `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])

	switch {
	case err != nil || json.Unmarshal(payload, &claims) != nil || claims.Subject != AccountUser:
		return api.CredentialOther
	case claims.Expires == 0:
		return api.CredentialPermanentToken
	case loaded.Renewal != nil:
		return api.CredentialRenewedToken
	}
	return api.CredentialOther
}

// currentToken is the token that a connection sends, for a kubeconfig whose token is renewed.
type currentToken struct {
	value atomic.Pointer[string]
	// rejected receives a value when the API server has not accepted the token.
	rejected chan struct{}
}

func newCurrentToken(value string) *currentToken {
	t := &currentToken{rejected: make(chan struct{}, 1)}
	t.value.Store(&value)
	return t
}

func (t *currentToken) wrap(next http.RoundTripper) http.RoundTripper {
	return tokenTransport{next: next, token: t}
}

// tokenTransport adds the current token to each request.
type tokenTransport struct {
	next  http.RoundTripper
	token *currentToken
}

// RoundTrip implements [http.RoundTripper].
func (t tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	value := t.token.value.Load()
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+*value)

	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized && value == t.token.value.Load() {
		select {
		case t.token.rejected <- struct{}{}:
		default:
		}
	}
	return response, err
}

// WrappedRoundTripper lets client-go find the transport below this one.
func (t tokenTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
