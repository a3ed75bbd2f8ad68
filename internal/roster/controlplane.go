package roster

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/text"
)

// Bundle gives an active member of role controlplane the files that control-plane
// servers share. They leave only once the audit log says so.
func (r *Roster) Bundle(ctx context.Context, key api.KeyID) (bundle *api.Bundle, err error) {
	actor := ""
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m, err := r.activeMember(tx, key)
		if err != nil {
			return err
		}
		actor = m.object()
		g, err := r.grant(tx, m.Grant)
		switch {
		case err != nil:
			return err
		case m.Role != api.RoleControlPlane:
			return api.Errorf(api.CodeForbidden, "member %s does not have role %s", m.Name, api.RoleControlPlane)
		case r.tooLongOffline(tx, m, g):
			return api.Errorf(api.CodePending, "member %s was offline for longer than its grant's maxOffline", m.Name)
		}
		if bundle, err = r.ReadBundle(); err == nil {
			tx.Audit(actor, audit.ShareBundle, m.object(), "layout "+bundle.Layout+", "+text.Count(len(bundle.Files), "file"))
		}
		return err
	})
	if err != nil && actor != "" {
		return nil, r.auditRefusal(ctx, actor, actor, err)
	} else if err != nil {
		return nil, err
	}
	return bundle, nil
}
