package records

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// StateForgotten is the state of a name that no member has now. The record of such a name may stay in the store, so
// that the certificates which were issued under the name stay refused. It is never listed.
const StateForgotten api.State = "forgotten"

// Member is all that is known about one name. A field that [api.Member] also has means the same here.
type Member struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Grant is the name of the grant, and Role is empty for a worker node.
	Grant  string    `json:"grant"`
	Role   api.Role  `json:"role,omitempty"`
	State  api.State `json:"state"`
	Reason string    `json:"reason,omitempty"`

	// These fields are set when the machine joins.

	Key         api.KeyID        `json:"key"`
	Fingerprint string           `json:"fingerprint,omitempty"`
	Evidence    api.EvidenceKind `json:"evidence"`
	Issuer      string           `json:"issuer,omitempty"`
	Subject     string           `json:"subject"`
	Claims      json.RawMessage  `json:"claims,omitempty"`
	JoinedAt    time.Time        `json:"joinedAt,omitzero"`
	// Attested are the addresses that the evidence proved.
	Attested []netip.Addr `json:"attested,omitempty"`
	// Chain identifies the device certificate of the member's latest evidence. Earlier versions did not record it.
	Chain crl.Chain `json:"chain,omitempty"`
	// Admitted is whether this member was ever active.
	Admitted bool `json:"admitted,omitempty"`
	// Invited is whether the member joined with an invitation.
	Invited bool `json:"invited,omitempty"`
	// InvitedNode has the node settings of that invitation, if it had any.
	InvitedNode *InvitedNode `json:"invitedNode,omitempty"`
	// InvitedMetadata has the labels and annotations of that invitation, if it had any.
	InvitedMetadata *Metadata `json:"invitedMetadata,omitempty"`
	// ControlPlane is whether the member's name is also the name of an API server.
	ControlPlane bool `json:"controlPlane,omitempty"`
	// AdoptedNode is the [Candidate.NodeUID] of an adoption that is pending.
	AdoptedNode string `json:"adoptedNode,omitempty"`

	// BarredInGrantOnly is set for an invitation that a limited administrator has revoked. Such an administrator may
	// invite any subject, so the subject must stay free to join under other grants.
	BarredInGrantOnly bool `json:"barredInGrantOnly,omitempty"`

	// These fields describe the other machines that may get the name.

	Candidates []Candidate `json:"candidates,omitempty"`
	Invitation *Invitation `json:"invitation,omitempty"`
	// JoinRuns has the agent process that showed the evidence of each candidate.
	JoinRuns map[api.KeyID]string `json:"joinRuns,omitempty"`

	// These fields describe what the member has been given.

	// Certificates has the newest certificate first.
	Certificates []Certificate `json:"certificates"`
	Addresses    []netip.Addr  `json:"addresses,omitempty"`
	// Dropped are the profiles of which the member has certificates, and which are no longer in its plan.
	// Only earlier versions of muster read this field. It is stale until the member syncs, so use the grant instead.
	Dropped []string `json:"dropped,omitempty"`
	// Requested are the keys that the cluster's CSR API was asked to certify.
	Requested  []api.KeyID `json:"requested,omitempty"`
	Node       Node        `json:"node,omitzero"`
	ReleasedAt time.Time   `json:"releasedAt,omitzero"`

	// These fields are for a member of role cluster.

	Agent             string `json:"agent,omitempty"`
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	Claim             Claim  `json:"claim,omitzero"`
	// Bound is the binding that a sync last asked the hub for.
	Bound Binding `json:"bound,omitzero"`

	// These fields enforce a grant's reattest.

	// ReattestedAt is when the member last showed evidence that it has not yet used for a renewal.
	ReattestedAt time.Time `json:"reattestedAt,omitzero"`
	// EvidenceUse is kept beyond the first sync only under a grant with reattest.
	EvidenceUse EvidenceUse `json:"evidenceUse,omitzero"`
	// JoinSpent is set once the evidence of the join no longer counts for the first certificates.
	JoinSpent bool `json:"joinSpent,omitempty"`

	// Boot is set only under a grant with tpm.quote.
	Boot *Boot `json:"boot,omitempty"`

	// These fields are for a member that is locked, or has been.

	// Suspended is set for a locked member that needs approval for another reason too, such as maxOffline. A member
	// that is not locked becomes pending instead.
	Suspended bool `json:"suspended,omitempty"`
	// ContactAt counts as a sync for the member's time offline. It is when a machine of a locked member last called, or
	// when a member that had to wait was approved. Neither can sync, so their time is not held against them.
	ContactAt time.Time `json:"contactAt,omitzero"`
	// Unlocks counts how often the member's key was replaced because it had been copied.
	Unlocks int `json:"unlocks,omitempty"`

	// KeyReplacedAt is when the member's key was last replaced, by a rotation or by an unlock.
	KeyReplacedAt time.Time   `json:"keyReplacedAt,omitzero"`
	KeyRotation   KeyRotation `json:"rotation,omitzero"`

	// These fields come from the latest sync. Most of them are fields of [api.SyncRequest].

	SyncedAt      time.Time    `json:"syncedAt,omitzero"`
	History       History      `json:"history,omitzero"`
	Version       string       `json:"version,omitempty"`
	Run           string       `json:"run,omitempty"`
	RunsAsService bool         `json:"stays,omitempty"`
	SendsProof    bool         `json:"sendsProof,omitempty"`
	RotatesKey    bool         `json:"rotatesKey,omitempty"`
	Links         []string     `json:"links,omitempty"`
	SyncWithin    api.Duration `json:"syncWithin,omitzero"`
	Trusted       []string     `json:"trusted,omitempty"`
	InUse         []string     `json:"inUse,omitempty"`
	LearnsPins    bool         `json:"learnsPins,omitempty"`
	// Pins are those of the join, until the first sync.
	Pins []api.Pin `json:"pins,omitempty"`
	// Output is the output that the member's grant had at that time.
	Output api.Output `json:"output,omitempty"`

	// Health is the last report of the member's agent.
	Health Health `json:"health,omitzero"`
	// Trying identifies the settings for which the member has been given a turn, until it reports the result.
	Trying *KubeletRevision `json:"trying,omitempty"`

	// Grace is set when the store is restored from a backup.
	Grace GracePeriod `json:"amnesty,omitzero"`
	// Past is the only part of the record that outlives the member.
	Past Past `json:"past,omitzero"`
}

