package roster

import (
	"cmp"
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Under a grant with reattest, a member's key alone gets it nothing new. Each
// piece of evidence, that of the join included, serves the agent process that
// showed it. For a few minutes that process may get one renewal, its secrets, a
// bootstrap token and the control-plane bundle. The member's services last as
// long as the certificates that the evidence could have renewed.
//
// An earlier agent does not name its process when it shows evidence. Its evidence
// serves the first process that syncs.

const (
	// reattestLife is how long evidence counts as fresh.
	reattestLife = 5 * time.Minute
	// evidenceDueShare is the share of their lifetime after which a member is
	// asked for evidence to keep its services. A renewal comes earlier, and brings evidence.
	evidenceDueShare = 0.75
)

// evidenceUse says what a member's latest evidence has been used for.
type evidenceUse struct {
	// Run is the agent process that it serves.
	Run string `json:"run,omitempty"`
	// Reattested is set unless it is the evidence of the join.
	Reattested bool `json:"reattested,omitempty"`
	// ClaimedAt is the time of the first sync after it.
	ClaimedAt time.Time `json:"claimedAt,omitzero"`
	// Complete is set once the agent has reported that it has written all that it was given.
	Complete bool `json:"complete,omitempty"`
	// BundleGiven is set once the control-plane bundle was handed out on it.
	BundleGiven bool `json:"bundleGiven,omitempty"`
	// Services is the time for which it lets the member reach its services.
	Services period `json:"services,omitzero"`
	// AskAtSync has the next sync ask for evidence. It is for agents that cannot
	// answer that request when it comes from the route of the bundle.
	AskAtSync bool `json:"askAtSync,omitempty"`
}

// evidenceState is what [Standing.checkEvidence] needs of a member.
type evidenceState struct {
	evidenceUse
	reattestedAt time.Time
	// firstSync and firstCertificates are set while the evidence of the join counts for these.
	firstSync, firstCertificates bool
}

func (m *member) evidenceState() evidenceState {
	return evidenceState{
		evidenceUse: m.EvidenceUse, reattestedAt: m.ReattestedAt,
		firstSync:         !m.JoinSpent && m.History.Counter == 0,
		firstCertificates: !m.JoinSpent && len(m.Certificates) == 0,
	}
}

// fresh reports whether the latest evidence still counts, for whichever process it serves.
func (e evidenceState) fresh(now time.Time) bool {
	if e.ClaimedAt.IsZero() {
		return e.firstSync || isFresh(e.reattestedAt, now)
	}
	return isFresh(e.ClaimedAt, now)
}

// noteJoinRun remembers which process showed the evidence of a key that is about to wait on the member.
func (m *member) noteJoinRun(key api.KeyID, run string) {
	runs := map[api.KeyID]string{key: run}
	for _, c := range m.Candidates {
		runs[c.Key] = m.JoinRuns[c.Key]
	}
	m.JoinRuns = runs
}

func isFresh(at, now time.Time) bool { return now.Sub(at).Abs() <= reattestLife }

// reattest records new evidence of a member, if it is its own machine's.
func (r *Roster) reattest(ctx context.Context, n *newcomer) (resp *api.JoinResponse, err error) {
	err = r.give(ctx, benefitPlan, Caller{Key: n.key}, func(tx *ledger.Tx, m *member, _ termsNow) (err error) {
		if m.Grant != n.grant.Name {
			return errRestart
		}
		// A token names no machine: any that is good for the grant will do.
		if n.machine.Ticket == "" && subjectKey(n.grant.Spec.Evidence.Kind(), n.machine.Issuer, n.machine.Subject) != m.subjectKey() {
			return api.Errorf(api.CodeEvidenceRefused, "the evidence is that of subject %q, and member %s is subject %q", n.machine.Subject, m.Name, m.Subject).
				WithHint("a member renews only with its own machine's evidence")
		}
		if err := r.takeEvidence(tx, m, n); err != nil {
			return err
		}
		resp, err = r.welcome(tx, m, n)
		return err
	})
	return resp, err
}

// takeEvidence makes the newcomer's evidence the member's latest.
func (r *Roster) takeEvidence(tx *ledger.Tx, m *member, n *newcomer) error {
	use, run := m.EvidenceUse, n.request.Run
	if isFresh(m.ReattestedAt, tx.Now()) && use.Run == run && use.ClaimedAt.IsZero() && !use.BundleGiven {
		return nil // the request is a repeat
	}
	var owner *bearer
	if b := n.machine.Bearer; b != nil {
		owner = bearers.Get(tx, b.Digest)
	}

	// An agent that was restarted before it had all that its join entitles it to
	// may have no other evidence than that of the join, such as a ticket of one use.
	isFromJoin := owner != nil && owner.Key == n.key
	if t := tickets.Get(tx, n.machine.Ticket); t != nil {
		isFromJoin = n.machine.Subject == m.Subject && !t.cancelled(tx)
	}
	if isFromJoin && run != "" && run != use.Run && m.joinUnfinished(tx.Now()) {
		m.EvidenceUse.Run = run
		return r.change(tx, m, m.object(), audit.Reattest, "the evidence of the join, after a restart")
	}

	if owner != nil || n.machine.Ticket != "" && invitedName(tx, m.Grant, n.machine) != "" {
		return api.Errorf(api.CodeEvidenceRefused,
			"grant %s has reattest, and this evidence is not fresh: it was used before, or is an invitation", m.Grant).
			WithHint("give the agent new evidence; --jwt-command gets some for each renewal")
	}
	if err := r.spendEvidence(tx, n); err != nil {
		return err
	}
	m.ReattestedAt, m.Attested = tx.Now(), n.machine.Addresses
	m.EvidenceUse = evidenceUse{Run: run, Reattested: true, Services: use.Services}
	return r.change(tx, m, m.object(), audit.Reattest, "")
}

// joinUnfinished reports whether the evidence of the join still counts, and the agent may lack what it was given on it.
func (m *member) joinUnfinished(now time.Time) bool {
	return !m.EvidenceUse.Reattested && !m.EvidenceUse.Complete && m.evidenceState().fresh(now)
}

// checkEvidence is the part of [Standing.mayGet] that enforces reattest.
func (s *Standing) checkEvidence(b benefit, c Caller, t termsNow) error {
	if !t.reattest {
		return nil
	}
	e, fresh := s.evidence, s.hasFreshEvidence(c, t.now)
	switch {
	case b == benefitCertificates && !e.firstCertificates && (!fresh || !isFresh(e.reattestedAt, t.now)):
		return s.reattestError("each renewal")
	case b == benefitSecrets && !fresh:
		return s.reattestError("a new or changed secret")
	case b == benefitToken && !fresh:
		return s.reattestError("a new bootstrap token")
	case b == benefitBundle && (!fresh || e.BundleGiven && !s.sendsProof):
		return s.reattestError("each delivery of the control plane's keys")
	case b == benefitTraffic && len(t.services) > 0 && t.now.After(s.servicePeriod(t).To):
		return s.reattestError("further use of its services")
	}
	return nil
}

func (s *Standing) reattestError(what string) error {
	return api.Errorf(api.CodeReattest, "grant %s has reattest, so %s needs fresh evidence", s.Grant, what)
}

// hasFreshEvidence reports whether the member's latest evidence still serves this caller.
func (s *Standing) hasFreshEvidence(c Caller, now time.Time) bool {
	run := c.Proof.Run
	if c.Sync != nil {
		run = c.Sync.Run
	} else if run == "" && !s.sendsProof {
		run = s.Run // an earlier agent names its process only in syncs
	}
	e := s.evidence
	servesAny := e.Run == "" && e.ClaimedAt.IsZero()
	return e.fresh(now) && (servesAny || run == e.Run)
}

// servicePeriod returns the time for which the member may reach its services without new evidence.
func (s *Standing) servicePeriod(t termsNow) period {
	if !s.evidence.Services.To.IsZero() {
		return s.evidence.Services
	}
	// The member has not synced since its grant has had reattest, so it must have time to.
	return period{s.absence.lastSeen, s.absence.lastSeen.Add(max(t.ttl, s.syncInterval))}
}

// evidenceDue reports whether a member should show evidence now, in order to keep its services.
func (s *Standing) evidenceDue(t termsNow) bool {
	if !t.reattest || len(t.services) == 0 {
		return false
	}
	p := s.servicePeriod(t)
	return t.now.Sub(p.From) > time.Duration(evidenceDueShare*float64(p.length()))
}

// useEvidence records what a sync that is about to enter the history uses of the member's evidence.
func (m *member) useEvidence(c Caller, p *plan, t termsNow) {
	claims := m.EvidenceUse.ClaimedAt.IsZero() && m.evidenceState().fresh(t.now)
	// A member without certificates must not keep the evidence of its join for a profile that is added later.
	m.JoinSpent = m.JoinSpent || len(p.Profiles) == 0
	if !t.reattest {
		m.EvidenceUse = evidenceUse{}
		return
	}

	use := &m.EvidenceUse
	if claims || use.Services.To.IsZero() {
		lifetime := t.ttl
		for _, profile := range p.Profiles {
			lifetime = max(lifetime, time.Duration(profile.TTL))
		}
		use.Services = period{t.now, t.now.Add(lifetime)}
	}
	if claims {
		use.ClaimedAt, use.Run = t.now, cmp.Or(use.Run, c.Sync.Run)
	}
	use.Complete = use.Complete || c.Sync.Complete
}
