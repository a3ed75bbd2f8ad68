package bootstrap

import (
	"cmp"
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Reconcile deletes the token of each member that is revoked, was unlocked or is gone. It also deletes the node
// password of each member that is gone. After a failure it continues with the other members, and returns the first
// error.
func (t Tokens) Reconcile(ctx context.Context) error {
	var names []string
	err := t.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for name := range nodes.Scan(tx, "") {
			names = append(names, name)
		}
		return nil
	})

	for _, name := range names {
		err = cmp.Or(err, t.reconcile(ctx, name))
	}
	return err
}

// cleanup says what must be deleted from the cluster for one name. The zero value means nothing.
type cleanup struct {
	// member and token are the IDs in the record. The token may be empty if the member is gone.
	member, token string
	memberIsGone  bool
}

// reconcile alternates between a transaction and the cleanup that the transaction asks for. The record is changed only
// by a transaction that asks for the very cleanup which has just been done.
func (t Tokens) reconcile(ctx context.Context, name string) error {
	var done cleanup
	for {
		var needed cleanup
		err := t.Ledger.Update(ctx, func(tx *ledger.Tx) error {
			needed = cleanupFor(tx, name)
			if needed != (cleanup{}) && needed == done {
				recordCleanup(tx, name, done)
			}
			return nil
		})
		if err != nil || needed == (cleanup{}) || needed == done {
			return err
		}

		if err := t.cleanUp(ctx, name, needed); err != nil {
			return err
		}
		done = needed
	}
}

func cleanupFor(tx *ledger.Tx, name string) cleanup {
	r, member := nodes.Get(tx, name), authz.StandingIn(tx, name)
	if r == nil {
		return cleanup{}
	}

	isGone := member.ID != r.Member
	lostToken := r.Token != "" && (member.State == api.StateRevoked || member.Unlocks != r.Unlocks)
	if !isGone && !lostToken {
		return cleanup{}
	}
	return cleanup{member: r.Member, token: r.Token, memberIsGone: isGone}
}

func (t Tokens) cleanUp(ctx context.Context, name string, c cleanup) error {
	if err := t.deleteToken(ctx, record{Member: c.member, Token: c.token}); err != nil {
		return err
	}
	if c.memberIsGone {
		return t.Cluster.DeleteNodePassword(ctx, name)
	}
	return nil
}

func recordCleanup(tx *ledger.Tx, name string, done cleanup) {
	if done.memberIsGone {
		nodes.Delete(tx, name)
		return
	}

	r := recordOf(tx, name)
	r.Token = ""
	r.Unlocks = authz.StandingIn(tx, name).Unlocks
	nodes.Put(tx, name, &r)
}
