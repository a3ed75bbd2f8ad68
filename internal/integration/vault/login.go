package vault

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/evidence/oidc"
)

const (
	policiesPath = "sys/policies/acl/"
	// tokenSeconds is enough for two reads.
	tokenSeconds = 60
	// Vault takes a JWT that says only when it expires to be valid for this long before that.
	assumedJWTSeconds = 366 * 24 * 60 * 60
)

// Each of the next three types has the fields that decide who may read what.
// Those that muster leaves empty are there so that a change to them is undone.

type policy struct {
	Rules string `json:"policy"`
}

type role struct {
	Type       string            `json:"role_type"`
	UserClaim  string            `json:"user_claim"`
	GroupClaim string            `json:"groups_claim"`
	Audiences  []string          `json:"bound_audiences"`
	Subject    string            `json:"bound_subject"`
	Claims     map[string]string `json:"bound_claims"`
	ClaimsType string            `json:"bound_claims_type"`
	JWTLife    int               `json:"not_before_leeway"`
	Policies   []string          `json:"token_policies"`
	NoDefault  bool              `json:"token_no_default_policy"`
	TokenType  string            `json:"token_type"`
	TTL        int               `json:"token_ttl"`
	MaxTTL     int               `json:"token_max_ttl"`
}

type authConfig struct {
	Issuer      string                    `json:"bound_issuer"`
	Discovery   string                    `json:"oidc_discovery_url"`
	DiscoveryCA string                    `json:"oidc_discovery_ca_pem"`
	KeysURL     string                    `json:"jwks_url"`
	Keys        []string                  `json:"jwt_validation_pubkeys"`
	Algorithms  []jose.SignatureAlgorithm `json:"jwt_supported_algs"`
}

func (v *Vault) policyFor(l secret.Login) policy {
	const rule = "path %q {\n  capabilities = [\"read\"]\n}\n"
	return policy{Rules: fmt.Sprintf(rule+rule, v.dataPath(l.Grant), v.dataPath(l.Member))}
}

var pointerEscape = strings.NewReplacer("~", "~0", "/", "~1")

// roleFor has batch tokens, and names every user after the issuer, so that
// logging in leaves nothing of the member in Vault.
func (v *Vault) roleFor(l secret.Login) role {
	r := role{
		Type: "jwt", UserClaim: "iss", Audiences: l.Audiences, Claims: map[string]string{"iss": l.Issuer.URL}, ClaimsType: "string", JWTLife: assumedJWTSeconds,
		Policies: []string{v.loginName(l.Member)}, NoDefault: true, TokenType: "batch", TTL: tokenSeconds, MaxTTL: tokenSeconds,
	}
	for _, claim := range l.Claims {
		pointer := ""
		for _, part := range claim.Path {
			pointer += "/" + pointerEscape.Replace(part)
		}
		if r.Claims[pointer] = claim.Value; pointer == "/sub" {
			r.Subject = claim.Value
		}
	}
	return r
}

func configFor(issuer secret.Issuer) (c authConfig, err error) {
	c = authConfig{Issuer: issuer.URL, Keys: []string{}, Algorithms: oidc.Algorithms}
	if issuer.JWKS == "" {
		c.Discovery, c.DiscoveryCA = issuer.URL, issuer.CABundle
		return c, nil
	}
	c.Keys, err = oidc.PublicKeys(issuer.JWKS)
	for i := range c.Keys {
		c.Keys[i] = strings.TrimSpace(c.Keys[i]) // as Vault stores them
	}
	return c, err
}

func (v *Vault) rolePath(l secret.Login) string {
	return "auth/" + v.authMount(l.Issuer.URL) + "/role/" + v.loginName(l.Member)
}

// holds reports whether a path has the wanted content. What does not parse has not.
func holds[T any](ctx context.Context, c client, path string, want T) (bool, error) {
	have, err := read[T](ctx, c, path)
	if hasStatus(err, http.StatusNotFound) || hasStatus(err, http.StatusOK) {
		return false, nil
	}
	return reflect.DeepEqual(have, want), err
}

