package roster_test

import (
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/test/must"
)

// The promises that [TestPromisesHoldInRandomHistories] checks.

// checker has the checks of a history.
type checker struct{ *world }

// intent is what an administrator's step is meant to change.
type intent struct {
	approves, acceptsNode, endsInvitation, forgets bool
}

func (w *world) update(id string, change func(*memberFacts)) {
	facts := w.members[id]
	change(&facts)
	w.members[id] = facts
}

// checkMembers compares the members with what they were before, and then takes them as the new state.
func (w checker) checkMembers() {
	now, subjects := w.membersByName(), map[string]bool{}
	for _, name := range worldNames {
		old, m := w.before[name], now[name]
		if m.State == api.StateActive && (old.State != api.StateActive || old.Key != m.Key) {
			w.checkActivation(old, m, now)
		}
		w.checkKeptFacts(old, m)
		if m.Key != "" && subjects[m.Subject] {
			w.broken("subject %s has two members", m.Subject)
		}
		subjects[m.Subject] = subjects[m.Subject] || m.Key != ""
	}
	w.before = now
}

// checkActivation checks a key that has become, or become again, the active key of member m.
func (w checker) checkActivation(old, m api.Member, all map[string]api.Member) {
	g := w.grants[m.Grant]
	_, returns := w.members[m.ID]
	invited := !returns && fulfilsInvitation(old.Invitation, m)

	if m.Subject == g.excluded {
		w.broken("member %s was activated, although its grant excludes its subject", m.Name)
	}
	count := 0
	for _, other := range all {
		if other.State == api.StateRevoked && other.Subject == m.Subject {
			w.broken("member %s was activated with the subject of revoked %s", m.Name, other.Name)
		}
		if other.Grant == m.Grant && other.Key != "" && other.State != api.StateRevoked {
			count++
		}
	}
	if !returns && g.maxMembers >= 0 && count > g.maxMembers {
		w.broken("member %s was admitted over maxMembers", m.Name)
	}
	if !w.intent.approves && !invited {
		w.checkNeededNoApproval(old, m)
	}

	if m.Role != api.RoleCluster {
		node := w.nodesBefore[m.Name]
		given := invited && old.Invitation.Replace || returns && w.intent.acceptsNode
		if w.foreignNodes[node] && !given {
			w.broken("member %s got the Node of another machine", m.Name)
		}
		delete(w.foreignNodes, node)
		if invited {
			delete(w.controlPlaneNodes, node)
		}
		w.guarded[m.Name] = w.guarded[m.Name] || !returns
	}

	w.seen("member of " + g.name)
	if returns && old.Key != m.Key {
		w.seen("unlock")
	} else if !returns && old.Key != "" && old.Key != m.Key {
		w.seen("replacement")
	}
	if !returns {
		w.forgetSyncs(m.Key) // a key that joins again starts a new history
	}
	w.members[m.ID] = memberFacts{grant: m.Grant, lastContact: w.Now(), allowance: g.maxOffline}
}

// forgetSyncs records that no disk with the key is outdated.
func (w *world) forgetSyncs(key api.KeyID) {
	delete(w.syncs, key)
	for _, m := range w.machines {
		if m.Key == key {
			m.syncs = 0
		}
	}
}

func fulfilsInvitation(i *api.Invitation, m api.Member) bool {
	return i != nil && i.Grant == m.Grant &&
		(i.Subject == m.Subject || i.Ticket != "" && strings.HasPrefix(m.Subject, i.Ticket))
}

func (w checker) checkNeededNoApproval(old, m api.Member) {
	g := w.grants[m.Grant]
	// A machine whose evidence gives it a new name replaces the member that had its subject.
	for _, other := range w.before {
		if old.Key == "" && other.Key != "" && other.Subject == m.Subject {
			old = other
		}
	}
	switch sameMachine := old.Key != "" && old.Subject == m.Subject; {
	case g.manual && !sameMachine:
		w.broken("member %s was not approved", m.Name)
	case old.Key != "" && (old.State != api.StateActive || old.Grant != m.Grant || g.replace != api.ReplaceAuto):
		w.broken("member %s, which was %s, was replaced without approval", old.Name, old.State)
	case sameMachine && w.pastMaxOffline(old.ID):
		w.broken("a new key spared member %s the approval that maxOffline asks for", old.Name)
	}
}

