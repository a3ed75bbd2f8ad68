package api

import "time"

// Condition is the server's assessment of a member.
type Condition struct {
	// Health is the worst that is known about an active member, in one word: "expired", "unhealthy:" followed by the
	// failing checks, "overdue", "disconnected", "joining" or "ok". It is empty for a member that is not active.
	Health string `json:"health,omitempty"`
	// ExpiresAt is when the first of the member's [Member.CurrentCertificates] expires.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// Overdue is set if one of those certificates should have been renewed by now, or has expired. It is never set for
	// a revoked member.
	Overdue bool `json:"overdue,omitempty"`
	// Concerns say why the member needs attention. The most urgent comes first.
	Concerns []Concern `json:"concerns,omitempty"`
	// Incomplete is set if it is not known whether the member holds up a rotation or a rollout, and says why.
	Incomplete string `json:"incomplete,omitempty"`
}

// Concern is one reason why a member needs an administrator's attention.
type Concern struct {
	Kind ConcernKind `json:"kind"`
	// Reason and Fix are for people, and may change. Reason may contain text that the member's agent sent.
	Reason string `json:"reason"`
	Fix    string `json:"fix"`
}

// ConcernKind says what a [Concern] is about. Later versions may add kinds.
type ConcernKind string

// The values of [ConcernKind].
const (
	// ConcernLocked means that the member is in [StateLocked].
	ConcernLocked ConcernKind = "locked"
	// ConcernExpired means that a certificate of the member has expired.
	ConcernExpired ConcernKind = "expired"
	// ConcernUnhealthy means that the member has [Member.Problems].
	ConcernUnhealthy ConcernKind = "unhealthy"
	// ConcernOverdue means that a certificate should have been renewed by now.
	ConcernOverdue ConcernKind = "overdue"
	// ConcernRollout means that other nodes cannot get the kubelet's new settings because of the member.
	ConcernRollout ConcernKind = "rollout"
	// ConcernRotation means that the member blocks the next step of a CA rotation.
	ConcernRotation ConcernKind = "rotation"
)

// ConcernKinds returns every value of [ConcernKind], with the most urgent first.
func ConcernKinds() []ConcernKind {
	return []ConcernKind{
		ConcernLocked, ConcernExpired, ConcernUnhealthy, ConcernOverdue, ConcernRollout, ConcernRotation,
	}
}
