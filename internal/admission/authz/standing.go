package authz

import (
	"reflect"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// stateCandidate is the state of a key that waits to take a member's place.
const stateCandidate api.State = "candidate"

// Standing is the part of a member's record on which authorization depends. It is never changed once it is made.
type Standing struct {
	Name, ID, Grant string
	Role            api.Role
	State           api.State
	// Admitted is whether the member was ever active.
	Admitted   bool
	Key        api.KeyID
	Candidates []api.KeyID
	// Unlocks counts how often the member's key was replaced because it had been copied.
	Unlocks int
	// Run identifies the agent process that synced last.
	Run string
	// Restored is set from a restore of the store until the member's next sync.
	Restored bool
	// RotationRequested is set while the agent has yet to act on an administrator's request for a new key.
	RotationRequested bool
	// Overlap describes the links that the member's previous key may keep.
	Overlap Overlap

	// offered are the candidates that the machines of a locked member have offered as its new key.
	offered []api.KeyID
	// disputing are those of the offered keys that came from a key which a rotation had replaced.
	disputing []api.KeyID
	reason    string
	suspended bool
	// invitedNode is here so that a change to it makes the agent sync.
	invitedNode *records.InvitedNode
	boot        bootState

	// The remaining fields change with each sync.

	history    records.History
	sendsProof bool
	maxSyncGap time.Duration
	absence    records.Absence
	evidence   evidenceState
}

// StandingOf returns the standing of a member.
func StandingOf(m *records.Member) *Standing {
	s := &Standing{
		Name:        m.Name,
		ID:          m.ID,
		Grant:       m.Grant,
		Role:        m.Role,
		State:       m.State,
		Admitted:    m.Admitted,
		Key:         m.Key,
		Unlocks:     m.Unlocks,
		Run:         m.Run,
		Restored:    m.Grace.AwaitsSync(),
		reason:      m.Reason,
		suspended:   m.IsSuspended(),
		invitedNode: m.InvitedNode,
		boot:        bootStateOf(m),
		history:     m.History,
		sendsProof:  m.SendsProof,
		maxSyncGap:  m.MaxSyncGap(),
		absence:     m.Absence(),
		evidence:    evidenceStateOf(m),

		RotationRequested: m.KeyRotation.IsRequested(),
		Overlap:           overlapOf(m),
	}
	for _, c := range m.Candidates {
		s.Candidates = append(s.Candidates, c.Key)
		if c.Copy {
			s.offered = append(s.offered, c.Key)
		}
		if c.FromRotatedKey {
			s.disputing = append(s.disputing, c.Key)
		}
	}
	return s
}

// StandingIn reads the standing of a name. The transaction commits only if the name's record stays unchanged.
func StandingIn(tx *ledger.Tx, name string) *Standing {
	return StandingOf(records.MemberNamed(tx, name))
}

// Of returns the state that a key has under this name. It returns false for a key that is revoked, or that is neither
// the member's key nor a candidate.
func (s *Standing) Of(key api.KeyID) (api.State, bool) {
	if slices.Contains(s.Candidates, key) {
		return stateCandidate, true
	}
	return s.State, key == s.Key && s.State != api.StateRevoked
}

// IsMachineKey reports whether the member has been active, and the key is its own or was offered by its machines.
func (s *Standing) IsMachineKey(key api.KeyID) bool {
	return s.Admitted && (key == s.Key || slices.Contains(s.offered, key))
}

// SameApartFromSyncs reports whether two standings differ only in what every sync of a running agent changes.
func (s *Standing) SameApartFromSyncs(other *Standing) bool {
	sameMember := s.Name == other.Name && s.ID == other.ID && s.Grant == other.Grant
	sameState := s.State == other.State && s.suspended == other.suspended && s.Run == other.Run
	sameCandidates := slices.Equal(s.Candidates, other.Candidates) && slices.Equal(s.offered, other.offered)
	return sameMember && sameState && s.Key == other.Key && sameCandidates
}

// SameInvitedNode reports whether two standings have the same node settings from an invitation.
func (s *Standing) SameInvitedNode(other *Standing) bool {
	return reflect.DeepEqual(s.invitedNode, other.invitedNode)
}

// Absence says since when the member has not been seen, and how long a running agent may go without a sync.
func (s *Standing) Absence() (absence records.Absence, maxSyncGap time.Duration) {
	return s.absence, s.maxSyncGap
}

// Lapse says whether a member has lost its services because of maxOffline or reattest, or soon will.
type Lapse int

const (
	// NoLapse means that the member keeps its services for now.
	NoLapse Lapse = iota
	// LapseSoon means that the member must show evidence to keep its services.
	LapseSoon
	// Lapsed means that the member is past maxOffline, or that its evidence is too old.
	Lapsed
)

// Lapse applies the rules that depend on time alone.
func (s *Standing) Lapse(conditions Conditions) Lapse {
	switch {
	case !s.Admitted:
		return NoLapse
	case conditions.TooLongOffline(s.absence), s.checkEvidence(Traffic, Caller{}, conditions) != nil:
		return Lapsed
	case s.CheckEvidenceNotDue(conditions) != nil:
		return LapseSoon
	}
	return NoLapse
}