// EvidenceUse says what a member's latest evidence has been used for.
type EvidenceUse struct {
	// Run is the agent process that may use the evidence.
	Run string `json:"run,omitempty"`
	// Reattested is false for the evidence of the join.
	Reattested bool `json:"reattested,omitempty"`
	// ClaimedAt is the time of the first sync after the evidence was shown.
	ClaimedAt time.Time `json:"claimedAt,omitzero"`
	// Complete is set once the agent has reported that it has written all that it was given.
	Complete bool `json:"complete,omitempty"`
	// BundleGiven is set once the control-plane bundle was delivered on this evidence.
	BundleGiven bool `json:"bundleGiven,omitempty"`
	// Services is the period in which the evidence lets the member reach its services.
	Services Period `json:"services,omitzero"`
	// AskAtSync makes the next sync ask for evidence. It is for older agents, which cannot answer that request when
	// it is the response to their request for the bundle.
	AskAtSync bool `json:"askAtSync,omitempty"`
}

// MemberNamed returns the record of a name. If the store has none, it returns a record in [StateForgotten].
func MemberNamed(tx *ledger.Tx, name string) *Member {
	if m := Members.Get(tx, name); m != nil {
		return m
	}
	return &Member{Name: name, State: StateForgotten}
}

// HasMembers reports whether any machine may hold a certificate that it is still entitled to use.
func HasMembers(tx *ledger.Tx) bool {
	for _, m := range Members.ScanAll(tx) {
		if m.IsInService() {
			return true
		}
	}
	return false
}

// KnowsKey reports whether a key belongs to a member, waits on one, or recently did either.
func KnowsKey(tx *ledger.Tx, key api.KeyID) bool { return Keys.Get(tx, string(key)) != nil }

// Exists reports whether the name has a member, in any state.
func (m *Member) Exists() bool { return m.State != StateForgotten }

