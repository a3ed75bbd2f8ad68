package roster

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// releases lists the members that were released and are not forgotten yet.
const releases ledger.Table[holder] = "releases/" // by name

// Release hands a node back to the cluster: the API server is no longer told
// to refuse anything under its name. The member goes on renewing until
// [Roster.Left]. A name whose member was forgotten can be released too.
func (r *Roster) Release(ctx context.Context, actor string, req api.RemovalRequest) (outcome *api.Outcome, err error) {
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, req.Name)
		outcome = &api.Outcome{Name: m.Name, Changed: m.Past.Guarded}
		switch {
		case !m.exists() && !m.Past.Guarded:
			return notFound("member", req.Name)
		case m.State == api.StateRevoked:
			return api.Errorf(api.CodeRevoked, "member %s is revoked, so it cannot be released", m.Name).
				WithHint("to free its name for another way of joining, run `muster forget %s` first", m.Name)
		case m.Role == api.RoleCluster:
			return api.Errorf(api.CodeBlocked, "member %s is a cluster, and only a node can be released", m.Name).WithHint("run `muster forget %s`", m.Name)
		case m.exists() && m.State != api.StateActive:
			return api.Errorf(api.CodeBlocked, "member %s is %s, and only an active one can be released", m.Name, m.State)
		case !outcome.Changed:
			return nil
		}
		m.Past.Guarded = false
		if m.exists() {
			m.ReleasedAt = tx.Now()
			if r.Cluster == nil {
				outcome.Warnings = []string{"without --kubeconfig, the server cannot see a node get its own certificate: run `muster forget` on it after `muster agent uninstall`"}
			}
		}
		return r.change(tx, m, actor, audit.Release, "")
	})
	return outcome, err
}

// Released returns when each member that has yet to leave was released.
func (r *Roster) Released(ctx context.Context) (map[string]time.Time, error) {
	released := map[string]time.Time{}
	return released, r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for name := range releases.Scan(tx, "") {
			released[name] = recordOf(tx, name).ReleasedAt
		}
		return nil
	})
}

// Left forgets a released member, whose node has got a certificate from the cluster.
func (r *Roster) Left(ctx context.Context, name string) error {
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, name)
		if m.releaseKey() == "" {
			return nil
		}
		err := r.change(tx, m.vacatedForInvitee(tx.Now()), audit.ActorServer, audit.Forget,
			"id "+m.ID+": it was released, and the cluster now renews it")
		dismiss(tx, name, api.CodeReleased, m.keys()...) // or its agent would have it adopted again
		return err
	})
}

func (m *member) releaseKey() string {
	if m.ReleasedAt.IsZero() || m.Past.Guarded {
		return ""
	}
	return m.Name
}
