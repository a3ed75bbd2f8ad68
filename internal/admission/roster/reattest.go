package roster

import (
	"cmp"
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// This file records the evidence that members show under a grant with reattest. Package authz explains the rules, and
// enforces them.

// reattest records the new evidence of a member, if the evidence comes from the member's own machine.
func (j *joining) reattest(ctx context.Context) (*api.JoinResponse, error) {
	var response *api.JoinResponse
	record := func(tx *ledger.Tx, m *records.Member, _ authz.Conditions) (err error) {
		if m.Grant != j.grant.Name {
			return errRestartJoin
		}
		if err := j.checkSameMachine(m.AsCandidate()); err != nil {
			return err
		}
		if err := j.recordChain(tx, m); err != nil {
			return err
		}
		if err := j.recordEvidence(tx, m); err != nil {
			return err
		}
		response, err = j.respond(tx, m)
		return err
	}

	err := j.roster.authorizer.serve(ctx, authz.Plan, j.caller, record)
	return response, err
}

func (j *joining) checkSameMachine(m records.Candidate) error {
	if j.machine.Ticket != "" {
		return nil // A token identifies no machine, so any token of the grant is accepted.
	}
	if records.SubjectKey(j.grant.Spec.Evidence.Kind(), j.machine.Issuer, j.machine.Subject) == m.SubjectKey() {
		return nil
	}
	return api.Errorf(api.CodeEvidenceRefused,
		"the evidence identifies subject %q, and member %s is subject %q", j.machine.Subject, m.Name, m.Subject).
		WithHint("a member renews only with its own machine's evidence")
}

// recordEvidence makes the evidence of this request the member's latest.
func (j *joining) recordEvidence(tx *ledger.Tx, m *records.Member) error {
	registry, use, run := j.roster.registry, m.EvidenceUse, j.request.Run
	unused := use.ClaimedAt.IsZero() && !use.BundleGiven
	if authz.IsFresh(m.ReattestedAt, tx.Now()) && use.Run == run && unused {
		return nil // The request is a retry.
	}

	var earlierUse *records.Bearer
	if bearer := j.machine.Bearer; bearer != nil {
		earlierUse = records.Bearers.Get(tx, bearer.Digest)
	}

	// An agent may be restarted before it has received all that its join entitles it to. It may then have no other
	// evidence than what it joined with, such as a ticket with one use.
	isNewProcess := run != "" && run != use.Run
	if j.isEvidenceOfJoin(tx, m, earlierUse) && isNewProcess && isJoinUnfinished(m, tx.Now()) {
		m.EvidenceUse.Run = run
		return registry.save(tx, m, m.AuditName(), audit.Reattest, "the evidence of the join, after a restart")
	}

	if earlierUse != nil || (j.machine.Ticket != "" && invitedName(tx, m.Grant, j.machine) != "") {
		return api.Errorf(api.CodeEvidenceRefused,
			"grant %s has reattest, and this evidence is not fresh: it was used before, or is an invitation", m.Grant).
			WithHint("give the agent new evidence; with --jwt-command, it gets new evidence for each renewal")
	}
	if err := j.spendEvidence(tx); err != nil {
		return err
	}

	m.ReattestedAt = tx.Now()
	m.Attested = j.machine.Addresses
	m.EvidenceUse = records.EvidenceUse{Run: run, Reattested: true, Services: use.Services}
	return registry.save(tx, m, m.AuditName(), audit.Reattest, "")
}

// isEvidenceOfJoin reports whether this is the member's own ticket, or bearer evidence that its key has already shown.
func (j *joining) isEvidenceOfJoin(tx *ledger.Tx, m *records.Member, earlierUse *records.Bearer) bool {
	if ticket := records.Tickets.Get(tx, j.machine.Ticket); ticket != nil {
		return j.machine.Subject == m.Subject && !ticket.IsCancelled(tx)
	}
	return earlierUse != nil && earlierUse.Key == j.key
}

// isJoinUnfinished reports whether the evidence of the join still counts, and the agent has not yet confirmed that it
// has all that it was given.
func isJoinUnfinished(m *records.Member, now time.Time) bool {
	return !m.EvidenceUse.Reattested && !m.EvidenceUse.Complete && authz.HasFreshEvidence(m, now)
}

// recordJoinRun records which process showed the evidence of a key that is about to become a candidate. It also drops
// the entries of keys that are no longer candidates.
func recordJoinRun(m *records.Member, key api.KeyID, run string) {
	runs := map[api.KeyID]string{key: run}
	for _, c := range m.Candidates {
		runs[c.Key] = m.JoinRuns[c.Key]
	}
	m.JoinRuns = runs
}

// useEvidence records how a sync uses the member's evidence. Call it before the request enters the member's history.
func useEvidence(m *records.Member, request api.SyncRequest, p *plan, conditions authz.Conditions) {
	now := conditions.Now
	isFirstUse := m.EvidenceUse.ClaimedAt.IsZero() && authz.HasFreshEvidence(m, now)

	// A member that has no profiles must not keep the evidence of its join for a profile that is added later.
	if len(p.Profiles) == 0 {
		m.JoinSpent = true
	}
	if !conditions.Reattest {
		m.EvidenceUse = records.EvidenceUse{}
		return
	}

	use := &m.EvidenceUse
	if isFirstUse || use.Services.To.IsZero() {
		lifetime := conditions.TTL
		for _, profile := range p.Profiles {
			lifetime = max(lifetime, time.Duration(profile.TTL))
		}
		use.Services = records.Period{From: now, To: now.Add(lifetime)}
	}
	if isFirstUse {
		use.ClaimedAt = now
		use.Run = cmp.Or(use.Run, request.Run)
	}
	if request.Complete {
		use.Complete = true
	}
}
