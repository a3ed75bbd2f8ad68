package roster

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// VaultPatience is how long a sync waits for Vault, before it goes without secrets.
const VaultPatience = 3 * time.Second

const generatedBytes = 32

func (m *member) owner() secret.Owner {
	return secret.Owner{Kind: secret.Member, Name: m.Name, ID: m.ID}
}

func (m *member) keepsSecrets() bool { return m.exists() && m.State != api.StateRevoked }

func (g *grantRecord) owner() secret.Owner {
	return secret.Owner{Kind: secret.Grant, Name: g.Grant.Metadata.Name, ID: g.ID}
}

func (g *liveGrant) owner() secret.Owner {
	return secret.Owner{Kind: secret.Grant, Name: g.Name, ID: g.id}
}

// ownerNamed returns the present member or grant of a name.
func ownerNamed(tx *ledger.Tx, kind secret.Kind, name string) (o secret.Owner, err error) {
	if kind == secret.Grant {
		if g := grants.Get(tx, name); g != nil {
			return g.owner(), nil
		}
		return o, notFound("grant", name)
	}
	switch m := recordOf(tx, name); {
	case m.State == api.StateRevoked:
		return o, api.Errorf(api.CodeRevoked, "member %s is revoked, and its secrets were deleted", name)
	case !m.exists():
		return o, api.Errorf(api.CodeNotFound, "there is no member %.70q", name).WithHint("to give a machine secrets before it joins, run `muster invite` first")
	default:
		return m.owner(), nil
	}
}

func (r *Roster) ownerIn(ctx context.Context, req api.SecretRequest, needsKey bool) (o secret.Owner, err error) {
	if (req.Member == "") == (req.Grant == "") {
		return o, api.Errorf(api.CodeInvalid, "secrets are those of one member or of one grant").WithHint("give either --member or --grant")
	}
	if err := names.CheckSecretKey(req.Key); needsKey && err != nil {
		return o, api.Errorf(api.CodeInvalid, "%v", err)
	}
	kind := secret.Member
	if req.Grant != "" {
		kind = secret.Grant
	}
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		o, err = ownerNamed(tx, kind, req.Member+req.Grant)
		return err
	})
	return o, err
}

// auditing returns what records an act on secrets, unless their owner has gone meanwhile.
func auditing(o secret.Owner, actor string, action audit.Action, keys ...string) func(*ledger.Tx) error {
	return func(tx *ledger.Tx) error {
		if now, err := ownerNamed(tx, o.Kind, o.Name); err != nil {
			return err
		} else if now != o {
			return api.Errorf(api.CodeUnavailable, "%s was replaced meanwhile", o)
		}
		tx.Audit(actor, action, o.String(), strings.Join(keys, ", "))
		return nil
	}
}

// PutSecret sets one secret.
func (r *Roster) PutSecret(ctx context.Context, actor string, req api.SecretRequest) (*api.Change, error) {
	if len(req.Value) > api.MaxSecretBytes {
		return nil, api.Errorf(api.CodeTooLarge, "the value is too large: the limit is %s", display.Size(api.MaxSecretBytes))
	}
	o, err := r.ownerIn(ctx, req, true)
	if err != nil {
		return nil, err
	}
	if err := r.Ledger.View(ctx, func(tx *ledger.Tx) error { return checkStays(recordOf(tx, req.Member)) }); err != nil {
		return nil, err
	}
	change := &api.Change{Kind: "Secret", Name: req.Key}
	return change, r.Secrets.Change(ctx, o, func(all api.Secrets) error {
		switch old, was := all[req.Key]; {
		case !was:
			change.Action = api.ActionCreated
		case bytes.Equal(old, req.Value):
			change.Action = api.ActionUnchanged
		default:
			change.Action = api.ActionChanged
		}
		all[req.Key] = req.Value
		return nil
	}, auditing(o, actor, audit.PutSecret, req.Key))
}

// checkStays keeps a secret that is meant for an invited machine from the one that it is to replace.
func checkStays(m *member) error {
	if m.hasKey() && m.Invitation != nil {
		return api.Errorf(api.CodeInUse, "another machine is invited to replace member %s, and the secret would go to the present one", m.Name).
			WithHint("put it once the new machine has joined; or run `muster forget %s` and invite it again", m.Name)
	}
	return nil
}

// DeleteSecret deletes one secret.
func (r *Roster) DeleteSecret(ctx context.Context, actor string, req api.SecretRequest) (*api.Change, error) {
	o, err := r.ownerIn(ctx, req, true)
	if err != nil {
		return nil, err
	}
	return &api.Change{Kind: "Secret", Name: req.Key, Action: api.ActionDeleted}, r.Secrets.Change(ctx, o, func(all api.Secrets) error {
		if _, ok := all[req.Key]; !ok {
			return noSecret(o, req.Key)
		}
		delete(all, req.Key)
		return nil
	}, auditing(o, actor, audit.DeleteSecret, req.Key))
}

