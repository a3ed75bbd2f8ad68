package roster

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// This file applies a grant's CRLs. Each check reads the lists in the transaction that it guards. A machine is
// therefore either refused, or is in the store before the list is, so that the next search for revoked members finds
// it.

// checkCRLs refuses a key whose device certificate is revoked, or cannot be checked now.
func (a *admission) checkCRLs(tx *ledger.Tx, grants *catalog.Catalog) error {
	lists, err := grants.CRLs(tx, a.grant)
	switch {
	case lists == nil || err != nil:
		return err
	case a.reactivates():
		return lists.CheckNotListed(a.place.Chain) // An expired list takes nothing away from an existing member.
	case len(a.Chain) == 0:
		return api.Errorf(api.CodeEvidenceRefused, "this key joined through an earlier release of muster, so its "+
			"device certificate cannot be checked against the CRLs of grant %s", a.Grant).
			WithHint("deny this key, and have the machine join again from an empty state directory")
	}
	return lists.Check(a.Chain, tx.Now())
}

// recordChain checks the device certificate with which a member re-attests, and makes the member depend on it.
func (j *joining) recordChain(tx *ledger.Tx, m *records.Member) error {
	chain, grants := j.machine.Chain, j.roster.config.Grants
	if chain == nil {
		return nil
	}
	if !grants.IsCurrent(tx, j.grant) {
		return errRestartJoin
	}

	lists, err := grants.CRLs(tx, j.grant)
	if err != nil {
		return err
	}
	if lists != nil {
		// The member is about to be revoked, and must not escape by being quick.
		if lists.Lookup(m.Chain).Revokes() {
			return lists.CheckNotListed(m.Chain)
		}
		if err := lists.Check(chain, tx.Now()); err != nil {
			return err
		}
	}

	if !chain.Equal(m.Chain) {
		m.Chain = chain
		records.Members.Put(tx, m.Name, m)
	}
	return nil
}

// CRLEnforcer takes access away from the machines whose device certificates are revoked.
type CRLEnforcer struct{ roster *Roster }

// Enforce revokes the member if a CRL of its grant revokes its device certificate, and returns the reason.
// Otherwise it denies the waiting keys whose certificates are revoked, and returns "".
func (e CRLEnforcer) Enforce(ctx context.Context, name string) (reason string, err error) {
	r := e.roster
	err = r.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		reason = ""
		m := records.MemberNamed(tx, name)
		if !m.HasValidKey() {
			return nil
		}

		listing, err := e.lookUpChain(tx, m.Grant, m.Chain)
		if err != nil {
			return err
		}
		if listing.Revokes() {
			reason = listing.String()
			return r.registry.revoke(tx, m, audit.ActorServer, reason)
		}

		for _, c := range slices.Clone(m.Candidates) {
			listing, err := e.lookUpChain(tx, c.Grant, c.Chain)
			if err == nil && listing.Revokes() && !c.Copy {
				err = r.registry.deny(tx, []records.Candidate{c}, audit.ActorServer, &api.Outcome{Name: name})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return reason, err
}

func (e CRLEnforcer) lookUpChain(tx *ledger.Tx, grant string, chain crl.Chain) (*crl.Listing, error) {
	if len(chain) == 0 {
		return nil, nil
	}
	g, err := e.roster.config.Grants.Load(tx, grant)
	if err != nil {
		return nil, err
	}
	lists, err := e.roster.config.Grants.CRLs(tx, g)
	if lists == nil || err != nil {
		return nil, err
	}
	return lists.Lookup(chain), nil
}