// checkKeptFacts checks that a step has changed nothing of a member that it was not meant to.
func (w checker) checkKeptFacts(old, m api.Member) {
	suspect := old.State == api.StateLocked || old.State == api.StateRevoked
	switch {
	case old.Invitation != nil && m.Invitation == nil && !w.intent.endsInvitation &&
		!fulfilsInvitation(old.Invitation, m):
		w.broken("the invitation to %s was lost", old.Name)
	case old.State == api.StateRevoked && m.State != api.StateRevoked && !w.intent.forgets:
		w.broken("member %s is no longer revoked", old.Name)
	case suspect && m.Key == "" && old.Key != "" && !w.intent.forgets && !w.intent.approves:
		w.broken("member %s was %s, and was forgotten without `forget`", old.Name, old.State)
	case old.ID == m.ID && !old.ReleasedAt.IsZero() && m.ReleasedAt.IsZero() && m.State != api.StateRevoked:
		w.broken("the release of %s was lost", old.Name)
	case m.State == api.StateLocked && !w.copied[m.Key]:
		w.broken("member %s is locked, and has no copy", m.Name)
	}

	if m.State == api.StateLocked && old.State != api.StateLocked {
		w.seen("lock")
	}
	if _, admitted := w.members[m.ID]; admitted && m.State == api.StateRevoked && m.Role != api.RoleCluster {
		w.guarded[m.Name] = true // a revocation overrides a release
	}
	for i, c := range w.credentials {
		if c.key == m.Key && c.member == m.ID && (m.State == api.StateLocked || m.State == api.StateRevoked) {
			w.credentials[i].suspect = true
		}
	}
}

// checkCredentials checks that the cluster accepts what the present members were given, and nothing else.
func (w checker) checkCredentials(gate *view.Certificates) {
	for _, c := range w.credentials {
		m := w.before[c.name]
		current := m.ID == c.member && m.Key == c.key && m.State != api.StateRevoked
		if c.certificate == nil {
			if !current && w.cluster.acceptsToken(c.token) {
				w.broken("the bootstrap token of an earlier holder of %s is valid", c.name)
			}
			continue
		}
		accepted := judge(w.t, gate, *c.certificate) == ""
		released := !w.guarded[c.name] && !c.suspect && c.certificate.Profile == api.ProfileKubelet
		if current && !accepted {
			w.broken("the %s certificate of member %s is refused", c.certificate.Profile, c.name)
		} else if !current && accepted && !released {
			w.broken("the %s certificate of an earlier holder of %s is accepted", c.certificate.Profile, c.name)
		}
	}
	for _, name := range worldNames {
		refusal, _, err := gate.Judge(w.t.Context(), api.NodeUserPrefix+name, "0123")
		if !w.guarded[name] && (refusal != "" || err != nil) {
			w.broken("Node %s is refused, although muster has no node of that name: %s %v", name, refusal, err)
		}
	}
}

func (w checker) checkNodeDeletion(name string) {
	w.checkMembers() // the sync that deletes the Node may have been a takeover
	uid := w.cluster.uidOf(name)
	if w.foreignNodes[uid] || w.controlPlaneNodes[uid] && w.before[name].Role == api.RoleControlPlane {
		w.broken("Node %s, of a control-plane machine or of no member, was deleted", name)
	}
}

func (w *world) pastMaxOffline(id string) bool {
	facts := w.members[id]
	offline := max(w.Now().Sub(facts.lastContact), facts.offlineAtBackup)
	return facts.needsApproval || facts.allowance != 0 && offline > facts.allowance
}

// noteCall records a machine's contact with the server. Call it before each request of a machine.
func (w *world) noteCall(m *worldMachine, syncs bool) {
	member := w.memberOf(m.Key)
	if member == nil {
		return
	}
	offered := slices.ContainsFunc(member.Candidates, func(c api.Candidate) bool { return c.Key == m.Key && c.Copy })
	if _, admitted := w.members[member.ID]; !admitted || member.Key != m.Key && !offered {
		return
	}
	switch late := w.pastMaxOffline(member.ID); {
	case late && syncs:
		w.seen("suspension")
		w.update(member.ID, func(facts *memberFacts) { facts.needsApproval = true })
	case !late && (syncs || member.State == api.StateLocked || w.copied[m.Key]):
		// The roster does not count a refused sync as contact. Counting it here only makes the checks more lenient.
		w.update(member.ID, func(facts *memberFacts) {
			facts.lastContact, facts.offlineAtBackup, facts.allowance = w.Now(), 0, w.grants[member.Grant].maxOffline
		})
	}
}

