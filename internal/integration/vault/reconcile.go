package vault

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// rereadBatch is how many logins that seem in order one pass compares in full.
const rereadBatch = 100

// Reconciler makes Vault hold what the roster says, under the prefix.
type Reconciler struct {
	*Vault
	Holdings func(context.Context) (secret.Holdings, error)
	Log      *slog.Logger

	// unknown is how many paths had no owner in the last pass.
	unknown int
	// ensured has each login as it was last compared, by name, and cursor is where rereading goes on.
	ensured map[string]secret.Login
	cursor  int
}

// inventory is what Vault has under the prefix.
type inventory struct {
	owners   []secret.Owner
	policies map[string]bool
	// roles has those of each auth mount.
	roles map[string]map[string]bool
	// loginsHidden is set if the token may not look at logins, which only vaultLogin needs.
	loginsHidden bool
}

// Reconcile makes one pass. One runs at a time.
func (r *Reconciler) Reconcile(ctx context.Context) error {
	// Vault is listed first, so that whatever it has was made for an owner that the roster then knows, or knew.
	have, err := r.take(ctx)
	if err != nil {
		return err
	}
	want, err := r.Holdings(ctx)
	if err != nil {
		return err
	}
	if have.loginsHidden && len(want.Issuers) > 0 {
		return cmp.Or(r.pruneSecrets(ctx, have, want), errors.New("a grant has vaultLogin, and the server's token may not read sys/auth: give it the policy in vault-logins.hcl"))
	}
	// What takes rights away comes first, and does not wait for what gives them.
	return errors.Join(r.pruneLogins(ctx, have, want), r.pruneSecrets(ctx, have, want), r.ensureLogins(ctx, have, want))
}

func (r *Reconciler) take(ctx context.Context) (have inventory, err error) {
	for _, kind := range []secret.Kind{secret.Member, secret.Grant} {
		ids, err := r.list(ctx, r.metadataPath(kind))
		if err != nil {
			return have, err
		}
		for _, id := range ids {
			have.owners = append(have.owners, secret.Owner{Kind: kind, ID: id})
		}
	}
	mounts, err := r.authMounts(ctx)
	if have.loginsHidden = hasStatus(err, http.StatusForbidden); have.loginsHidden {
		return have, nil
	} else if err != nil {
		return have, err
	}
	have.roles = map[string]map[string]bool{}
	for _, mount := range mounts {
		if have.roles[mount], err = r.listSet(ctx, "auth/"+mount+"/role"); err != nil {
			return have, err
		}
	}
	have.policies, err = r.listSet(ctx, policiesPath)
	return have, err
}

func (r *Reconciler) listSet(ctx context.Context, path string) (map[string]bool, error) {
	names, err := r.list(ctx, path)
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set, err
}

func (r *Reconciler) pruneSecrets(ctx context.Context, have inventory, want secret.Holdings) (err error) {
	var unknown []string
	kept := map[string]bool{}
	for _, o := range want.Owners {
		kept[o.ID] = true
	}
	for _, o := range have.owners {
		if kept[o.ID] {
			continue
		} else if want.Dropped[o.ID] {
			err = cmp.Or(err, r.remove(ctx, r.metadataPath(o.Kind)+o.ID)) // with every version
		} else {
			unknown = append(unknown, r.Path(o))
		}
	}
	if len(unknown) > 0 && len(unknown) != r.unknown {
		r.Log.Warn("Vault has secrets of members or grants that the store never knew, as after a restore; they are left alone", "paths", display.Some(unknown))
	}
	r.unknown = len(unknown)
	return err
}

func (r *Reconciler) pruneLogins(ctx context.Context, have inventory, want secret.Holdings) (err error) {
	mountOf, needed := map[string]string{}, map[string]bool{}
	for _, l := range want.Logins {
		mountOf[r.loginName(l.Member)] = r.authMount(l.JoinedWith)
	}
	for issuer := range want.Issuers {
		needed[r.authMount(issuer)] = true
	}
	isStray := func(name string) bool { return strings.HasPrefix(name, r.prefix+"-") && mountOf[name] == "" }
	for name := range have.policies {
		if isStray(name) {
			err = cmp.Or(err, r.remove(ctx, policiesPath+name))
		}
	}
	for mount, roles := range have.roles {
		inUse := needed[mount]
		for name := range roles {
			if !isStray(name) {
				inUse = true
			} else if failed := r.remove(ctx, "auth/"+mount+"/role/"+name); failed != nil {
				inUse, err = true, cmp.Or(err, failed)
			}
		}
		if !inUse {
			err = cmp.Or(err, r.remove(ctx, "sys/auth/"+mount))
		}
	}
	return err
}

// ensureLogins mends those that are missing or new, and a batch of the others in turn.
func (r *Reconciler) ensureLogins(ctx context.Context, have inventory, want secret.Holdings) (err error) {
	for _, issuer := range want.Issuers {
		err = cmp.Or(err, r.ensureMount(ctx, issuer))
	}
	logins, ensured := slices.DeleteFunc(want.Logins, func(l secret.Login) bool { return l.Fault != nil }), map[string]secret.Login{}
	if r.cursor += rereadBatch; r.cursor >= len(logins) {
		r.cursor = 0
	}
	for i, l := range logins {
		name := r.loginName(l.Member)
		inOrder := have.policies[name] && have.roles[r.authMount(l.Issuer.URL)][name] && reflect.DeepEqual(r.ensured[name], l)
		if !inOrder || r.cursor <= i && i < r.cursor+rereadBatch {
			if failed := r.ensureLogin(ctx, l); hasStatus(failed, 0) {
				return failed // Vault has gone away
			} else if failed != nil {
				err = cmp.Or(err, failed)
				continue
			}
		}
		ensured[name] = l
	}
	r.ensured = ensured
	return err
}
