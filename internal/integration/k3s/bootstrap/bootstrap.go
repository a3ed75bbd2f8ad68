// Package bootstrap gives each k3s node a short-lived token of its own, and
// takes from the cluster what a member that has gone has left there.
package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	tokenLife = 30 * time.Minute
	// leastLife is more than a staying agent goes without a sync.
	leastLife = 10 * time.Minute
)

const records ledger.Table[record] = "k3s-nodes/" // by member's name

// record commits before the cluster hears of its token. Only the cluster has the token's secret.
type record struct {
	Member string `json:"member"`
	// Since is when the member first synced.
	Since time.Time `json:"since"`
	// Token is the ID of its latest, if any.
	Token string `json:"token,omitempty"`
	// Unlocks is the member's count of them when that token was made.
	Unlocks int `json:"unlocks,omitempty"`
}

func (r record) sameToken(other record) bool {
	return r.Member == other.Member && r.Token == other.Token
}

// Cluster is where the tokens and the node passwords are. Package kube says what the methods do.
type Cluster interface {
	CreateBootstrapToken(ctx context.Context, member, id, secret string, expires time.Time) error
	BootstrapToken(ctx context.Context, member, id string) (secret string, expires time.Time, err error)
	DeleteBootstrapToken(ctx context.Context, member, id string) error
	ForgetPassword(ctx context.Context, node string) error
	Registered(ctx context.Context, node string, since time.Time) (bool, error)
}

// Tokens are those of one cluster.
type Tokens struct {
	Ledger  *ledger.Ledger
	Roster  *roster.Roster
	Cluster Cluster
}

// For returns a live token for a member that has just synced. It returns "" if the
// member needs none: it has registered, or has a token of its own.
//
// A member that lacks the evidence that its grant asks for is sent no token. It is
// refused with [api.CodeReattest] only once the token that it has is about to expire.
func (t Tokens) For(ctx context.Context, caller roster.Caller, hasOwn bool) (token string, err error) {
	var m *roster.Standing
	var r record
	var lacksEvidence error
	err = t.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		m, err = t.Roster.MayGetToken(tx, caller)
		if api.CodeOf(err) == api.CodeReattest {
			lacksEvidence, err = err, nil
		}
		if err == nil {
			r = *cmp.Or(records.Get(tx, m.Name), &record{})
		}
		return err
	})
	if err == nil {
		r, err = t.prepare(ctx, m, r)
	}
	if err != nil || hasOwn {
		return "", err
	}

	now := t.Roster.Now()
	if r.Token != "" {
		secret, expires, err := t.Cluster.BootstrapToken(ctx, m.ID, r.Token)
		if err != nil {
			return "", err
		}
		if expires.Sub(now) >= leastLife && lacksEvidence != nil {
			return "", nil
		} else if expires.Sub(now) >= leastLife {
			return r.Token + "." + secret, nil
		}
		if registered, err := t.Cluster.Registered(ctx, m.Name, r.Since); registered || err != nil {
			return "", err
		}
	}
	if lacksEvidence != nil {
		return "", lacksEvidence
	}
	return t.mint(ctx, m.Name, r)
}

// mint replaces the token of a record with a new one.
func (t Tokens) mint(ctx context.Context, name string, r record) (token string, err error) {
	if err := t.clear(ctx, name, r, false); err != nil {
		return "", err
	}
	next, secret := r, random(16)
	next.Token = random(6)
	if err := t.swap(ctx, name, r, next); err != nil {
		return "", err
	}
	expires := t.Roster.Now().Add(tokenLife)
	if err := t.Cluster.CreateBootstrapToken(ctx, r.Member, next.Token, secret, expires); err != nil {
		return "", err
	}
	// A revocation or another sync may have changed the record while the token did not exist yet.
	if err := t.swap(ctx, name, next, next); err != nil {
		return "", cmp.Or(t.Cluster.DeleteBootstrapToken(ctx, r.Member, next.Token), err)
	}
	return next.Token + "." + secret, nil
}

func random(length int) string { return strings.ToLower(rand.Text()[:length]) }

// prepare returns the member's record, once nothing is left that an earlier member or a copy of this one had.
func (t Tokens) prepare(ctx context.Context, m *roster.Standing, r record) (record, error) {
	if r.Member == m.ID && r.Unlocks == m.Unlocks {
		return r, nil
	}
	next := record{Member: m.ID, Since: r.Since, Unlocks: m.Unlocks}
	isNew := r.Member != m.ID
	if isNew {
		next.Since = t.Roster.Now().UTC()
	}
	if err := t.clear(ctx, m.Name, r, isNew); err != nil {
		return r, err
	}
	return next, t.swap(ctx, m.Name, r, next)
}

// swap replaces a record that has not changed, for a member that is active.
func (t Tokens) swap(ctx context.Context, name string, old, next record) error {
	return t.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		now, standing := cmp.Or(records.Get(tx, name), &record{}), roster.StandingIn(tx, name)
		sameMember := standing.ID == next.Member && standing.Unlocks == next.Unlocks
		// The reconciler may have made this very change meanwhile.
		unchanged := now.sameToken(old) || now.sameToken(next)
		if !unchanged || !sameMember || standing.State != api.StateActive {
			return api.Errorf(api.CodeUnavailable, "member %s changed while its token was made", name)
		}
		if next != old {
			records.Put(tx, name, &next)
		}
		if next.Token != old.Token && next.Token != "" {
			tx.Audit("member/"+name, audit.MintBootstrap, "member/"+name, "token "+next.Token)
		}
		return nil
	})
}

func (t Tokens) clear(ctx context.Context, name string, r record, password bool) (err error) {
	if r.Token != "" {
		err = t.Cluster.DeleteBootstrapToken(ctx, r.Member, r.Token)
	}
	if password && err == nil {
		err = t.Cluster.ForgetPassword(ctx, name)
	}
	return err
}

// Reconcile deletes the token of each member that is revoked, was unlocked or is
// gone, and the password of each that is gone.
func (t Tokens) Reconcile(ctx context.Context) error {
	return t.Ledger.View(ctx, func(scan *ledger.Tx) (failed error) {
		for name := range records.Scan(scan, "") {
			failed = cmp.Or(failed, t.Ledger.Update(ctx, func(tx *ledger.Tx) error {
				r, standing := records.Get(tx, name), roster.StandingIn(tx, name)
				if r == nil || tx.Err() != nil {
					return nil
				}
				gone := standing.ID != r.Member
				switch {
				case gone:
					records.Delete(tx, name)
				case r.Token != "" && (standing.State == api.StateRevoked || standing.Unlocks != r.Unlocks):
					records.Put(tx, name, &record{Member: r.Member, Since: r.Since, Unlocks: standing.Unlocks})
				default:
					return nil
				}
				return t.clear(ctx, name, *r, gone)
			}))
		}
		return failed
	})
}