func ensure[T any](ctx context.Context, c client, path string, want T) error {
	held, err := holds(ctx, c, path, want)
	if err == nil && !held {
		_, err = write(ctx, c, path, want)
	}
	return err
}

// authMounts names those under the prefix.
func (v *Vault) authMounts(ctx context.Context) (own []string, err error) {
	all, err := read[map[string]struct{}](ctx, v.client, "sys/auth")
	for path := range all {
		if strings.HasPrefix(path, v.prefix+"-") {
			own = append(own, strings.TrimSuffix(path, "/"))
		}
	}
	return own, err
}

// ensureMount keeps a configuration that works if Vault refuses the new one.
func (v *Vault) ensureMount(ctx context.Context, issuer secret.Issuer) error {
	config, err := configFor(issuer)
	if err != nil {
		return err
	}
	mount := v.authMount(issuer.URL)
	if err = ensure(ctx, v.client, "auth/"+mount+"/config", config); !hasStatus(err, http.StatusNotFound) {
		return err
	}
	// If another caller is quicker this fails, and the next step works all the same.
	_, mountErr := write(ctx, v.client, "sys/auth/"+mount, struct {
		Type        string `json:"type"`
		Description string `json:"description"`
	}{"jwt", "muster: " + issuer.URL})
	if err = ensure(ctx, v.client, "auth/"+mount+"/config", config); hasStatus(err, http.StatusNotFound) && mountErr != nil {
		return mountErr
	}
	return err
}

func (v *Vault) ensureLogin(ctx context.Context, l secret.Login) error {
	if err := ensure(ctx, v.client, policiesPath+v.loginName(l.Member), v.policyFor(l)); err != nil {
		return err
	}
	return ensure(ctx, v.client, v.rolePath(l), v.roleFor(l))
}

// Prepare sees to it that a member can log in, and says how. If its details are
// incomplete, it says how to use the login that Vault may still have.
func (v *Vault) Prepare(ctx context.Context, l secret.Login) (*api.VaultLogin, error) {
	if l.Fault == nil {
		_ = v.ensureMount(ctx, l.Issuer) // the reconciler reports this, and an earlier configuration may work
		if err := v.ensureLogin(ctx, l); err != nil {
			return nil, err
		}
	}
	return &api.VaultLogin{
		URL: v.config.URL, CABundle: v.caBundle, Namespace: v.config.Namespace, Audience: l.Audiences[0],
		AuthMount: v.authMount(l.JoinedWith), Role: v.loginName(l.Member), Paths: []string{v.dataPath(l.Grant), v.dataPath(l.Member)},
	}, nil
}

// Inspect asks Vault whether a member could log in now.
func (v *Vault) Inspect(ctx context.Context, l secret.Login) api.LoginStatus {
	mount, name := "auth/"+v.authMount(l.JoinedWith), v.loginName(l.Member)
	config, configErr := read[authConfig](ctx, v.client, mount+"/config")
	wantConfig, wantErr := configFor(l.Issuer)
	r, roleErr := read[role](ctx, v.client, mount+"/role/"+name)
	allowed, err := holds(ctx, v.client, policiesPath+name, v.policyFor(l))
	switch {
	case err != nil:
		return api.LoginStatus{Reason: err.Error()}
	case l.Fault != nil && (r.Type == "" || !allowed):
		return api.LoginStatus{Reason: l.Fault.Error()}
	case configErr != nil || config.Issuer == "":
		return api.LoginStatus{Reason: "Vault has not taken the issuer: it must be able to reach it, unless the grant has jwks; see the server's log"}
	case l.Fault != nil:
		return api.LoginStatus{Usable: true, Reason: "it is kept as it was, because " + l.Fault.Error()}
	case wantErr != nil || !reflect.DeepEqual(config, wantConfig):
		return api.LoginStatus{Reason: "Vault has other keys for the issuer than the grant: it refused them, or they were changed and are about to be mended; see the server's log"}
	case roleErr != nil || !allowed || !reflect.DeepEqual(r, v.roleFor(l)):
		return api.LoginStatus{Reason: "its role or policy is missing or was changed, and is about to be mended"}
	}
	return api.LoginStatus{Usable: true}
}
