package roster

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// activate makes a key the active key of a member, if [admitter.check] allows it, and returns that member. Every other
// key that had the place, or waited for it, is told from then on that it was replaced.
func (ad *admitter) activate(
	tx *ledger.Tx, app *application, actor string, action audit.Action,
) (*records.Member, error) {
	a, err := ad.check(tx, app)
	if err != nil {
		return nil, err
	}
	otherKeys := slices.DeleteFunc(keysOf(a.place), func(key string) bool { return key == string(a.Key) })

	m, err := ad.recordToActivate(tx, a, actor)
	if err != nil {
		return nil, err
	}
	if m.Role != api.RoleCluster {
		m.Past.NodeUID = a.cluster.nodeUID
	}
	if !a.reactivates() {
		if err := a.inheritInvitedNode(m); err != nil {
			return nil, err
		}
		a.inheritInvitedMetadata(m)
		a.recordFirstActivation(m)
	}

	m.State = api.StateActive
	m.Reason = ""
	m.Suspended = false
	m.Candidates = nil
	m.JoinRuns = nil

	detail := a.auditDetail(m)
	if err := ad.registry.save(tx, m, actor, action, detail, a.place.Grant); err != nil {
		return nil, err
	}
	if action == audit.Approve && a.replacesMember() {
		// A search for approvals and a search for takeovers must both find this event.
		tx.Audit(actor, audit.Replace, m.AuditName(), detail, m.Grant, a.place.Grant)
	}
	markKeysGone(tx, m.Name, api.CodeReplaced, otherKeys...)

	if a.leavesInvitersScope(m) {
		if err := ad.registry.withdrawInvitation(tx, m, actor, audit.Forget); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// recordToActivate returns a record that has the application's key. It leaves the record in a.place unchanged.
func (ad *admitter) recordToActivate(tx *ledger.Tx, a *admission, actor string) (*records.Member, error) {
	switch {
	case a.Key == a.place.Key:
		m := new(*a.place)
		m.ForgiveAbsence(tx.Now())
		return m, nil
	case a.Copy:
		return withNewKey(a.place, a.Candidate, tx.Now()), nil
	default:
		return ad.newMember(tx, a, actor)
	}
}

// holdForApproval makes a key wait, as a pending member or as a candidate of the member that it would replace. A key
// may wait only if it could be approved now.
func (ad *admitter) holdForApproval(tx *ledger.Tx, app *application, actor string) (*records.Member, error) {
	a, err := ad.check(tx, app)
	if err != nil {
		return nil, err
	}

	if a.place.HasKey() {
		a.ControlPlane = a.cluster.namesAPIServer(a.Name)
		recordJoinRun(a.place, a.Key, a.run)
		return a.place, ad.registry.addCandidate(tx, a.place, a.Candidate, actor)
	}

	m, err := ad.newMember(tx, a, actor)
	if err != nil {
		return nil, err
	}
	return m, ad.registry.save(tx, m, actor, audit.Wait, a.auditDetail(m))
}

// auditDetail describes the member that the admission has made. `muster restore --replay` parses the description.
func (a *admission) auditDetail(m *records.Member) string {
	detail := "id " + m.ID + ", " + a.Describe() + ", state " + string(m.State)
	if m.Role != "" {
		detail += ", role " + string(m.Role)
	}
	if a.replacesMember() {
		old := a.place
		detail += ", replaces member " + old.Name + " with id " + old.ID + " and fingerprint " + old.Fingerprint
	}
	return detail
}

// newMember returns the pending record of a member that takes a name. Of the name's present record, it keeps only the
// past and the invitation. If the machine had another name, that name is freed.
func (ad *admitter) newMember(tx *ledger.Tx, a *admission, actor string) (*records.Member, error) {
	if a.place != a.named {
		vacated := a.place.VacatedForInvitee(tx.Now())
		detail := "its machine is now named " + a.Name
		if err := ad.registry.save(tx, vacated, actor, audit.Forget, detail, a.Grant); err != nil {
			return nil, err
		}
	}

	m := &records.Member{
		Name:         a.Name,
		ID:           records.NewID(),
		Grant:        a.Grant,
		State:        api.StatePending,
		Key:          a.Key,
		Fingerprint:  a.Fingerprint,
		Evidence:     a.Evidence,
		Issuer:       a.Issuer,
		Subject:      a.Subject,
		Claims:       a.Claims,
		Boot:         a.Boot,
		JoinedAt:     tx.Now(),
		Attested:     a.Attested,
		Chain:        a.Chain,
		Pins:         a.Pins,
		ControlPlane: a.cluster.namesAPIServer(a.Name),
		Output:       a.grant.Spec.Output,
		EvidenceUse:  records.EvidenceUse{Run: cmp.Or(a.run, a.place.JoinRuns[a.Key])},
		Invitation:   a.named.Invitation,
		Past:         a.named.Vacated(tx.Now()).Past,
	}
	if a.named.State == api.StateInvited {
		m.ID = a.named.ID // The member gets the secrets that were put under this ID.
	}
	if a.Adopted != nil {
		m.Certificates = []records.Certificate{*a.Adopted}
		m.AdoptedNode = a.NodeUID
	}
	if role := a.grant.Spec.Role; role != api.RoleNode {
		m.Role = role
	}

	if m.Role == api.RoleCluster {
		m.Claim = a.claim()
		m.Agent = a.Agent
		if m.Agent == "" || slices.Contains(m.Past.Agents, m.Agent) {
			m.Agent = names.Random()
		}
	}
	return m, nil
}

// inheritInvitedNode gives a new member the node settings of its invitation. A machine that joins again without an
// invitation, for example after it was reinstalled, keeps the settings that it had.
func (a *admission) inheritInvitedNode(m *records.Member) error {
	switch previous := a.named; {
	case a.invited && m.Invitation != nil:
		return setInvitedNode(m, a.grant, m.Invitation.Node)
	case previous.InvitedNode != nil && previous.SubjectKey() == m.SubjectKey() && previous.Grant == m.Grant:
		return setInvitedNode(m, a.grant, &previous.InvitedNode.Spec)
	}
	return nil
}

// inheritInvitedMetadata does for labels and annotations what [admission.inheritInvitedNode] does for node settings.
func (a *admission) inheritInvitedMetadata(m *records.Member) {
	switch previous := a.named; {
	case a.invited && m.Invitation != nil:
		m.InvitedMetadata = m.Invitation.Metadata
	case previous.SubjectKey() == m.SubjectKey() && previous.Grant == m.Grant:
		m.InvitedMetadata = previous.InvitedMetadata
	}
}

// recordFirstActivation sets the fields that apply from a member's first activation on.
func (a *admission) recordFirstActivation(m *records.Member) {
	m.ControlPlane = a.cluster.namesAPIServer(a.Name)
	m.Output = a.grant.Spec.Output
	m.AdoptedNode = ""

	m.Node.Stale = a.findsStaleNode(m)
	if m.Node.Stale {
		m.Past.NodeUID = "" // The member's own Node does not exist yet.
	}
	if a.invited {
		m.Invited = true
		m.Invitation = nil
	}
	if m.Role == api.RoleCluster {
		m.Claim = a.claim()
	}

	m.Past.HadNode = m.Role == api.RoleCluster && a.named.GuardsNode()
	m.Past.Guarded = true
	m.Admitted = true
}

// findsStaleNode reports whether the Node of the member's name must be deleted before the member gets a certificate.
// That is so if the Node belongs to another machine, because it has that machine's provider ID, pods and volumes.
func (a *admission) findsStaleNode(m *records.Member) bool {
	if a.cluster.nodeUID == "" || a.invited || a.Adopted != nil || m.IsControlPlane() || m.Past.ControlPlane {
		return false
	}
	stillStale := a.named.Admitted && a.named.Node.Stale
	return stillStale || !m.Past.IsMachine(a.Candidate)
}

// withNewKey returns the record of a locked member with the key that its machine has offered. The record loses all
// that the copy of the old key also has, and all that the copy may have reported.
func withNewKey(locked *records.Member, offered records.Candidate, now time.Time) *records.Member {
	m := new(*locked)
	m.Key = offered.Key
	m.Fingerprint = offered.Fingerprint
	m.ForgiveAbsence(now)
	m.Unlocks++
	m.KeyReplacedAt = now
	// The administrator has chosen this key, so no earlier key can lock the member again.
	m.KeyRotation = records.KeyRotation{Count: locked.KeyRotation.Count, Confirmed: locked.KeyRotation.Count}

	m.Past = locked.Vacated(now).Past
	m.Certificates, m.Requested, m.Dropped = nil, nil, nil
	m.Trusted, m.InUse = nil, nil
	m.Health = records.Health{}
	m.Grace = records.GracePeriod{}
	m.History = records.History{}
	m.SendsProof = false

	m.JoinSpent = true
	m.ReattestedAt = time.Time{}
	m.EvidenceUse = records.EvidenceUse{Services: locked.EvidenceUse.Services, Reattested: true}

	if m.Role == api.RoleCluster {
		// The hub gives rights to the agent's name, so a new name takes the rights away from the copy's certificate.
		m.Agent = names.Random()
		m.Bound = records.Binding{}
	}
	return m
}
