package roster

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
)

// reattestLife is how long after showing evidence a member may renew with it.
const reattestLife = 5 * time.Minute

// reattest lets a member renew once, if the evidence is its own machine's.
func (r *Roster) reattest(ctx context.Context, n *newcomer) (resp *api.JoinResponse, err error) {
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m, err := r.activeMember(tx, n.key)
		if err != nil {
			return err
		}
		if m.Grant != n.grant.Name {
			return errRestart
		}
		// A token names no machine: any that is good for the grant will do.
		if n.machine.Ticket == "" && subjectKey(n.grant.Spec.Evidence.Kind(), n.machine.Issuer, n.machine.Subject) != m.subjectKey() {
			return api.Errorf(api.CodeEvidenceRefused, "the evidence is that of subject %q, and member %s is subject %q", n.machine.Subject, m.Name, m.Subject).
				WithHint("a member renews only with its own machine's evidence")
		}
		// A repeated request finds its evidence spent, and needs no more.
		if !m.reattested(tx) {
			if b := n.machine.Bearer; b != nil && bearers.Get(tx, b.Digest) != nil || invitedName(tx, m.Grant, n.machine) != "" && n.machine.Ticket != "" {
				return api.Errorf(api.CodeEvidenceRefused, "grant %s has reattest, and this evidence is not fresh: it was used before, or is an invitation", m.Grant).
					WithHint("give the agent new evidence; --jwt-command gets some for each renewal")
			}
			if err := r.spendEvidence(tx, n); err != nil {
				return err
			}
			m.ReattestedAt, m.Attested = tx.Now(), n.machine.Addresses
			if err := r.change(tx, m, m.object(), audit.Reattest, ""); err != nil {
				return err
			}
		}
		resp, err = r.welcome(tx, m, n)
		return err
	})
	return resp, err
}

func (m *member) reattested(tx *ledger.Tx) bool {
	return tx.Now().Sub(m.ReattestedAt).Abs() <= reattestLife
}

// checkReattested lets the first certificates pass on the evidence of the join.
func (s *syncing) checkReattested(tx *ledger.Tx, m *member, p *plan) error {
	if p.grant.Spec.Reattest && len(s.orders) > 0 && len(m.Certificates) > 0 && !m.reattested(tx) {
		return api.Errorf(api.CodeReattest, "grant %s has reattest, so each renewal needs fresh evidence", m.Grant)
	}
	return nil
}
