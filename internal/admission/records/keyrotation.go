package records

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

// linkOverlap is how long the links of a replaced key may go on carrying their streams.
const linkOverlap = 15 * time.Minute

// KeyRotation describes the rotations of a member's key.
type KeyRotation struct {
	// RequestedAt and RequestedBy are set while an administrator's request waits for the agent.
	RequestedAt time.Time `json:"requestedAt,omitzero"`
	RequestedBy string    `json:"requestedBy,omitempty"`

	// Count is the number of rotations. Confirmed is what Count was when an administrator last approved the member's
	// key. The keys that were replaced after that approval can still lock the member.
	Count     int `json:"count,omitempty"`
	Confirmed int `json:"confirmed,omitempty"`

	// PreviousKey is the key that the latest rotation replaced.
	PreviousKey api.KeyID `json:"previousKey,omitempty"`
	// Run is the agent process that made the latest rotation. Only that process keeps the links of PreviousKey.
	Run string `json:"run,omitempty"`
	// Renewing is set from a rotation until the agent reports that the machine has certificates with new keys.
	Renewing bool `json:"renewing,omitempty"`
	// Retired has the member's certificates that were issued before a rotation.
	Retired []RetiredCertificate `json:"retired,omitempty"`
}

// RetiredCertificate is a certificate whose key may have been copied together with an earlier member key.
type RetiredCertificate struct {
	Fingerprint string `json:"fingerprint"`
	// RefuseAt is when the API server starts to refuse the certificate. It is zero until the machine has a replacement.
	RefuseAt time.Time `json:"refuseAt,omitzero"`
}

// RotatedKey says which rotation has replaced a key. It is part of the key's entry in [Keys], which never expires.
type RotatedKey struct {
	MemberID string `json:"memberID"`
	// Count is the member's [KeyRotation.Count] after the rotation.
	Count int `json:"count"`
}

// IsRequested reports whether an administrator's request waits for the agent.
func (r KeyRotation) IsRequested() bool { return !r.RequestedAt.IsZero() }

// IsConfirmed reports whether no replaced key can lock the member.
func (r KeyRotation) IsConfirmed() bool { return r.Confirmed == r.Count }

func (r KeyRotation) isRetired(fingerprint string) bool {
	return slices.ContainsFunc(r.Retired, func(c RetiredCertificate) bool { return c.Fingerprint == fingerprint })
}

// MayDispute reports whether the holder of a replaced key may be the member's real machine. That is possible until an
// administrator has approved a later key, because a copy of the disk may have made the rotation.
func (m *Member) MayDispute(key RotatedKey) bool {
	return m.ID == key.MemberID && m.IsInService() && key.Count > m.KeyRotation.Confirmed
}

// OverlapEnds returns the time until which the links of [KeyRotation.PreviousKey] may stay open.
func (m *Member) OverlapEnds() time.Time { return m.KeyReplacedAt.Add(linkOverlap) }

// WithRotatedKey returns the record with another member key, and with all of its certificates retired. The history of
// syncs continues under the new key. run is the agent process that has made the rotation, if that is known.
func (m *Member) WithRotatedKey(key api.KeyID, run string, now time.Time) *Member {
	rotated := new(*m)
	rotated.Key = key
	rotated.Fingerprint = key.Short()
	rotated.KeyReplacedAt = now
	rotated.KeyRotation = KeyRotation{
		Count:       m.KeyRotation.Count + 1,
		Confirmed:   m.KeyRotation.Confirmed,
		PreviousKey: m.Key,
		Run:         run,
		Renewing:    true,
		Retired:     slices.Clone(m.KeyRotation.Retired),
	}

	for _, cert := range m.Certificates {
		// Only an agent that restarts the kubelet knows that the kubelet has stopped using its adopted certificate.
		mayStayInUse := cert.Profile == api.ProfileAdopted && m.Health.Kubelet == nil
		if !mayStayInUse && !m.KeyRotation.isRetired(cert.Fingerprint) {
			retired := RetiredCertificate{Fingerprint: cert.Fingerprint}
			rotated.KeyRotation.Retired = append(rotated.KeyRotation.Retired, retired)
		}
	}
	return rotated
}

// FinishKeyRotation records that the machine has certificates with new keys. The retired certificates stay valid for
// long enough that a kubelet can load the new ones.
func (m *Member) FinishKeyRotation(now time.Time) {
	rotation := &m.KeyRotation
	rotation.Renewing = false
	rotation.Retired = slices.Clone(rotation.Retired)
	for i, cert := range rotation.Retired {
		if cert.RefuseAt.IsZero() {
			rotation.Retired[i].RefuseAt = now.Add(kubeletReloadTime)
		}
	}
}

// dropUnlistedRetired forgets the retired certificates that the record no longer lists, because they have expired.
func dropUnlistedRetired(m *Member) {
	if len(m.KeyRotation.Retired) == 0 {
		return
	}
	listed := Fingerprints(m.Certificates)
	m.KeyRotation.Retired = slices.DeleteFunc(slices.Clone(m.KeyRotation.Retired), func(c RetiredCertificate) bool {
		return !slices.Contains(listed, c.Fingerprint)
	})
}

// keySince returns when the member got its present key, or the zero time if it has no key.
func keySince(m *Member) time.Time {
	if m.KeyReplacedAt.IsZero() && m.HasKey() {
		return m.JoinedAt
	}
	return m.KeyReplacedAt
}

// publicKeyRotation returns nil if there is no rotation to describe.
func publicKeyRotation(m *Member) *api.KeyRotation {
	rotation := m.KeyRotation
	if !m.HasValidKey() || (!rotation.IsRequested() && rotation.PreviousKey == "") {
		return nil
	}

	public := &api.KeyRotation{PreviousKey: rotation.PreviousKey}
	switch {
	case rotation.IsRequested():
		public.Stage = api.KeyRotationRequested
		public.RequestedAt = rotation.RequestedAt
		public.RequestedBy = rotation.RequestedBy
		public.AgentTooOld = m.HasOldAgent()
		return public
	case rotation.Renewing:
		public.Stage = api.KeyRotationRenewing
	default:
		public.Stage = api.KeyRotationComplete
		if last := len(rotation.Retired) - 1; last >= 0 {
			public.RefuseOldCertificatesAt = rotation.Retired[last].RefuseAt
		}
	}
	public.Confirmed = rotation.IsConfirmed()
	return public
}

// HasOldAgent reports whether the member's latest sync came from an agent that cannot rotate its key.
func (m *Member) HasOldAgent() bool { return !m.SyncedAt.IsZero() && !m.RotatesKey }