// checkGiven checks the rules that apply to everything that a machine is given. It returns the machine's member.
func (w checker) checkGiven(m *worldMachine, what string) *api.Member {
	w.seen(what)
	member := w.memberOf(m.Key)
	switch {
	case member == nil:
		w.broken("a %s went to a key that is no member's", what)
	case w.pastMaxOffline(member.ID):
		w.broken("a %s went to member %s, which is past maxOffline", what, member.Name)
	case member.State == api.StateLocked && what == "service":
		if slices.ContainsFunc(member.Candidates, func(c api.Candidate) bool { return c.Key == m.Key && !c.Copy }) {
			w.broken("a key that waits to replace %s reached a service", member.Name)
		}
	case member.State != api.StateActive || member.Key != m.Key:
		w.broken("a %s went to a key that is not the active one of %s", what, member.Name)
	case m.syncs < w.syncs[m.Key]:
		w.broken("a %s went to an outdated copy of %s", what, member.Name)
	}
	return member
}

func (w checker) checkEvidence(m *worldMachine, member *api.Member, what string) {
	if w.grants[member.Grant].reattest && !m.showedEvidence {
		w.broken("a %s went to a copy of %s that has shown no evidence", what, member.Name)
	}
}

// checkSync checks a sync that succeeded. The argument before is the member as it was before the sync.
func (w checker) checkSync(m *worldMachine, before *api.Member, response *api.SyncResponse) {
	w.syncs[m.Key]++
	m.syncs = w.syncs[m.Key]
	member := w.checkGiven(m, "plan")

	if len(response.Secrets.Values) > 0 {
		w.checkEvidence(m, w.checkGiven(m, "secret"), "secret")
	}
	keypairs := must.Get(w.Keyset(w.t.Context(), api.KeysetKubernetes)).Keypairs
	for _, issued := range response.Certificates {
		w.checkGiven(m, "certificate")
		// The evidence of the join counts for a member's first certificates.
		if before.ID == member.ID && len(before.Certificates) > 0 {
			w.checkEvidence(m, member, "certificate")
		}
		signs := func(k api.Keypair) bool { return k.ID == issued.Keypair && k.State == api.KeypairSigning }
		if !slices.ContainsFunc(keypairs, signs) {
			w.broken("member %s got a certificate from a keypair that does not sign", member.Name)
		}
		if issued.Profile != api.ProfileKubeletServer {
			w.credentials = append(w.credentials,
				credential{name: member.Name, member: member.ID, key: m.Key, certificate: &issued})
		}
	}
}

// checkRefusedSync checks that no rule is so strict that it refuses an honest member.
func (w checker) checkRefusedSync(m *worldMachine, before *api.Member, err error) {
	if before == nil || before.State != api.StateActive || before.Key != m.Key || w.copied[m.Key] {
		return
	}
	g := w.grants[before.Grant]
	switch code := api.CodeOf(err); {
	case code == api.CodePlanMismatch:
	case code == api.CodeReattest && g.reattest:
	case code == api.CodePending && strings.Contains(err.Error(), "restored"):
	case code == api.CodePending && g.maxOffline > 0 && w.Now().Sub(before.JoinedAt) > g.maxOffline:
	default:
		w.broken("the only machine of active member %s cannot sync", before.Name)
	}
}

func (w checker) checkToken(m *worldMachine, token string) {
	member := w.checkGiven(m, "token")
	w.checkEvidence(m, member, "token")
	w.credentials = append(w.credentials, credential{name: member.Name, member: member.ID, key: m.Key, token: token})
}

func (w checker) checkBundle(m *worldMachine) {
	member := w.checkGiven(m, "bundle")
	w.checkEvidence(m, member, "bundle")
	if member.Role != api.RoleControlPlane {
		w.broken("the bundle went to member %s, which is no control-plane machine", member.Name)
	}
}

func (w checker) checkService(m *worldMachine) { w.checkGiven(m, "service") }