// HasKey reports whether a machine has joined under the name. An invitation alone has no key.
func (m *Member) HasKey() bool { return m.Key != "" }

// HasValidKey reports whether the member has a key that is not revoked. Such members count towards maxMembers.
func (m *Member) HasValidKey() bool { return m.HasKey() && m.State != api.StateRevoked }

// IsInService reports whether the member has been active and is not revoked, so that its certificates are in use.
func (m *Member) IsInService() bool { return m.Admitted && m.HasValidKey() }

// IsSuspended reports whether a member that has been active needs approval again.
func (m *Member) IsSuspended() bool {
	lockedAndSuspended := m.State == api.StateLocked && m.Suspended
	return m.Admitted && (m.State == api.StatePending || lockedAndSuspended)
}

// MayBeCompromised reports whether someone else may have the member's certificates.
func (m *Member) MayBeCompromised() bool {
	return m.State == api.StateRevoked || m.State == api.StateLocked
}

// IsControlPlane reports whether the member's machine runs an API server, or is meant to.
func (m *Member) IsControlPlane() bool { return m.ControlPlane || m.Role == api.RoleControlPlane }

// NeedsGrant reports whether the member's own grant must exist.
func (m *Member) NeedsGrant() bool { return m.HasValidKey() || m.State == api.StateInvited }

// NeededGrants returns the member's own grant, and the grants under which another key may take its place.
func (m *Member) NeededGrants() []string {
	var needed []string
	if m.NeedsGrant() {
		needed = append(needed, m.Grant)
	}
	if m.Invitation != nil {
		needed = append(needed, m.Invitation.Grant)
	}
	for _, c := range m.Candidates {
		needed = append(needed, c.Grant)
	}
	return needed
}

// SubjectKey returns the [SubjectKey] of the member's machine, or "" if no machine has joined.
func (m *Member) SubjectKey() string {
	if !m.HasKey() {
		return ""
	}
	return SubjectKey(m.Evidence, m.Issuer, m.Subject)
}

// AuditName returns the member's name in the audit log.
func (m *Member) AuditName() string { return "member/" + m.Name }

// SecretOwner identifies the member as the owner of its secrets.
func (m *Member) SecretOwner() secret.Owner {
	return secret.Owner{Kind: secret.Member, Name: m.Name, ID: m.ID}
}

// KeepsSecrets reports whether the member may have secrets.
func (m *Member) KeepsSecrets() bool { return m.Exists() && m.State != api.StateRevoked }

// Identity returns what the member's agent is told about the member.
func (m *Member) Identity() api.Identity {
	return api.Identity{Name: m.Name, ID: m.ID, Grant: m.Grant, State: m.State}
}

// Public returns what administrators see of the record. The caller adds what is not stored, such as the link.
func (m *Member) Public() *api.Member {
	public := &api.Member{
		Name:              m.Name,
		ID:                m.ID,
		Grant:             m.Grant,
		Role:              m.Role,
		State:             m.State,
		Reason:            m.Reason,
		Key:               m.Key,
		Fingerprint:       m.Fingerprint,
		KeySince:          keySince(m),
		KeyRotation:       publicKeyRotation(m),
		Evidence:          m.Evidence,
		Issuer:            m.Issuer,
		Subject:           m.Subject,
		Claims:            m.Claims,
		JoinedAt:          m.JoinedAt,
		SyncedAt:          m.SyncedAt,
		ReleasedAt:        m.ReleasedAt,
		Addresses:         m.Addresses,
		Agent:             m.Agent,
		KubernetesVersion: m.KubernetesVersion,
		Version:           m.Version,
		Problems:          m.Problems(),
		InvitedNode:       m.InvitedNodeSpec(),
		Annotations:       ownMetadata(m).Public().Annotations,
		Certificates:      make([]api.Certificate, 0, len(m.Certificates)),
	}
	for _, cert := range m.Certificates {
		public.Certificates = append(public.Certificates, cert.Public())
	}
	for _, c := range m.Candidates {
		public.Candidates = append(public.Candidates, c.public())
	}
	if m.Invitation != nil {
		public.Invitation = m.Invitation.public()
	}
	return public
}
