package authz

import (
	"time"

	"github.com/muster-k8s/muster/internal/admission/records"
)

// Under a grant with reattest, a member's key alone gets it nothing new. Each piece of evidence, including the evidence
// of the join, is valid for the agent process that showed it. For a few minutes, that process may get one renewal, its
// secrets, a bootstrap token and the control-plane bundle. The member's services last as long as the certificates that
// the evidence could have renewed.
//
// An older agent does not name its process when it shows evidence. Its evidence is valid for the first process that
// syncs.

const (
	// evidenceLifetime is how long evidence counts as fresh.
	evidenceLifetime = 5 * time.Minute
	// evidenceDueShare is the share of the service period after which a member is asked for new evidence. A member
	// that has certificates renews them earlier than this, and brings evidence then.
	evidenceDueShare = 0.75
)

// evidenceState has the parts of a member's record that describe its latest evidence.
type evidenceState struct {
	records.EvidenceUse
	reattestedAt time.Time
	// The evidence of the join counts for the first sync and for the first certificates, however late they come.
	beforeFirstSync, beforeFirstCertificates bool
}

func evidenceStateOf(m *records.Member) evidenceState {
	return evidenceState{
		EvidenceUse:             m.EvidenceUse,
		reattestedAt:            m.ReattestedAt,
		beforeFirstSync:         !m.JoinSpent && m.History.Counter == 0,
		beforeFirstCertificates: !m.JoinSpent && len(m.Certificates) == 0,
	}
}

// IsFresh reports whether evidence that was shown at the given time is still fresh.
func IsFresh(shownAt, now time.Time) bool { return now.Sub(shownAt).Abs() <= evidenceLifetime }

// HasFreshEvidence reports whether the member's latest evidence still counts, whichever process may use it.
func HasFreshEvidence(m *records.Member, now time.Time) bool { return evidenceStateOf(m).isFresh(now) }

func (e evidenceState) isFresh(now time.Time) bool {
	if e.ClaimedAt.IsZero() {
		return e.beforeFirstSync || IsFresh(e.reattestedAt, now)
	}
	return IsFresh(e.ClaimedAt, now)
}

// checkEvidence is the part of [Standing.MayGet] that enforces reattest.
func (s *Standing) checkEvidence(resource Resource, caller Caller, conditions Conditions) error {
	if conditions.Reattest && !s.hasEvidenceFor(resource, caller, conditions) {
		return s.ReattestError(resource)
	}
	return nil
}

func (s *Standing) hasEvidenceFor(resource Resource, caller Caller, conditions Conditions) bool {
	fresh := s.evidence.isFresh(conditions.Now) && s.mayUseEvidence(caller)
	switch resource {
	case Plan, Link:
		return true
	case Certificates:
		// A renewal clears reattestedAt, so each piece of evidence gives one renewal.
		return s.evidence.beforeFirstCertificates || (fresh && IsFresh(s.evidence.reattestedAt, conditions.Now))
	case Bundle:
		// Without proofs, a second request for the bundle could come from another machine.
		return fresh && (s.sendsProof || !s.evidence.BundleGiven)
	case Traffic:
		return len(conditions.Services) == 0 || !conditions.Now.After(s.servicePeriod(conditions.Terms).To)
	}
	return fresh
}

// mayUseEvidence reports whether the caller is the process for which the member's latest evidence is valid.
func (s *Standing) mayUseEvidence(caller Caller) bool {
	run := caller.Proof.Run
	if caller.Sync != nil {
		run = caller.Sync.Run
	} else if run == "" && !s.sendsProof {
		run = s.Run // An older agent names its process only in syncs.
	}

	validForAnyProcess := s.evidence.Run == "" && s.evidence.ClaimedAt.IsZero()
	return validForAnyProcess || run == s.evidence.Run
}

// servicePeriod returns the period in which the member may reach its services without new evidence.
func (s *Standing) servicePeriod(terms Terms) records.Period {
	if !s.evidence.Services.To.IsZero() {
		return s.evidence.Services
	}

	// The member has not synced since reattest was added to its grant, so it needs time for one more sync.
	lastSeen := s.absence.LastSeen
	return records.Period{From: lastSeen, To: lastSeen.Add(max(terms.TTL, s.maxSyncGap))}
}

// CheckEvidenceNotDue returns a refusal if the member should show evidence now, in order to keep its services.
func (s *Standing) CheckEvidenceNotDue(conditions Conditions) error {
	if !conditions.Reattest || len(conditions.Services) == 0 {
		return nil
	}

	period := s.servicePeriod(conditions.Terms)
	if conditions.Now.Sub(period.From) > time.Duration(evidenceDueShare*float64(period.Length())) {
		return s.ReattestError(Traffic)
	}
	return nil
}
