package roster

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Removal is the outcome of a revoke or a forget.
type Removal struct {
	*api.Outcome
	// Admitted is whether the member was ever active. If not, a Node of that
	// name is not its own.
	Admitted bool
	Role     api.Role
}

// Revoke bars a member's name, key and subject. All else that revocation
// means follows from this one record.
func (r *Roster) Revoke(ctx context.Context, actor string, req api.RemovalRequest) (removal Removal, err error) {
	removal.Outcome, err = r.act(ctx, req.Name, func(tx *ledger.Tx, m *member, outcome *api.Outcome) error {
		removal.Role = m.Role
		if removal.Admitted, outcome.Changed = m.Admitted, m.State != api.StateRevoked; !outcome.Changed {
			return nil
		}
		return r.revoke(tx, m, actor)
	})
	return removal, err
}

func (r *Roster) revoke(tx *ledger.Tx, m *member, actor string) error {
	waiting := m.keys()[1:]
	m.State, m.Reason, m.Candidates, m.Invitation = api.StateRevoked, "revoked by "+actor+" at "+stamp(tx.Now()), nil, nil
	m.Past.Guarded, m.ReleasedAt = m.Past.Guarded || m.Admitted, time.Time{} // this overrides a release
	noteExpectedEvidence(tx, m)
	err := r.change(tx, m, actor, audit.Revoke, "id "+m.ID)
	dismiss(tx, m.Name, api.CodeRevoked, waiting...)
	return err
}

// Forget frees a member's name, key and subject. Its certificates stay refused.
func (r *Roster) Forget(ctx context.Context, actor string, req api.RemovalRequest) (removal Removal, err error) {
	removal.Outcome, err = r.act(ctx, req.Name, func(tx *ledger.Tx, m *member, outcome *api.Outcome) error {
		removal.Role = m.Role
		outcome.Changed = req.PruneID == "" || req.PruneID == m.ID && !m.suspect()
		if req.PruneID != "" && m.State == api.StateLocked {
			outcome.Warnings = []string{api.LockedPruneWarning(m.Name)}
		}
		removal.Admitted = m.Admitted && outcome.Changed
		if !outcome.Changed {
			return nil
		}
		left := m.vacated(tx.Now())
		if req.PruneID != "" {
			left = m.vacatedForInvitee(tx.Now()) // its successor is on the way
		}
		return r.change(tx, left, actor, audit.Forget, "id "+m.ID)
	})
	return removal, err
}
