package roster

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Bundle gives an active member of role controlplane the files that control-plane
// servers share. They leave only once the audit log says so.
func (r *Roster) Bundle(ctx context.Context, c Caller) (bundle *api.Bundle, err error) {
	actor := ""
	err = keepingRecords(ctx, r.Ledger.Update, func(tx *ledger.Tx) error {
		m, err := knownMember(tx, c.Key)
		if err != nil {
			return err
		}
		if m.Key == c.Key && m.State == api.StateActive {
			actor = m.object()
		}
		t, err := r.authorize(tx, m, benefitBundle, c)
		if api.CodeOf(err) == api.CodeReattest && !m.SendsProof {
			m.EvidenceUse.AskAtSync = true
			members.Put(tx, m.Name, m)
			return recordedRefusal{err}
		} else if err != nil {
			return err
		}

		if bundle, err = r.ReadBundle(); err != nil {
			return err
		}
		if t.reattest {
			m.EvidenceUse.BundleGiven = true
			members.Put(tx, m.Name, m)
		}
		tx.Audit(actor, audit.ShareBundle, m.object(),
			"layout "+bundle.Layout+", "+display.Count(len(bundle.Files), "file"))
		return nil
	})
	if err != nil && actor != "" {
		return nil, r.auditRefusal(ctx, actor, actor, err)
	} else if err != nil {
		return nil, err
	}
	return bundle, nil
}
