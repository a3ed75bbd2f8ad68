package roster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// This file records the boots that machines prove under a grant with tpm.quote. Package authz explains the rules, and
// enforces them.

// maxBootFailure limits [records.Boot.Failure], in characters.
const maxBootFailure = 500

// checkBoot applies [authz.Standing.CheckBoot], and audits a verdict that has changed. A refusal may be a
// [recordedRefusal].
func checkBoot(
	tx *ledger.Tx, m *records.Member, resource authz.Resource, caller authz.Caller, conditions authz.Conditions,
) error {
	if conditions.Boot == nil {
		if m.Boot != nil {
			m.Boot = nil
			records.Members.Put(tx, m.Name, m)
		}
		return nil
	}

	// A failed proof no longer matters once the recorded boot has made a new connection.
	hasFailed := m.Boot != nil && m.Boot.Failure != ""
	if hasFailed && !caller.HasLink && authz.CheckQuote(m.Grant, m.Boot, caller) == nil {
		m.Boot.Failure = ""
		records.Members.Put(tx, m.Name, m)
	}

	standing := authz.StandingOf(m)
	auditBootVerdict(tx, m, standing, conditions.Terms)
	refusal := standing.CheckBoot(resource, caller, conditions)
	if refusal != nil && records.Members.Written(tx, m.Name) {
		return recordedRefusal{refusal}
	}
	return refusal
}

// auditBootVerdict adds one entry when the grant stops accepting a member's boot, and one when it accepts it again.
func auditBootVerdict(tx *ledger.Tx, m *records.Member, standing *authz.Standing, terms authz.Terms) {
	refused := standing.HasBootProblem(terms)
	if m.Boot == nil || m.Boot.Refused == refused {
		return
	}

	m.Boot.Refused = refused
	if refused {
		tx.Audit(m.AuditName(), audit.RefuseBoot, m.AuditName(), standing.BootProblem(terms), m.Grant)
	} else {
		m.Boot.LastAccepted = nil
		tx.Audit(m.AuditName(), audit.AcceptBoot, m.AuditName(), "", m.Grant)
	}
	records.Members.Put(tx, m.Name, m)
}

// recordBoot makes a machine's boot the member's latest, whether or not the grant accepts it.
func recordBoot(tx *ledger.Tx, m *records.Member, machine *evidence.Machine, terms authz.Terms) {
	next := records.BootOf(machine)
	if old := m.Boot; old != nil {
		next.Refused = old.Refused
		next.LastAccepted = old.LastAccepted
		if !old.Refused || (old.Failure != "" && old.LastAccepted == nil) {
			next.LastAccepted = old.Claims
		}
	}

	m.Boot = next
	standing := authz.StandingOf(m)
	if !standing.HasBootProblem(terms) {
		m.Boot.LastAccepted = nil
	}
	records.Members.Put(tx, m.Name, m)
	auditBootVerdict(tx, m, standing, terms)
}

// checkProofIsCurrent refuses a full proof that does not come from the boot which has made the connection.
func checkProofIsCurrent(machine *evidence.Machine, quote *authz.Quote) error {
	if machine.Boot == nil || !authz.IsSameBoot(*machine.Boot, quote.Boot) {
		return api.Errorf(api.CodeEvidenceReplayed,
			"the evidence was made during another boot, or by another TPM, than the quote of this connection")
	}
	return nil
}

// findBootOwner is like [findMember], for a request to prove a boot. owner is the member's own machine, or the
// candidate that would replace it. m is nil unless the owner's grant has tpm.quote. Every key that may have to prove a
// boot is accepted, including one that a rotation has replaced and that may still lock the member.
func (j *joining) findBootOwner(tx *ledger.Tx) (m *records.Member, owner records.Candidate, err error) {
	m = disputedBy(tx, records.Keys.Get(tx, string(j.key)))
	if m == nil {
		m, err = findMember(tx, j.key)
	}
	if m == nil {
		return nil, owner, err
	}

	owner, waits := m.Candidate(j.key)
	if !waits || owner.Copy {
		owner = m.AsCandidate()
	}
	g, err := j.roster.config.Grants.Load(tx, owner.Grant)
	if err != nil || g.Terms.Boot == nil {
		return nil, owner, err
	}
	return m, owner, nil
}

