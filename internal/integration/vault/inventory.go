package vault

import (
	"context"
	"net/http"
	"strings"

	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/integration/vault/vaultclient"
)

// inventory lists what Vault has. It holds names only, and no content.
type inventory struct {
	// owners are the members and grants that have secrets under the server's prefix.
	owners []secret.Owner
	// policies has the names of all policies, also of those that are not muster's.
	policies map[string]bool
	// roles has the names of the roles in each of the server's auth mounts.
	roles map[string]map[string]bool
	// loginsForbidden is set if the server's token may not list auth mounts. Then policies and roles are empty. A
	// server needs that right only if a grant has vaultLogin.
	loginsForbidden bool
}

// listInventory returns a complete inventory or an error, so that nothing is deleted because of a partial list.
func (v *Vault) listInventory(ctx context.Context) (inventory, error) {
	owners, err := v.listOwners(ctx)
	if err != nil {
		return inventory{}, err
	}

	mounts, err := v.listAuthMounts(ctx)
	if vaultclient.HasStatus(err, http.StatusForbidden) {
		return inventory{owners: owners, loginsForbidden: true}, nil
	}
	if err != nil {
		return inventory{}, err
	}

	roles := map[string]map[string]bool{}
	for _, mount := range mounts {
		roles[mount], err = v.listNames(ctx, rolesPath(mount))
		if err != nil {
			return inventory{}, err
		}
	}

	policies, err := v.listNames(ctx, policiesPath)
	if err != nil {
		return inventory{}, err
	}
	return inventory{owners: owners, policies: policies, roles: roles}, nil
}

func (v *Vault) listOwners(ctx context.Context) ([]secret.Owner, error) {
	var owners []secret.Owner
	for _, kind := range []secret.Kind{secret.Member, secret.Grant} {
		ids, err := v.client.List(ctx, v.metadataPath(kind))
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			owners = append(owners, secret.Owner{Kind: kind, ID: id})
		}
	}
	return owners, nil
}

// listAuthMounts returns the names of the auth mounts that have the server's prefix.
func (v *Vault) listAuthMounts(ctx context.Context) ([]string, error) {
	all, err := vaultclient.Read[map[string]struct{}](ctx, v.client, authMountsPath)
	if err != nil {
		return nil, err
	}

	var own []string
	for path := range all {
		if v.ownsName(path) {
			own = append(own, strings.TrimSuffix(path, "/"))
		}
	}
	return own, nil
}

// listNames returns the set of names directly under a path.
func (v *Vault) listNames(ctx context.Context, path string) (map[string]bool, error) {
	names, err := v.client.List(ctx, path)
	if err != nil {
		return nil, err
	}

	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set, nil
}
