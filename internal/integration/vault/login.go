package vault

import (
	"context"
	"net/http"
	"reflect"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/integration/vault/vaultclient"
)

// Prepare makes sure that a member can log in to Vault, and returns what the agent needs for the login.
//
// If the login's details are incomplete (see [secret.Login.Err]), Prepare changes nothing in Vault. It then returns
// what the agent needs for the earlier login, which Vault may still have.
func (v *Vault) Prepare(ctx context.Context, login secret.Login) (*api.VaultLogin, error) {
	if login.Err == nil {
		// The mount's earlier configuration may still work, and the reconciler reports this failure.
		_ = v.ensureAuthMount(ctx, login.Issuer)
		if err := v.ensureLogin(ctx, login); err != nil {
			return nil, err
		}
	}

	return &api.VaultLogin{
		URL:       v.config.URL,
		CABundle:  v.caBundle,
		Namespace: v.config.Namespace,
		Audience:  login.Audiences[0],
		AuthMount: v.authMount(login.JoinedWith),
		Role:      v.loginName(login.Member),
		Paths:     []string{v.dataPath(login.Grant), v.dataPath(login.Member)},
	}, nil
}

// Inspect reads a member's login from Vault, and reports whether the member could log in now.
func (v *Vault) Inspect(ctx context.Context, login secret.Login) api.LoginStatus {
	mount := v.authMount(login.JoinedWith)
	name := v.loginName(login.Member)

	storedConfig, configErr := vaultclient.Read[authConfig](ctx, v.client, authConfigPath(mount))
	wantedConfig, wantedErr := authConfigFor(login.Issuer)
	storedRole, roleErr := vaultclient.Read[role](ctx, v.client, rolePath(mount, name))
	policyMatches, err := matches(ctx, v.client, policiesPath+name, v.policyFor(login))

	var problem string
	switch {
	case err != nil:
		problem = err.Error()
	case login.Err != nil && (storedRole.Type == "" || !policyMatches):
		problem = login.Err.Error()
	case configErr != nil || storedConfig.Issuer == "":
		problem = "Vault has not accepted the issuer: Vault must be able to reach the issuer, " +
			"unless the grant has jwks; see the server's log"
	case login.Err != nil:
		return api.LoginStatus{Usable: true, Reason: "the login is kept as it was, because " + login.Err.Error()}
	case wantedErr != nil || !reflect.DeepEqual(storedConfig, wantedConfig):
		problem = "Vault has other keys for the issuer than the grant: either Vault refused the grant's keys, " +
			"or someone changed them and the server is about to restore them; see the server's log"
	case roleErr != nil || !policyMatches || !reflect.DeepEqual(storedRole, v.roleFor(login)):
		problem = "the member's role or policy is missing or was changed, and the server is about to restore it"
	default:
		return api.LoginStatus{Usable: true}
	}
	return api.LoginStatus{Reason: problem}
}

// ensureLogin writes a member's policy and then its role, unless they are already as they should be.
func (v *Vault) ensureLogin(ctx context.Context, login secret.Login) error {
	name := v.loginName(login.Member)
	if err := ensure(ctx, v.client, policiesPath+name, v.policyFor(login)); err != nil {
		return err
	}
	return ensure(ctx, v.client, rolePath(v.authMount(login.Issuer.URL), name), v.roleFor(login))
}

// ensureAuthMount creates and configures the auth mount for an issuer. If Vault refuses a new configuration, the mount
// keeps its earlier configuration.
func (v *Vault) ensureAuthMount(ctx context.Context, issuer secret.Issuer) error {
	config, err := authConfigFor(issuer)
	if err != nil {
		return err
	}

	mount := v.authMount(issuer.URL)
	err = ensure(ctx, v.client, authConfigPath(mount), config)
	if !vaultclient.HasStatus(err, http.StatusNotFound) {
		return err
	}

	// The mount does not exist. Creating it fails if another caller has just done so, and configuring it then works
	// anyway. So the failure to create the mount is reported only if the mount is still missing.
	request := struct {
		Type        string `json:"type"`
		Description string `json:"description"`
	}{Type: "jwt", Description: "muster: " + issuer.URL}
	createErr := vaultclient.Write(ctx, v.client, authMountsPath+"/"+mount, request)

	err = ensure(ctx, v.client, authConfigPath(mount), config)
	if vaultclient.HasStatus(err, http.StatusNotFound) && createErr != nil {
		return createErr
	}
	return err
}

// matches reports whether a path has the wanted content. Content that is missing or does not parse is no error: it
// just does not match.
func matches[T any](ctx context.Context, client *vaultclient.Client, path string, wanted T) (bool, error) {
	stored, err := vaultclient.Read[T](ctx, client, path)
	if vaultclient.HasStatus(err, http.StatusNotFound) || vaultclient.HasStatus(err, vaultclient.StatusMalformed) {
		return false, nil
	}
	return reflect.DeepEqual(stored, wanted), err
}

// ensure writes the wanted content to a path, unless the path already has that content.
func ensure[T any](ctx context.Context, client *vaultclient.Client, path string, wanted T) error {
	upToDate, err := matches(ctx, client, path, wanted)
	if err != nil || upToDate {
		return err
	}
	return vaultclient.Write(ctx, client, path, wanted)
}