// identifyBootOwner prepares the join to prove a boot, if the key is known and its grant has tpm.quote.
func (j *joining) identifyBootOwner(tx *ledger.Tx) error {
	m, owner, err := j.findBootOwner(tx)
	j.provesBoot = m != nil
	if !j.provesBoot {
		return err
	}

	j.isKnownKey, j.reattesting, j.subject = true, true, owner.Subject
	j.grant, err = j.roster.config.Grants.Load(tx, owner.Grant)
	return err
}

// checkHasQuote refuses a proof of a boot on a connection that has no valid quote, before the TPM does any work.
func (j *joining) checkHasQuote() error {
	quote := j.caller.Quote
	switch {
	case quote == nil:
		refusal := api.Errorf(api.CodeEvidenceRefused,
			"grant %s has tpm.quote, and this agent is too old to prove what the machine booted", j.grant.Name).
			WithHint("upgrade muster on this machine")
		refusal.NeedsQuote = true
		return refusal
	case quote.Err != nil:
		return authz.InvalidQuoteError(quote.Err)
	}
	return nil
}

// proveBoot records the boot of a known machine. It works in every state of the member, because a locked member keeps
// its services, and because an approval depends on the latest boot.
func (j *joining) proveBoot(ctx context.Context) (*api.JoinResponse, error) {
	if err := checkProofIsCurrent(j.machine, j.caller.Quote); err != nil {
		return nil, err
	}
	if err := j.callBack(ctx); err != nil {
		return nil, err
	}

	var identity api.Identity
	var isActiveKey bool
	decide := func(tx *ledger.Tx) error {
		m, owner, err := j.findBootOwner(tx)
		if err != nil {
			return err
		}
		if m == nil || owner.Grant != j.grant.Name || !j.roster.config.Grants.IsCurrent(tx, j.grant) {
			return errRestartJoin
		}
		if err := j.checkSameMachine(owner); err != nil {
			return err
		}

		isActiveKey = m.Key == j.key && m.State == api.StateActive
		if owner.Key != m.Key {
			identity = api.Identity{Name: owner.Name, Grant: owner.Grant, State: api.StatePending}
			j.recordCandidateBoot(tx, m)
			return nil
		}
		identity = m.Identity()
		return j.recordMemberBoot(tx, m)
	}
	if err := updateKeepingRefusals(ctx, j.roster.config.Ledger.Update, decide); err != nil {
		return nil, err
	}

	if isActiveKey && j.grant.Spec.Reattest {
		// The system may have extended a PCR since the connection was made, and the full proof is the later quote.
		j.caller.Quote = &authz.Quote{Boot: *j.machine.Boot}
		return j.reattest(ctx)
	}
	return &api.JoinResponse{Member: identity, Time: j.roster.config.Now()}, nil
}

func (j *joining) recordCandidateBoot(tx *ledger.Tx, m *records.Member) {
	i := slices.IndexFunc(m.Candidates, func(c records.Candidate) bool { return c.Key == j.key })
	m.Candidates[i].Boot = records.BootOf(j.machine)
	records.Members.Put(tx, m.Name, m)
}

func (j *joining) recordMemberBoot(tx *ledger.Tx, m *records.Member) error {
	isNew := m.Boot.Proven() != *j.machine.Boot
	recordBoot(tx, m, j.machine, j.grant.Terms)
	if m.Boot.Refused {
		return recordedRefusal{authz.StandingOf(m).BootRefusedError()}
	}
	if isNew && !j.grant.Spec.Reattest { // Under reattest, the evidence gets this entry anyway.
		tx.Audit(m.AuditName(), audit.Reattest, m.AuditName(), "proved its boot", m.Grant)
	}
	return nil
}

