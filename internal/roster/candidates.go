package roster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/names"
)

// A replacement and a copy end the same way: a new key waits on a member as a
// candidate, until it is seated in the member's place or turned away.

// maxCandidates limits the keys that wait on one member.
const maxCandidates = 8

func (m *member) candidate(key api.KeyID) (api.Candidate, bool) {
	if i := slices.IndexFunc(m.Candidates, func(c api.Candidate) bool { return c.Key == key }); i >= 0 {
		return m.Candidates[i], true
	}
	return api.Candidate{}, false
}

// asCandidate describes the member's own machine.
func (m *member) asCandidate() api.Candidate {
	return api.Candidate{
		Key: m.Key, Fingerprint: m.Fingerprint, Name: m.Name, Grant: m.Grant,
		Evidence: m.Evidence, Issuer: m.Issuer, Subject: m.Subject, Attested: m.Attested, Claims: m.Claims,
		ControlPlane: m.ControlPlane, Since: m.JoinedAt,
	}
}

// waiting returns every key that an approval of this name could mean.
func (m *member) waiting() []api.Candidate {
	if m.State == api.StatePending {
		return append([]api.Candidate{m.asCandidate()}, m.Candidates...)
	}
	return slices.Clone(m.Candidates)
}

func (r *Roster) addCandidate(tx *ledger.Tx, m *member, c api.Candidate, actor string) error {
	if len(m.Candidates) >= maxCandidates {
		return api.Errorf(api.CodeRateLimited, "%d keys already wait to take the place of member %s", len(m.Candidates), m.Name).
			WithHint("an administrator sees them with `muster describe member %s`, and can run `muster deny %[1]s`", m.Name)
	}
	m.Candidates = append(m.Candidates, c)
	return r.change(tx, m, actor, audit.Wait, describe(c))
}

func describe(c api.Candidate) string {
	return fmt.Sprintf("key %s, grant %s, %s subject %q", c.Key, c.Grant, c.Evidence, c.Subject)
}

// mayTakeOver reports whether a candidate needs no approval now.
func (r *Roster) mayTakeOver(tx *ledger.Tx, m *member, c api.Candidate) bool {
	if i := m.Invitation; i != nil && !c.Copy && i.Grant == c.Grant && i.Subject == c.Subject && c.Name == m.Name {
		return true // it was invited while it waited
	}
	g, err := r.grant(tx, c.Grant)
	if err != nil || c.Copy || c.Grant != m.Grant || g.Spec.Replace != api.ReplaceAuto || m.State != api.StateActive {
		return false
	}
	if g.Spec.Approval == api.ApprovalManual && subjectKey(c.Evidence, c.Issuer, c.Subject) != m.subjectKey() {
		return false // nobody has approved this machine
	} else if g.Spec.Approval == api.ApprovalManual && m.Role == api.RoleCluster && c.Name != m.Name {
		return false // nor this name
	}
	switch r.presenceOf(m, tx.Now()) {
	case Present:
		return false
	case Expected:
		return !m.Stays
	case JustLeft:
		// A key that came while the member was there must not win by a blip.
		_, waited := m.candidate(c.Key)
		return !waited
	}
	return true
}

