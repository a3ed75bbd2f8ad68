package records

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/origin"
	"github.com/muster-k8s/muster/internal/evidence/crl"
)

// Candidate is a key that asks to become a member. It is stored while the key waits to take an existing member's
// place. The fields mean the same as those of [api.Candidate].
type Candidate struct {
	Key          api.KeyID        `json:"key"`
	Fingerprint  string           `json:"fingerprint"`
	Copy         bool             `json:"copy,omitempty"`
	Name         string           `json:"name"`
	Grant        string           `json:"grant"`
	Evidence     api.EvidenceKind `json:"evidence"`
	Issuer       string           `json:"issuer,omitempty"`
	Subject      string           `json:"subject"`
	Attested     []netip.Addr     `json:"attested,omitempty"`
	Claims       json.RawMessage  `json:"claims,omitempty"`
	Adopted      *Certificate     `json:"adopted,omitempty"`
	NodeUID      string           `json:"nodeUID,omitempty"`
	Agent        string           `json:"agent,omitempty"`
	Namespace    string           `json:"namespace,omitempty"`
	ControlPlane bool             `json:"controlPlane,omitempty"`
	Since        time.Time        `json:"since"`
	// Chain identifies the machine's device certificate, if that is its evidence.
	Chain crl.Chain `json:"chain,omitempty"`
	// Pins are the pins that the machine trusted when it joined.
	Pins []api.Pin `json:"pins,omitempty"`
	// FromRotatedKey is set together with Copy, if a rotation had already replaced the key that made the offer.
	FromRotatedKey bool `json:"fromRotatedKey,omitempty"`
	// Boot is [Member.Boot]. It is nil if Copy is set, because such a key shares the member's boot.
	Boot *Boot `json:"boot,omitempty"`
}

// SubjectKey returns the [SubjectKey] of the candidate's machine.
func (c Candidate) SubjectKey() string { return SubjectKey(c.Evidence, c.Issuer, c.Subject) }

// Describe returns the candidate's description in the audit log. `muster restore --replay` parses it.
func (c Candidate) Describe() string {
	description := fmt.Sprintf("key %s, grant %s, %s subject %q", c.Key, c.Grant, c.Evidence, c.Subject)
	if c.Issuer != "" {
		description += fmt.Sprintf(", issuer %q", c.Issuer)
	}
	return description
}

func (c Candidate) public() api.Candidate {
	public := api.Candidate{
		Key:          c.Key,
		Fingerprint:  c.Fingerprint,
		Copy:         c.Copy,
		Name:         c.Name,
		Grant:        c.Grant,
		Evidence:     c.Evidence,
		Issuer:       c.Issuer,
		Subject:      c.Subject,
		Attested:     c.Attested,
		Claims:       c.Boot.ClaimsOr(c.Claims),
		NodeUID:      c.NodeUID,
		Agent:        c.Agent,
		Namespace:    c.Namespace,
		ControlPlane: c.ControlPlane,
		Since:        c.Since,
	}
	if c.Adopted != nil {
		public.Adopted = new(c.Adopted.Public())
	}
	return public
}

// Candidate returns the candidate that has the key, if the key waits on this member.
func (m *Member) Candidate(key api.KeyID) (Candidate, bool) {
	i := slices.IndexFunc(m.Candidates, func(c Candidate) bool { return c.Key == key })
	if i < 0 {
		return Candidate{}, false
	}
	return m.Candidates[i], true
}

// AsCandidate describes the member's own machine as a candidate.
func (m *Member) AsCandidate() Candidate {
	c := Candidate{
		Key:          m.Key,
		Fingerprint:  m.Fingerprint,
		Name:         m.Name,
		Grant:        m.Grant,
		Evidence:     m.Evidence,
		Issuer:       m.Issuer,
		Subject:      m.Subject,
		Attested:     m.Attested,
		Chain:        m.Chain,
		Claims:       m.Claims,
		ControlPlane: m.ControlPlane,
		Since:        m.JoinedAt,
		Boot:         m.Boot,
	}
	// A member that was never active has a certificate only if it is an existing node that waits to be adopted.
	if !m.Admitted && len(m.Certificates) > 0 {
		c.Adopted = new(m.Certificates[0])
		c.NodeUID = m.AdoptedNode
	}
	return c
}

// Waiting returns every key that an approval of this name could mean.
func (m *Member) Waiting() []Candidate {
	if m.State == api.StatePending {
		return append([]Candidate{m.AsCandidate()}, m.Candidates...)
	}
	return slices.Clone(m.Candidates)
}

// Invitation reserves a name for one ticket or one subject. The fields mean the same as those of [api.Invitation].
type Invitation struct {
	Grant    string    `json:"grant"`
	Ticket   string    `json:"ticket,omitempty"`
	Subject  string    `json:"subject,omitempty"`
	Replace  bool      `json:"replace,omitempty"`
	Declared bool      `json:"declared,omitempty"`
	Node     *NodeSpec `json:"node,omitempty"`
	Metadata *Metadata `json:"metadata,omitempty"`
	// Origin starts with the administrator who made the invitation.
	Origin origin.Chain `json:"origin,omitempty"`
	// Limited is set if that administrator's role was limited to some grants.
	Limited bool `json:"limited,omitempty"`
}

func (i *Invitation) public() *api.Invitation {
	metadata := i.Metadata.Public()
	return &api.Invitation{
		Grant:       i.Grant,
		Ticket:      i.Ticket,
		Subject:     i.Subject,
		Replace:     i.Replace,
		Declared:    i.Declared,
		CreatedBy:   i.Origin.Creator().Name,
		Node:        i.Node.Public(),
		Labels:      metadata.Labels,
		Annotations: metadata.Annotations,
	}
}

// SetInvitation puts an invitation on the name. A member that has the name keeps working until it is replaced.
func (m *Member) SetInvitation(invitation Invitation, now time.Time) {
	if !m.HasKey() {
		// Secrets belong to an ID. A new ID keeps the secrets that were meant for another machine from this one.
		id := m.ID
		if id == "" || m.Grant != invitation.Grant || m.Subject != invitation.Subject {
			id = NewID()
		}
		*m = Member{
			Name:     m.Name,
			ID:       id,
			Grant:    invitation.Grant,
			State:    api.StateInvited,
			Subject:  invitation.Subject,
			JoinedAt: now,
			Past:     m.Past,
		}
	}
	m.Invitation = &invitation
}

// Invites reports whether the record has an invitation for the candidate's machine.
func (m *Member) Invites(c Candidate) bool {
	invitation := m.Invitation
	switch {
	case invitation == nil || invitation.Grant != c.Grant:
		return false
	case invitation.Ticket != "":
		// The subject of a token is TICKET/KEY.
		return c.Evidence == api.EvidenceToken && strings.HasPrefix(c.Subject, invitation.Ticket+"/")
	default:
		return invitation.Subject == c.Subject
	}
}
