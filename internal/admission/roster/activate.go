package roster

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// activate makes a key the active key of a member, if [Roster.checkAdmission]
// allows it, and returns that member. Every other key that had the place, or
// waited for it, is told from then on that it was replaced.
func (r *Roster) activate(tx *ledger.Tx, app *application, actor string, action audit.Action) (*member, error) {
	a, err := r.checkAdmission(tx, app)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(a.place.keys(), func(key string) bool { return key == string(a.Key) })

	var m *member
	switch {
	case a.Key == a.place.Key:
		m = new(*a.place)
		m.SyncedAt = tx.Now() // the time that it waited does not count towards maxOffline
	case a.Copy:
		m = a.place.withKey(a.Candidate, tx.Now())
	default:
		if m, err = r.newMember(tx, a, actor); err != nil {
			return nil, err
		}
	}
	if m.Role != api.RoleCluster {
		m.Past.NodeUID = a.facts.nodeUID
	}
	if !a.returns() {
		a.admitFirst(m)
	}
	m.State, m.Reason, m.Suspended, m.ContactAt = api.StateActive, "", false, time.Time{}
	m.Candidates, m.JoinRuns = nil, nil

	if err := r.change(tx, m, actor, action, "id "+m.ID+", "+describe(a.Candidate)); err != nil {
		return nil, err
	}
	dismiss(tx, m.Name, api.CodeReplaced, others...)
	return m, nil
}

// newMember returns the pending record of a member that takes a name. It keeps
// only what belongs to the name: its past, and an invitation.
func (r *Roster) newMember(tx *ledger.Tx, a *admission, actor string) (*member, error) {
	if a.place != a.named {
		left := a.place.vacatedForInvitee(tx.Now())
		if err := r.change(tx, left, actor, audit.Forget, "its machine is now named "+a.Name); err != nil {
			return nil, err
		}
	}
	m := a.named.vacated(tx.Now())
	m.Member = api.Member{
		Name: a.Name, ID: newID(), Grant: a.Grant, State: api.StatePending, Key: a.Key, Fingerprint: a.Fingerprint,
		Evidence: a.Evidence, Issuer: a.Issuer, Subject: a.Subject, Claims: a.Claims, JoinedAt: tx.Now(),
		Invitation: a.named.Invitation,
	}
	m.Attested, m.ControlPlane, m.Output = a.Attested, a.facts.namesAPIServer(a.Name), a.grant.Spec.Output
	m.EvidenceUse.Run = cmp.Or(a.run, a.place.JoinRuns[a.Key])
	if a.named.State == api.StateInvited {
		m.ID = a.named.ID // with the secrets that wait for it
	}
	if a.Adopted != nil {
		m.Certificates, m.AdoptedNode = []api.Certificate{*a.Adopted}, a.NodeUID
	}
	if role := a.grant.Spec.Role; role != api.RoleNode {
		m.Role = role
	}
	if m.Role == api.RoleCluster {
		m.Claim, m.Agent = a.claim(), a.Agent
		if m.Agent == "" || slices.Contains(m.Past.Agents, m.Agent) {
			m.Agent = names.Random()
		}
	}
	return m, nil
}

// admitFirst records what holds from a member's first activation on.
func (a *admission) admitFirst(m *member) {
	m.ControlPlane, m.Output, m.AdoptedNode = a.facts.namesAPIServer(a.Name), a.grant.Spec.Output, ""
	m.Node.Stale = a.findsStaleNode(m)
	if m.Node.Stale {
		m.Past.NodeUID = "" // its own Node has yet to be made
	}
	if a.invited {
		m.Invited, m.Invitation = true, nil
	}
	if m.Role == api.RoleCluster {
		m.Claim = a.claim()
	}
	m.Past.HadNode = m.Role == api.RoleCluster && a.named.guardsNode()
	m.Admitted, m.Past.Guarded = true, true
}

// findsStaleNode reports whether the Node of m's name is to be deleted before m
// gets a certificate. The Node of another machine has the provider ID, the pods
// and the volumes of that machine.
func (a *admission) findsStaleNode(m *member) bool {
	if a.facts.nodeUID == "" || a.invited || a.Adopted != nil || m.isControlPlane() || m.Past.ControlPlane {
		return false
	}
	stillStale := a.named.Admitted && a.named.Node.Stale
	return stillStale || !m.Past.isMachine(a.Candidate)
}

func (m *member) isControlPlane() bool { return m.ControlPlane || m.Role == api.RoleControlPlane }

// withKey returns a locked member with a new key. The member keeps all but what
// the copy has too, and what the copy may have reported.
func (m *member) withKey(c api.Candidate, now time.Time) *member {
	next := new(*m)
	next.Key, next.Fingerprint, next.SyncedAt = c.Key, c.Fingerprint, now
	next.Unlocks++

	next.Past, next.Certificates, next.Requested, next.Dropped = m.vacated(now).Past, nil, nil, nil
	next.Amnesty, next.History, next.SendsProof = amnesty{}, history{}, false
	next.Trusted, next.InUse = nil, nil
	next.JoinSpent, next.ReattestedAt = true, time.Time{}
	next.EvidenceUse = evidenceUse{Services: m.EvidenceUse.Services, Reattested: true}
	if m.Role == api.RoleCluster {
		// The hub's rights go by the agent's name, so the copy's certificate loses them.
		next.Agent, next.Bound = names.Random(), Binding{}
	}
	return next
}

// vacated returns the record of m's name once m is gone.
func (m *member) vacated(now time.Time) *member {
	left := &member{Member: api.Member{Name: m.Name, State: stateForgotten}, Past: m.Past}
	var former []api.Certificate
	if m.Admitted {
		left.Past.Key, left.Past.Subject, left.Past.Claim = m.Key, m.subjectKey(), m.Claim
		left.Past.ControlPlane = m.isControlPlane()
		former = slices.DeleteFunc(slices.Clone(m.Certificates), func(c api.Certificate) bool {
			return !bearsNodeName(c) || m.suspect() // those of a suspect member are refused outright
		})
	}
	expired := func(c api.Certificate) bool { return now.After(c.NotAfter) }
	left.Past.Former = slices.DeleteFunc(slices.Concat(former, m.Past.Former), expired)
	left.Past.Refused = slices.DeleteFunc(slices.Concat(m.toRefuse(), m.Past.Refused), expired)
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
		return bearsNodeName(c) && !m.suspect() || c.Profile == api.ProfileKubeletServer ||
			c.Keyset != api.KeysetKubernetes
	})
}

// bearsNodeName reports whether a client with the certificate is the node to the API server.
func bearsNodeName(c api.Certificate) bool {
	return c.Profile == api.ProfileAdopted || c.Profile == api.ProfileKubelet
}