// seat gives a candidate the place of m, which may be the record of a name that
// is free, and returns the new member. Every other key of m is then replaced,
// and none of m's certificates is accepted any more.
func (r *Roster) seat(tx *ledger.Tx, m *member, c api.Candidate, state api.State, actor string, action audit.Action) (*member, error) {
	if h := subjects.Get(tx, subjectKey(c.Evidence, c.Issuer, c.Subject)); h != nil && h.Member != m.Name {
		return nil, subjectTaken(c, h.Member)
	}
	next, claim := m.vacated(tx.Now()), recordOf(tx, c.Name).claimOf(c)
	if c.Name != m.Name {
		// The machine's evidence gives it a new name.
		if err := r.change(tx, next, actor, audit.Forget, "its machine is now named "+c.Name); err != nil {
			return nil, err
		}
		if next = recordOf(tx, c.Name); next.exists() {
			return nil, nameTaken(c, "another member")
		}
	}
	next.Member = api.Member{
		Name: c.Name, ID: newID(), Grant: c.Grant, State: state, Key: c.Key, Fingerprint: c.Fingerprint,
		Evidence: c.Evidence, Issuer: c.Issuer, Subject: c.Subject, Claims: c.Claims, JoinedAt: tx.Now(),
	}
	next.Attested, next.ControlPlane = c.Attested, c.ControlPlane
	if g := grants.Get(tx, c.Grant); g != nil {
		if next.Output = g.Grant.Spec.Output; g.Grant.Spec.Role != api.RoleNode {
			next.Role = g.Grant.Spec.Role
		}
	}
	if next.Role == api.RoleCluster {
		// A copy's new key comes with no name, and so leaves the old one's rights behind.
		if next.Claim, next.Agent = claim, c.Agent; c.Agent == "" || slices.Contains(next.Past.Agents, c.Agent) {
			next.Agent = names.Random()
		}
	}
	if m.State == api.StateInvited {
		next.ID = m.ID // with the secrets that wait for it
	}
	switch {
	case c.Copy:
		next.ID, next.JoinedAt, next.SyncedAt, next.Invited, next.Node = m.ID, m.JoinedAt, tx.Now(), m.Invited, m.Node
	case c.Adopted != nil:
		next.Certificates = []api.Certificate{*c.Adopted}
	case m.Invitation != nil && m.Invitation.Grant == c.Grant && (m.Invitation.Subject == c.Subject || c.Evidence == api.EvidenceToken):
		next.Invited = true
	default:
		// The Node of another machine has that one's provider ID, pods and volumes.
		another := next.Past.Subject != next.subjectKey() && next.Past.Key != c.Key
		next.Node.Stale = next.Past.Guarded && another && !m.ControlPlane
	}
	if state == api.StateActive {
		next.Admitted, next.Past.Guarded = true, true
	}
	if err := r.change(tx, next, actor, action, "id "+next.ID+", "+describe(c)); err != nil {
		return nil, err
	}
	dismiss(tx, c.Name, api.CodeReplaced, slices.DeleteFunc(m.keys(), func(key string) bool { return key == string(c.Key) })...)
	return next, nil
}

// vacated returns the record of m's name once m is gone.
func (m *member) vacated(now time.Time) *member {
	left := &member{Member: api.Member{Name: m.Name, State: stateForgotten}, Past: m.Past}
	if m.Admitted {
		left.Past.Key, left.Past.Subject, left.Past.Claim = m.Key, m.subjectKey(), m.Claim
	}
	left.Past.Refused = slices.DeleteFunc(slices.Concat(m.toRefuse(), m.Past.Refused), func(c api.Certificate) bool { return now.After(c.NotAfter) })
	if len(left.Past.Refused) == 0 {
		left.Past.Agents = nil
	} else if m.Agent != "" && m.suspect() {
		left.Past.Agents = append(slices.Clone(m.Past.Agents), m.Agent)
	}
	return left
}

// suspect reports whether the member's certificates may be stolen.
func (m *member) suspect() bool { return m.State == api.StateRevoked || m.State == api.StateLocked }

// toRefuse returns the certificates that must be refused one by one once the
// member is gone: those that do not bear the node's name and, if they may be
// stolen, those that do as well, so that no release of the name revives them.
func (m *member) toRefuse() []api.Certificate {
	return slices.DeleteFunc(slices.Clone(m.Certificates), func(c api.Certificate) bool {
		nodes := c.Profile == api.ProfileAdopted || c.Profile == api.ProfileKubelet
		return nodes && !m.suspect() || c.Profile == api.ProfileKubeletServer || c.Keyset != api.KeysetKubernetes
	})
}

func (r *Roster) lock(tx *ledger.Tx, m *member) error {
	m.State, m.Reason = api.StateLocked, "two machines use its key"
	return r.change(tx, m, m.object(), audit.Lock, m.Reason)
}

// Offer has a new key wait on the member whose key made the call, and locks
// that member: only an agent that knows of a copy makes an offer.
func (r *Roster) Offer(ctx context.Context, key api.KeyID, req api.OfferRequest) error {
	if !req.Key.Valid() {
		return api.Errorf(api.CodeInvalid, "the offered key's ID must be 64 hex digits")
	}
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		old, offered := keys.Get(tx, string(key)), keys.Get(tx, string(req.Key))
		if old != nil && offered != nil && old.Member == offered.Member && key != req.Key {
			return nil // this is a repeat, and the new key will learn how it fared
		}
		m, err := knownMember(tx, key)
		if err != nil {
			return err
		}
		if m.Key != key || !m.Admitted {
			return pendingError(m, key)
		}
		if offered != nil {
			return api.Errorf(api.CodeInvalid, "the offered key is not a new one")
		}
		if m.State != api.StateLocked {
			if err := r.lock(tx, m); err != nil {
				return err
			}
		}
		c := m.asCandidate()
		c.Key, c.Fingerprint, c.Copy, c.Since = req.Key, req.Key.Short(), true, tx.Now()
		return r.addCandidate(tx, m, c, m.object())
	})
}