// recordBootFailure makes a member unhealthy if its machine runs a boot that it has failed to prove.
func (j *joining) recordBootFailure(ctx context.Context, failure error) {
	reason := reasonOfBootFailure(failure)
	if !j.provesBoot || reason == "" {
		return
	}

	// The refusal applies even if the store cannot record it.
	_ = j.roster.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m, owner, err := j.findBootOwner(tx)
		if m == nil || owner.Key != m.Key || authz.CheckQuote(m.Grant, m.Boot, j.caller) == nil {
			return err
		}
		if m.Boot == nil {
			m.Boot = &records.Boot{}
		}
		if m.Boot.Failure != reason {
			m.Boot.Failure = reason
			records.Members.Put(tx, m.Name, m)
			auditBootVerdict(tx, m, authz.StandingOf(m), j.grant.Terms)
		}
		return nil
	})
}

// reasonOfBootFailure returns "" unless the error is a refusal of the evidence itself.
func reasonOfBootFailure(err error) string {
	var reason string
	if forged, ok := errors.AsType[*evidence.ForgedError](err); ok {
		reason = forged.Reason
	} else if code := api.CodeOf(err); code == api.CodeEvidenceRefused || code == api.CodeEvidenceReplayed {
		reason = err.Error()
	}
	return display.Printable(fmt.Sprintf("%.*s", maxBootFailure, reason))
}

// checkCandidateBoot makes a key that waits to replace the member prove its present boot, so that neither a takeover
// nor an approval relies on an earlier boot.
func (a *authorizer) checkCandidateBoot(tx *ledger.Tx, m *records.Member, caller authz.Caller) error {
	c, waits := m.Candidate(caller.Key)
	if !waits || c.Copy {
		return nil
	}
	g, err := a.grants.Load(tx, c.Grant)
	if err != nil || g.Terms.Boot == nil {
		return err
	}
	return authz.CheckQuote(c.Grant, c.Boot, caller)
}

// recordBootOfNewKey records the boot from the evidence for a new key, if the member's recorded boot is an earlier one.
// After a restore, the agent may have deleted the only key with which it could prove its boot in the usual way.
func (c *keyChange) recordBootOfNewKey(tx *ledger.Tx, m *records.Member) error {
	conditions, err := c.roster.authorizer.conditions(tx, m)
	if err != nil {
		return err
	}
	caller := c.attestation.caller
	hasValidQuote := caller.Quote != nil && caller.Quote.Err == nil
	if conditions.Boot == nil || !hasValidQuote || authz.CheckQuote(m.Grant, m.Boot, caller) == nil {
		return nil
	}

	if err := c.checkAttested(tx, m); err != nil || c.attestation.machine == nil {
		return err
	}
	if err := checkProofIsCurrent(c.attestation.machine, caller.Quote); err != nil {
		return err
	}
	recordBoot(tx, m, c.attestation.machine, conditions.Terms)
	return nil
}

func (a *authorizer) hasBootProblem(tx *ledger.Tx, m *records.Member) bool {
	g, err := a.grants.Load(tx, m.Grant)
	return err == nil && g.Terms.Boot != nil && authz.StandingOf(m).HasBootProblem(g.Terms)
}

// addBoot shows an administrator the claims of the member's latest boot, and why the grant does not accept that boot.
// The problem does not come from the agent's report, so no report can remove it.
func addBoot(public *api.Member, m *records.Member, terms authz.Terms) {
	if terms.Boot == nil {
		return
	}
	public.Claims = m.Boot.ClaimsOr(m.Claims)
	if reason := authz.StandingOf(m).BootProblem(terms); reason != "" {
		public.Problems = slices.Insert(public.Problems, 0, api.HealthProblem{Check: api.HealthBoot, Reason: reason})
	}
}
