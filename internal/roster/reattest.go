package roster

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
)

// Under a grant with reattest, a member's key alone gets it nothing new. Each
// piece of evidence, that of the join included, serves the first agent process
// that syncs after it. For a few minutes that process may get its secrets and a
// bootstrap token, one renewal, and one control-plane bundle. The member's services
// last as long as the certificates that the evidence could have renewed.

const (
	// reattestLife is how long evidence counts as fresh.
	reattestLife = 5 * time.Minute
	// evidenceDueShare is the share of their lifetime after which a member is
	// asked for evidence to keep its services. A renewal comes earlier, and brings evidence.
	evidenceDueShare = 0.75
)

// evidenceUse says what a member's latest evidence has been used for.
type evidenceUse struct {
	// ClaimedAt is the time of the first sync after it, and Run the process that made that sync.
	ClaimedAt time.Time `json:"claimedAt,omitzero"`
	Run       string    `json:"run,omitempty"`
	// BundleGiven is set once the control-plane bundle was handed out on it.
	BundleGiven bool `json:"bundleGiven,omitempty"`
	// Services is the time for which it lets the member reach its services.
	Services period `json:"services,omitzero"`
	// AskAtSync has the next sync ask for evidence. It is for agents that cannot
	// answer that request when it comes from the route of the bundle.
	AskAtSync bool `json:"askAtSync,omitempty"`
}

// reset returns the record for evidence that nothing has used yet.
func (u evidenceUse) reset() evidenceUse { return evidenceUse{Services: u.Services} }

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
		// A repeated request finds its evidence spent but not used, and needs no more.
		if unused := isFresh(m.ReattestedAt, tx.Now()) && m.EvidenceUse == m.EvidenceUse.reset(); !unused {
			if b := n.machine.Bearer; b != nil && bearers.Get(tx, b.Digest) != nil || invitedName(tx, m.Grant, n.machine) != "" && n.machine.Ticket != "" {
				return api.Errorf(api.CodeEvidenceRefused, "grant %s has reattest, and this evidence is not fresh: it was used before, or is an invitation", m.Grant).
					WithHint("give the agent new evidence; --jwt-command gets some for each renewal")
			}
			if err := r.spendEvidence(tx, n); err != nil {
				return err
			}
			m.ReattestedAt, m.EvidenceUse, m.Attested = tx.Now(), m.EvidenceUse.reset(), n.machine.Addresses
			if err := r.change(tx, m, m.object(), audit.Reattest, ""); err != nil {
				return err
			}
		}
		resp, err = r.welcome(tx, m, n)
		return err
	})
	return resp, err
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
	case b == benefitBundle && (!fresh || e.BundleGiven):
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
	e := s.evidence
	if e.ClaimedAt.IsZero() {
		return e.firstSync || isFresh(e.reattestedAt, now)
	}
	// An agent that was restarted repeats its last sync, and an agent that sends
	// no proofs does not say which process it is. Both count as the one that synced last.
	run := s.Run
	switch {
	case c.Sync != nil && s.history.place(*c.Sync) != repeat:
		run = c.Sync.Run
	case c.Sync == nil && s.sendsProof:
		run = c.Proof.Run
	}
	return run == e.Run && isFresh(e.ClaimedAt, now)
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
	fresh := m.standing().hasFreshEvidence(c, t.now)
	// A member without certificates must not keep the evidence of its join for a profile that is added later.
	m.JoinSpent = m.JoinSpent || len(p.Profiles) == 0
	if !t.reattest {
		m.EvidenceUse = evidenceUse{}
		return
	}

	use := &m.EvidenceUse
	claims := fresh && use.ClaimedAt.IsZero()
	if claims || use.Services.To.IsZero() {
		lifetime := t.ttl
		for _, profile := range p.Profiles {
			lifetime = max(lifetime, time.Duration(profile.TTL))
		}
		use.Services = period{t.now, t.now.Add(lifetime)}
	}
	if claims {
		use.ClaimedAt = t.now
	}
	if fresh {
		use.Run = c.Sync.Run
	}
}
