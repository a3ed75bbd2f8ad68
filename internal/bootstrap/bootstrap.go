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
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/kube"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/roster"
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
}

// Tokens are those of one cluster.
type Tokens struct {
	Ledger  *ledger.Ledger
	Roster  *roster.Roster
	Cluster *kube.Cluster
}

// For returns a live token for a member, or "" if it has registered or has a token of its own.
func (t Tokens) For(ctx context.Context, m api.Identity, hasOwn bool) (token string, err error) {
	r, err := t.begin(ctx, m)
	if err != nil || hasOwn {
		return "", err
	}
	now := t.Roster.Now()
	if r.Token != "" {
		secret, expires, err := t.Cluster.BootstrapToken(ctx, m.ID, r.Token)
		if err != nil {
			return "", err
		}
		if expires.Sub(now) >= leastLife {
			return r.Token + "." + secret, nil
		}
		if registered, err := t.Cluster.Registered(ctx, m.Name, r.Since); registered || err != nil {
			return "", err
		}
		if err := t.Cluster.DeleteBootstrapToken(ctx, m.ID, r.Token); err != nil {
			return "", err
		}
	}
	next, secret := record{Member: m.ID, Since: r.Since, Token: random(6)}, random(16)
	if err := t.swap(ctx, m.Name, r, next); err != nil {
		return "", err
	}
	if err := t.Cluster.CreateBootstrapToken(ctx, m.ID, next.Token, secret, now.Add(tokenLife)); err != nil {
		return "", err
	}
	// A revocation or another sync may have passed over the record while the token was not there yet.
	if err := t.swap(ctx, m.Name, next, next); err != nil {
		return "", cmp.Or(t.Cluster.DeleteBootstrapToken(ctx, m.ID, next.Token), err)
	}
	return next.Token + "." + secret, nil
}

func random(length int) string { return strings.ToLower(rand.Text()[:length]) }

// begin returns the member's record. The first time, it clears the way for the member.
func (t Tokens) begin(ctx context.Context, m api.Identity) (r record, err error) {
	err = t.Ledger.View(ctx, func(tx *ledger.Tx) error {
		r = *cmp.Or(records.Get(tx, m.Name), &record{})
		return nil
	})
	if err != nil || r.Member == m.ID {
		return r, err
	}
	first := record{Member: m.ID, Since: t.Roster.Now().UTC()}
	if err := t.clear(ctx, m.Name, r, true); err != nil {
		return r, err
	}
	return first, t.swap(ctx, m.Name, r, first)
}

// swap replaces a record that has not changed, for a member that is active.
func (t Tokens) swap(ctx context.Context, name string, old, next record) error {
	return t.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		now, standing := cmp.Or(records.Get(tx, name), &record{}), roster.StandingIn(tx, name)
		if now.Member != old.Member || now.Token != old.Token || standing.ID != next.Member || standing.State != api.StateActive {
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

// Reconcile deletes the token of each member that is revoked or gone, and the password of each that is gone.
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
				case standing.State == api.StateRevoked && r.Token != "":
					records.Put(tx, name, &record{Member: r.Member, Since: r.Since})
				default:
					return nil
				}
				return t.clear(ctx, name, *r, gone)
			}))
		}
		return failed
	})
}
