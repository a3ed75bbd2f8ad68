package roster

import (
	"cmp"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// application is a key's request to be a member. A join makes one, and so does
// the approval or the takeover of a key that has waited.
type application struct {
	api.Candidate
	// place is the record that the key is to take: that of a free name, of an
	// invitation, of the member that it replaces, or its own.
	place *member
	// cluster has the facts about the candidate's name.
	cluster *lookup
	// justVerified is set if the present grant has verified the evidence in this request.
	justVerified bool
	// run is the agent process that showed that evidence.
	run string
	// acceptNode is [api.DecisionRequest.AcceptNode].
	acceptNode bool
}

// returns reports whether the application makes a member active again, as
// opposed to making a new member.
func (a *application) returns() bool {
	return a.place.Admitted && (a.Copy || a.Key == a.place.Key)
}

func (a *application) subjectKey() string { return subjectKey(a.Evidence, a.Issuer, a.Subject) }

// admission is an application, and all that it is judged against.
type admission struct {
	*application
	grant *liveGrant
	// named is the record of the candidate's name. It differs from place only if
	// the evidence gives a known machine a new name.
	named *member
	// invited is whether that record has an invitation for this candidate.
	invited bool
	facts   nameFacts
}

// checkAdmission decides whether a key may become, or become again, a member.
// It goes by the grant, the limits and the cluster as they are now, however long
// the key has waited. It does not decide whether a person must approve the key.
func (r *Roster) checkAdmission(tx *ledger.Tx, app *application) (*admission, error) {
	g, err := r.grant(tx, app.Grant)
	if err != nil {
		return nil, err
	}
	a := &admission{application: app, grant: g, named: app.place}
	if a.Name != a.place.Name {
		a.named = recordOf(tx, a.Name)
	}
	a.invited = !a.returns() && a.named.invites(a.Candidate)

	if err := cmp.Or(a.checkNotRevoked(tx), a.checkGrant()); err != nil {
		return nil, err
	}
	if a.facts, err = a.cluster.about(a.Name, g.Spec.Role); err != nil {
		return nil, err
	}
	if err := a.facts.checkUnreserved(a.Name, a.mayNameAPIServer()); err != nil {
		return nil, err
	}
	// A member that returns has its name and its place under maxMembers already.
	if !a.returns() {
		err := cmp.Or(a.checkNameRule(), a.checkAdopted(tx), a.checkNameFree(tx), r.checkReplace(tx, a),
			a.checkRoom(tx))
		if err != nil {
			return nil, err
		}
	}
	return a, cmp.Or(a.checkNamespace(), a.checkNode())
}

func (a *admission) checkNotRevoked(tx *ledger.Tx) error {
	if h := subjects.Get(tx, a.subjectKey()); h != nil {
		if holder := recordOf(tx, h.Member); holder.State == api.StateRevoked {
			return revokedError(holder.Name)
		}
	}
	if name := revokedInvitationFor(tx, a.Candidate); name != "" {
		return revokedError(name)
	}
	if a.named.State == api.StateRevoked {
		return revokedError(a.Name)
	}
	return nil
}

// machine returns what the candidate's evidence said.
func (a *admission) machine() *evidence.Machine {
	claims, _ := rule.ParseClaims(a.Claims) // without claims, a rule fails and names the claim that it needs
	return &evidence.Machine{Issuer: a.Issuer, Subject: a.Subject, Claims: claims}
}

func (a *admission) checkGrant() error {
	if a.justVerified {
		return nil
	}
	return a.grant.StillAdmits(a.Evidence, a.machine())
}

// mayNameAPIServer reports whether the machine is known to be the Node of its
// name, or is to become an API server.
func (a *admission) mayNameAPIServer() bool {
	if a.grant.Spec.Role == api.RoleControlPlane || a.returns() && a.place.ControlPlane {
		return true
	}
	return a.facts.nodeUID != "" && (a.invited || a.Adopted != nil || a.returns())
}

// checkNameRule refuses a name that the grant does not give this machine.
func (a *admission) checkNameRule() error {
	switch {
	case a.invited:
		return nil
	case !a.grant.AttestsName() && a.named.Admitted && a.named.subjectKey() == a.subjectKey():
		return nil // a machine that is known keeps its name
	case !a.grant.AttestsName():
		return a.grant.CheckChosen(a.Name)
	case a.justVerified:
		return nil
	}
	name, _, err := a.grant.NameFor(a.machine(), a.Name)
	if err == nil && name != a.Name {
		return api.Errorf(api.CodeNameInvalid, "grant %s now gives this machine the name %s, not %s",
			a.Grant, name, a.Name).
			WithHint("deny this key, and have the machine join again from an empty state directory")
	}
	return err
}

// checkAdopted refuses a node's certificate that the API server is told to refuse.
func (a *admission) checkAdopted(tx *ledger.Tx) error {
	if a.Adopted == nil || !guardOf(a.named).refuses(a.Adopted.Fingerprint, tx.Now()) {
		return nil
	}
	return api.Errorf(api.CodeEvidenceRefused,
		"this certificate of node %s is not its present member's, so it is no longer valid", a.Name).
		WithHint("if this machine is that node, join with the ticket from `muster invite %s --grant GRANT --replace`, "+
			"under a token grant", a.Name)
}

// checkNameFree keeps one member to a name, and one member to a subject.
func (a *admission) checkNameFree(tx *ledger.Tx) error {
	subjectHolder := ""
	if h := subjects.Get(tx, a.subjectKey()); h != nil {
		subjectHolder = h.Member
	}
	// A newcomer replaces a member that has its subject, or its name as the evidence attests it.
	mayReplace := subjectHolder == a.Name || subjectHolder == "" && a.grant.AttestsName()

	switch {
	case a.named.State == api.StateInvited && !a.invited:
		return api.Errorf(api.CodeNameTaken, "the name %s is taken by an invitation for another machine", a.Name).
			WithHint("use that invitation's ticket; or withdraw it with `muster deny %s`", a.Name)
	case a.named.exists() && (a.named != a.place || !a.invited && !mayReplace):
		return nameTaken(a.Candidate, "another member")
	case subjectHolder != "" && subjectHolder != a.place.Name:
		return subjectTaken(a.Candidate, subjectHolder)
	}
	return nil
}

// checkReplace refuses a replacement if the member's grant or the newcomer's has `replace: never`.
func (r *Roster) checkReplace(tx *ledger.Tx, a *admission) error {
	m := a.place
	if a.invited || !m.hasKey() || m.Key == a.Key {
		return nil
	}
	held, err := r.grant(tx, m.Grant)
	if err != nil || held.Spec.Replace != api.ReplaceNever && a.grant.Spec.Replace != api.ReplaceNever {
		return err
	}
	code := api.CodeNameTaken
	if m.subjectKey() == a.subjectKey() {
		code = api.CodeSubjectTaken
	}
	return api.Errorf(code,
		"this machine's place is taken by member %s, which has another key, and the grant's replace is never", m.Name).
		WithHint("if this is that machine, reinstalled, run `%s`", inviteCommand(m.Name, a.Candidate))
}

// checkRoom refuses a new member while its grant has more members than maxMembers
// allows, which happens when the limit is lowered. [Roster.change] refuses a key
// that would take the grant over the limit.
func (a *admission) checkRoom(tx *ledger.Tx) error {
	limit := a.grant.Spec.MaxMembers
	if limit == nil {
		return nil
	}
	members := memberCount(tx, a.Grant)
	if members > *limit {
		return grantFull(a.grant, members)
	}
	counts.Put(tx, a.Grant, &count{Members: members}) // this spares the next caller a scan
	return nil
}

// checkNamespace refuses a cluster at its join if another has its namespace. A key
// that has waited needs no such check: the hub makes it again before the first certificate.
func (a *admission) checkNamespace() error {
	if !a.justVerified || a.invited || a.claim().Covers(a.facts.namespace) {
		return nil
	}
	return namespaceTaken(a.Candidate)
}

// claim returns which namespace a member of role cluster may have. An invitation gives away one that exists.
func (a *admission) claim() Claim {
	claim := a.named.claimOf(a.Candidate)
	if a.invited && a.facts.namespace.UID != "" {
		claim.Given = a.facts.namespace.UID
	}
	return claim
}

// checkNode refuses the name of a Node that is not this machine's to have.
func (a *admission) checkNode() error {
	switch {
	case a.facts.nodeUID == "" || a.mayHaveNode():
		return nil
	case a.returns():
		return api.Errorf(api.CodeNameTaken,
			"Node %s was registered after the last sync of member %[1]s, so it may belong to another machine", a.Name).
			WithHint("if the member's own kubelet registered it, run `muster approve %s --accept-node`; "+
				"otherwise delete the Node, or revoke the member", a.Name)
	}
	return nameTaken(a.Candidate, "a Node that is already in the cluster (Node "+a.Name+")")
}

func (a *admission) mayHaveNode() bool {
	named, uid := a.named, a.facts.nodeUID
	switch {
	case a.returns():
		return a.acceptNode || named.ownsNode(uid)
	case a.invited && named.Invitation.Replace:
		return true
	case a.Adopted != nil:
		return a.NodeUID == "" || a.NodeUID == uid
	case !named.ownsNode(uid):
		return false
	case named.Admitted:
		return true // the replacement of a member gets its Node
	}
	// The Node has outlived its member. It is still that machine's, unless the
	// grant lets the next machine of that attested name take its place.
	succeeds := !a.invited && a.grant.AttestsName() && a.grant.Spec.Replace == api.ReplaceAuto
	return named.Past.isMachine(a.Candidate) || succeeds && named.guardsNode()
}

// isMachine reports whether the candidate is the machine that last had the name.
func (p past) isMachine(c api.Candidate) bool {
	return p.Key == c.Key || p.Subject == subjectKey(c.Evidence, c.Issuer, c.Subject)
}

func nameTaken(c api.Candidate, by string) error {
	return api.Errorf(api.CodeNameTaken, "the name %s is taken by %s", c.Name, by).
		WithHint("give this machine another name; or, if it is that machine reinstalled, "+
			"join with the ticket from `%s`", inviteCommand(c.Name, c))
}

func subjectTaken(c api.Candidate, by string) error {
	return api.Errorf(api.CodeSubjectTaken, "subject %q is already member %s", c.Subject, by).
		WithHint("a machine is one member: to give it the name %s, run `muster forget %s`", c.Name, by)
}

// inviteCommand is the one command that gives the name to this machine.
func inviteCommand(name string, c api.Candidate) string {
	command := "muster invite " + name + " --grant " + c.Grant + " --replace"
	if c.Evidence != api.EvidenceToken {
		command += " --subject=" + display.ShellQuote(c.Subject)
	}
	return command
}
