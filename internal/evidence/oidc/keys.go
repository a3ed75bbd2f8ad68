package oidc

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// maxKeys bounds the work of checking a JWT that names no key.
const maxKeys = 100

// keySet is an issuer's public signing keys.
type keySet []jose.JSONWebKey

// parseKeys reads a JWKS. It passes over keys of a type or use that muster
// has no need of, as RFC 7517 asks, and weak ones.
func parseKeys(document []byte) (keySet, error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := json.Unmarshal(document, &set); err != nil {
		return nil, fmt.Errorf(`it is not a JSON key set, {"keys": [...]}: %w`, err)
	}
	if len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("it has %d keys, and the limit is %d", len(set.Keys), maxKeys)
	}
	var keys keySet
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil {
			continue
		}
		if !key.IsPublic() {
			return nil, errors.New("it holds a private or symmetric key, and must hold public keys only")
		}
		if (key.Use == "" || key.Use == "sig") && pki.CheckKey(key.Key) == nil {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no usable signing key: ECDSA, Ed25519, or RSA of 2048 bits or more")
	}
	return keys, nil
}

// PublicKeys returns the keys that a grant's jwks trusts, each as PEM.
func PublicKeys(jwks string) (all []string, err error) {
	keys, err := parseKeys([]byte(jwks))
	for _, key := range keys {
		der, err := x509.MarshalPKIXPublicKey(key.Key)
		if err != nil {
			return nil, err
		}
		all = append(all, string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})))
	}
	return all, err
}

func (s keySet) verify(_ context.Context, jws *jose.JSONWebSignature) ([]byte, error) {
	header := jws.Signatures[0].Header
	for _, key := range s {
		if header.KeyID != "" && key.KeyID != "" && key.KeyID != header.KeyID ||
			key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := jws.Verify(key.Key); err == nil {
			return payload, nil
		}
	}
	return nil, evidence.Forged("no key of the grant's issuer signed the JWT, which names key %.80q and issuer %.200q",
		header.KeyID, claimedIssuer(jws))
}

func (s keySet) has(id string) bool {
	return id != "" && slices.ContainsFunc(s, func(key jose.JSONWebKey) bool { return key.KeyID == id })
}

// claimedIssuer is for the log alone: nothing vouches for it.
func claimedIssuer(jws *jose.JSONWebSignature) string {
	var claims struct {
		Issuer string `json:"iss"`
	}
	_ = json.Unmarshal(jws.UnsafePayloadWithoutVerification(), &claims) // unreadable claims name no issuer
	return claims.Issuer
}
