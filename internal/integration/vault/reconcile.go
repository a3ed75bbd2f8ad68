package vault

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"

	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/integration/vault/vaultclient"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// recheckBatchSize is how many logins one pass reads back from Vault although they seem to be up to date.
const recheckBatchSize = 100

var errLoginsForbidden = errors.New(
	"a grant has vaultLogin, and the server's token may not read sys/auth: give it the policy in vault-logins.hcl")

// Reconciler makes the secrets and logins under the server's prefix match the roster.
type Reconciler struct {
	*Vault
	// Holdings returns what Vault should have, according to the roster.
	Holdings func(context.Context) (secret.Holdings, error)
	// Log receives a warning about secrets that have no known owner.
	Log *slog.Logger

	// unknownOwners is how many paths had no known owner in the last pass. The warning is repeated only if the number
	// changes.
	unknownOwners int
	// verified has each login, by name, as it was when it was last found to be correct in Vault.
	verified map[string]secret.Login
	// recheckFrom is the index of the first login in the batch that the last pass read back.
	recheckFrom int
}

// Reconcile makes one pass. It must not be called concurrently.
func (r *Reconciler) Reconcile(ctx context.Context) error {
	// Vault is listed before the roster is read. Every listed object was therefore made for an owner that the roster
	// knows or has removed. In the other order, the login of a member that has just joined would look like a leftover.
	have, err := r.listInventory(ctx)
	if err != nil {
		return err
	}
	want, err := r.Holdings(ctx)
	if err != nil {
		return err
	}

	if have.loginsForbidden && len(want.Issuers) > 0 {
		return cmp.Or(r.pruneSecrets(ctx, have, want), errLoginsForbidden)
	}

	// The steps that take rights away come first, so that they never wait for the step that gives rights. Each step
	// runs even if an earlier step has failed.
	pruneLoginsErr := r.pruneLogins(ctx, have, want)
	pruneSecretsErr := r.pruneSecrets(ctx, have, want)
	ensureErr := r.ensureLogins(ctx, have, want)
	return errors.Join(pruneLoginsErr, pruneSecretsErr, ensureErr)
}

// pruneSecrets deletes the secrets of the owners that the roster has removed. It only warns about the secrets of an
// owner that the roster does not know at all, because the store may have been restored from an older backup.
func (r *Reconciler) pruneSecrets(ctx context.Context, have inventory, want secret.Holdings) (firstErr error) {
	current := map[string]bool{}
	for _, owner := range want.Owners {
		current[owner.ID] = true
	}

	var unknownPaths []string
	for _, owner := range have.owners {
		if current[owner.ID] {
			continue
		}
		if !want.Dropped[owner.ID] {
			unknownPaths = append(unknownPaths, r.Path(owner))
			continue
		}
		// Deleting the metadata deletes every version of the secrets.
		firstErr = cmp.Or(firstErr, r.client.Delete(ctx, r.metadataPath(owner.Kind)+owner.ID))
	}

	if len(unknownPaths) > 0 && len(unknownPaths) != r.unknownOwners {
		const warning = "Vault has secrets of members or grants that the store never knew, as after a restore; " +
			"they are left alone"
		r.Log.Warn(warning, "paths", display.ShortList(unknownPaths))
	}
	r.unknownOwners = len(unknownPaths)
	return firstErr
}

// pruneLogins deletes the server's policies and roles that belong to no current login. It also deletes each auth mount
// that no grant needs and that has no role left.
func (r *Reconciler) pruneLogins(ctx context.Context, have inventory, want secret.Holdings) (firstErr error) {
	wantedLogins := map[string]bool{}
	for _, login := range want.Logins {
		wantedLogins[r.loginName(login.Member)] = true
	}
	wantedMounts := map[string]bool{}
	for issuerURL := range want.Issuers {
		wantedMounts[r.authMount(issuerURL)] = true
	}
	isLeftover := func(name string) bool { return r.ownsName(name) && !wantedLogins[name] }

	for name := range have.policies {
		if isLeftover(name) {
			firstErr = cmp.Or(firstErr, r.client.Delete(ctx, policiesPath+name))
		}
	}

	for mount, roles := range have.roles {
		remainingRoles := len(roles)
		for name := range roles {
			if !isLeftover(name) {
				continue
			}
			if err := r.client.Delete(ctx, rolePath(mount, name)); err != nil {
				firstErr = cmp.Or(firstErr, err)
				continue
			}
			remainingRoles--
		}

		if remainingRoles == 0 && !wantedMounts[mount] {
			firstErr = cmp.Or(firstErr, r.client.Delete(ctx, authMountsPath+"/"+mount))
		}
	}
	return firstErr
}

// ensureLogins writes the auth mounts, and the logins that are missing in Vault or have changed in the roster.
//
// Someone may also edit a login in Vault, which the inventory does not show. Reading every login in every pass would
// be too slow for a large fleet, so each pass reads back one batch, and the next pass reads the next batch.
func (r *Reconciler) ensureLogins(ctx context.Context, have inventory, want secret.Holdings) (firstErr error) {
	for _, issuer := range want.Issuers {
		firstErr = cmp.Or(firstErr, r.ensureAuthMount(ctx, issuer))
	}

	// A login whose details are incomplete stays as it is.
	logins := slices.DeleteFunc(want.Logins, func(login secret.Login) bool { return login.Err != nil })
	r.recheckFrom += recheckBatchSize
	if r.recheckFrom >= len(logins) {
		r.recheckFrom = 0
	}

	verified := map[string]secret.Login{}
	for i, login := range logins {
		inBatch := r.recheckFrom <= i && i < r.recheckFrom+recheckBatchSize
		if inBatch || !r.seemsUpToDate(have, login) {
			err := r.ensureLogin(ctx, login)
			if vaultclient.HasStatus(err, vaultclient.StatusNoAnswer) {
				return err // Vault is unreachable, so the remaining logins would fail too.
			}
			if err != nil {
				firstErr = cmp.Or(firstErr, err)
				continue
			}
		}
		verified[r.loginName(login.Member)] = login
	}
	r.verified = verified
	return firstErr
}

// seemsUpToDate reports whether a login's policy and role exist, and the login has not changed since it was verified.
func (r *Reconciler) seemsUpToDate(have inventory, login secret.Login) bool {
	name := r.loginName(login.Member)
	exists := have.policies[name] && have.roles[r.authMount(login.Issuer.URL)][name]
	return exists && reflect.DeepEqual(r.verified[name], login)
}
