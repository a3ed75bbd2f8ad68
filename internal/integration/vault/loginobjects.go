package vault

import (
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/evidence/oidc"
)

// A login consists of three objects in Vault: a policy, a role, and the configuration of an auth mount. The types in
// this file have every field of those objects that decides who may read what. They include fields that muster leaves
// empty, so that the reconciler notices and undoes a change to those fields too.

const (
	// memberTokenSeconds is the lifetime of a member's Vault token. The member needs it for only two reads.
	memberTokenSeconds = 60
	// notBeforeLeewaySeconds matters for a JWT that has an expiry but no start time. Vault accepts such a JWT for this
	// long before it expires.
	notBeforeLeewaySeconds = 366 * 24 * 60 * 60
)

// policy is an ACL policy.
type policy struct {
	Rules string `json:"policy"`
}

// role is a role of a JWT auth mount. It says which JWTs may log in, and what their tokens may do.
type role struct {
	Type            string            `json:"role_type"`
	UserClaim       string            `json:"user_claim"`
	GroupClaim      string            `json:"groups_claim"`
	Audiences       []string          `json:"bound_audiences"`
	Subject         string            `json:"bound_subject"`
	Claims          map[string]string `json:"bound_claims"`
	ClaimsType      string            `json:"bound_claims_type"`
	NotBeforeLeeway int               `json:"not_before_leeway"`
	Policies        []string          `json:"token_policies"`
	NoDefaultPolicy bool              `json:"token_no_default_policy"`
	TokenType       string            `json:"token_type"`
	TTL             int               `json:"token_ttl"`
	MaxTTL          int               `json:"token_max_ttl"`
}

// authConfig is the configuration of a JWT auth mount. It says how Vault verifies the JWTs of one issuer.
type authConfig struct {
	Issuer       string                    `json:"bound_issuer"`
	DiscoveryURL string                    `json:"oidc_discovery_url"`
	DiscoveryCA  string                    `json:"oidc_discovery_ca_pem"`
	KeysURL      string                    `json:"jwks_url"`
	Keys         []string                  `json:"jwt_validation_pubkeys"`
	Algorithms   []jose.SignatureAlgorithm `json:"jwt_supported_algs"`
}

// policyFor returns the policy that lets a member read its own secrets and its grant's, and nothing else.
func (v *Vault) policyFor(login secret.Login) policy {
	const rule = "path %q {\n  capabilities = [\"read\"]\n}\n"
	return policy{Rules: fmt.Sprintf(rule+rule, v.dataPath(login.Grant), v.dataPath(login.Member))}
}

// roleFor returns the role that accepts only the member's JWTs.
//
// A login must leave nothing of the member behind in Vault. The role therefore issues batch tokens, which Vault does
// not store, and it names every user after the issuer, so that Vault creates no entity for the member.
func (v *Vault) roleFor(login secret.Login) role {
	r := role{
		Type:            "jwt",
		UserClaim:       "iss",
		Audiences:       login.Audiences,
		Claims:          map[string]string{"iss": login.Issuer.URL},
		ClaimsType:      "string",
		NotBeforeLeeway: notBeforeLeewaySeconds,
		Policies:        []string{v.loginName(login.Member)},
		NoDefaultPolicy: true,
		TokenType:       "batch",
		TTL:             memberTokenSeconds,
		MaxTTL:          memberTokenSeconds,
	}
	for _, claim := range login.Claims {
		pointer := jsonPointer(claim.Path)
		r.Claims[pointer] = claim.Value
		if pointer == "/sub" {
			r.Subject = claim.Value
		}
	}
	return r
}

var jsonPointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// jsonPointer returns the path of a claim in the form of RFC 6901, which is how Vault names a nested claim.
func jsonPointer(path []string) string {
	pointer := ""
	for _, part := range path {
		pointer += "/" + jsonPointerEscaper.Replace(part)
	}
	return pointer
}

// authConfigFor returns the configuration that verifies an issuer's JWTs. It uses the grant's keys if the grant has
// any, and otherwise OIDC discovery.
func authConfigFor(issuer secret.Issuer) (authConfig, error) {
	config := authConfig{Issuer: issuer.URL, Keys: []string{}, Algorithms: oidc.Algorithms}
	if issuer.JWKS == "" {
		config.DiscoveryURL = issuer.URL
		config.DiscoveryCA = issuer.CABundle
		return config, nil
	}

	keys, err := oidc.PublicKeys(issuer.JWKS)
	if err != nil {
		return authConfig{}, err
	}
	// Vault trims the keys that it stores. Untrimmed keys would never compare equal to the stored keys.
	for i := range keys {
		keys[i] = strings.TrimSpace(keys[i])
	}
	config.Keys = keys
	return config, nil
}