// Secret returns one secret, once the audit log has that.
func (r *Roster) Secret(ctx context.Context, actor string, req api.SecretRequest) (*api.Secret, error) {
	o, err := r.ownerIn(ctx, req, true)
	if err != nil {
		return nil, err
	}
	all, err := r.Secrets.Read(ctx, o)
	value, ok := all[req.Key]
	if err == nil && !ok {
		err = noSecret(o, req.Key)
	}
	if err == nil {
		err = r.Ledger.Update(ctx, auditing(o, actor, audit.ReadSecret, req.Key))
	}
	if err != nil {
		return nil, err
	}
	return &api.Secret{Key: req.Key, Size: len(value), Value: value}, nil
}

// ListSecrets returns an owner's secrets, without their values.
func (r *Roster) ListSecrets(ctx context.Context, _ string, req api.SecretRequest) (list api.List[api.Secret], err error) {
	o, err := r.ownerIn(ctx, req, false)
	if err != nil {
		return list, err
	}
	all, err := r.Secrets.Read(ctx, o)
	list.Items = []api.Secret{}
	for _, key := range all.Keys() {
		list.Items = append(list.Items, api.Secret{Key: key, Size: len(all[key])})
	}
	return list, err
}

func noSecret(o secret.Owner, key string) error {
	return api.Errorf(api.CodeNotFound, "%s has no secret %s of its own", o, key).WithHint("list them with `muster secret list --%s %s`", o.Kind, o.Name)
}

// entitlement says which secrets are a member's.
type entitlement struct {
	own, shared secret.Owner
	spec        api.SecretsSpec
	// all is nil unless the secrets are known already.
	all api.Secrets
	// refusal is why the member may not be sent any secret now.
	refusal error
}

// generateFirst makes a new member's secrets in its sync's own commit, and
// returns all that it has if that takes no other read.
func (r *Roster) generateFirst(tx *ledger.Tx, e entitlement) api.Secrets {
	if !r.Secrets.IsNew(tx, e.own) {
		return nil
	}
	own := api.Secrets{}
	for _, key := range e.spec.Generate {
		own[key] = generate()
	}
	if len(own) > 0 {
		r.Secrets.Create(tx, e.own, own)
		tx.Audit(audit.ActorServer, audit.PutSecret, e.own.String(), strings.Join(own.Keys(), ", "))
	}
	if !r.Secrets.IsNew(tx, e.shared) {
		return nil
	}
	return own
}

// deliver returns a member's secrets, unless it holds them already. It comes
// after the sync has committed, so that no trouble with them holds up the rest.
func (r *Roster) deliver(ctx context.Context, e entitlement, held string) (api.Delivery, error) {
	switch all, err := r.collect(ctx, e); {
	case err != nil:
		return api.Delivery{Delayed: err.Error()}, nil
	case e.spec.VaultLogin:
		return api.Delivery{Vault: &api.VaultLogin{}}, nil // for the server to fill in; the login itself takes a JWT
	case held != "" && all.Digest() == held:
		return api.Delivery{Unchanged: true}, nil
	case len(all) > 0 && e.refusal != nil:
		return api.Delivery{}, e.refusal
	default:
		return api.Delivery{Values: all}, nil
	}
}

// SecretsOf returns the secrets of an active member, with its grant's.
func (r *Roster) SecretsOf(ctx context.Context, name string) (api.Secrets, error) {
	var e entitlement
	err := r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, name)
		g, err := r.grant(tx, m.Grant)
		if err == nil {
			e = entitlement{own: m.owner(), shared: g.owner()}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r.collect(ctx, e)
}

// collect generates the values that are missing, and returns all.
func (r *Roster) collect(ctx context.Context, e entitlement) (api.Secrets, error) {
	if e.all != nil {
		return e.all, nil
	} else if r.Secrets.Remote != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, VaultPatience)
		defer cancel()
	}
	own, err := r.Secrets.Read(ctx, e.own)
	missing := slices.DeleteFunc(slices.Clone(e.spec.Generate), func(key string) bool { _, has := own[key]; return has })
	if err == nil && len(missing) > 0 {
		err = r.Secrets.Change(ctx, e.own, func(all api.Secrets) error {
			for _, key := range missing {
				if _, has := all[key]; !has {
					all[key] = generate()
				}
			}
			own = all
			return nil
		}, auditing(e.own, audit.ActorServer, audit.PutSecret, missing...))
	}
	if err != nil {
		return nil, err
	}
	all, err := r.Secrets.Read(ctx, e.shared)
	if err == nil {
		maps.Copy(all, own)
	}
	return all, err
}

func generate() []byte {
	random := make([]byte, generatedBytes)
	rand.Read(random)
	return hex.AppendEncode(nil, random)
}
