package roster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// admitter decides which keys become members, and makes them active.
type admitter struct {
	grants    *catalog.Catalog
	registry  *registry
	presence  *presenceTracker
	heartbeat time.Duration
}

// application is a key's request to be a member. A join makes one, and so does the approval or the takeover of a key
// that has waited.
type application struct {
	records.Candidate
	// place is the record that the key is to take: the record of a free name, of an invitation, of the member that
	// the key replaces, or the key's own.
	place *records.Member
	facts *lookup
	// justVerified is set if the present grant has verified the evidence in this request.
	justVerified bool
	// run is the agent process that showed the evidence.
	run string
	// acceptNode is [api.DecisionRequest.AcceptNode].
	acceptNode bool
}

// reactivates reports whether the application makes an existing member active again, and does not make a new one.
func (a *application) reactivates() bool {
	return a.place.Admitted && (a.Copy || a.Key == a.place.Key)
}

// replacesMember reports whether the application is a takeover: a new member takes the place of another.
func (a *application) replacesMember() bool {
	return a.place.HasKey() && a.Key != a.place.Key && !a.Copy
}

// admission is an application together with all that it is judged against.
type admission struct {
	*application
	grant *catalog.Grant
	// named is the record of the candidate's name. It differs from place only if the evidence gives a known machine
	// a new name.
	named *records.Member
	// invited is whether that record has an invitation for this candidate.
	invited bool
	cluster nameFacts
}

// check decides whether a key may become, or become again, a member. It uses the grant, the limits and the cluster as
// they are now, however long the key has waited. It does not decide whether a person must approve the key.
func (ad *admitter) check(tx *ledger.Tx, app *application) (*admission, error) {
	g, err := ad.grants.Load(tx, app.Grant)
	if err != nil {
		return nil, err
	}
	a := &admission{application: app, grant: g, named: app.place}
	if a.Name != a.place.Name {
		a.named = records.MemberNamed(tx, a.Name)
	}
	a.invited = !a.reactivates() && a.named.Invites(a.Candidate)

	if err := cmp.Or(a.checkScope(tx), a.checkNotRevoked(tx), a.checkGrant(), a.checkCRLs(tx, ad.grants)); err != nil {
		return nil, err
	}

	a.cluster, err = a.facts.about(a.Name, g.Spec.Role).get()
	if err != nil {
		return nil, err
	}
	if err := a.cluster.checkUnreserved(a.Name, a.mayNameAPIServer()); err != nil {
		return nil, err
	}

	// A member that is reactivated already has its name, and already counts towards maxMembers.
	if !a.reactivates() {
		err := cmp.Or(
			a.checkNameRule(),
			a.checkNodeName(),
			a.checkAdopted(tx),
			a.checkNameFree(tx),
			a.checkReplace(tx, ad.grants),
			a.checkRoom(tx),
		)
		if err != nil {
			return nil, err
		}
	}
	return a, cmp.Or(a.checkNamespace(), a.checkNode())
}

func (a *admission) checkNotRevoked(tx *ledger.Tx) error {
	if holder := records.Subjects.Get(tx, a.SubjectKey()); holder != nil {
		if m := records.MemberNamed(tx, holder.Member); m.State == api.StateRevoked {
			return authz.RevokedError(m.Name)
		}
	}
	if name := revokedInvitationFor(tx, a.Candidate); name != "" {
		return authz.RevokedError(name)
	}
	if a.named.State == api.StateRevoked {
		return authz.RevokedError(a.Name)
	}
	return nil
}

// machine describes the candidate's machine with the given claims.
func (a *admission) machine(object []byte) *evidence.Machine {
	claims, _ := rule.ParseClaims(object) // Without claims, a rule fails and names the claim that it needs.
	return &evidence.Machine{Issuer: a.Issuer, Subject: a.Subject, Claims: claims}
}

// checkGrant applies the grant's present rule to a key that has waited, and to the latest boot of its machine.
func (a *admission) checkGrant() error {
	if a.justVerified {
		return nil
	}
	boot := a.Boot
	if a.Copy {
		boot = a.place.Boot
	}
	return a.grant.StillAdmits(a.Evidence, a.machine(boot.ClaimsOr(a.Claims)))
}

// mayNameAPIServer reports whether the machine may have a name that is also an API server's. It may if it is to become
// an API server, or is known to be the Node of that name.
func (a *admission) mayNameAPIServer() bool {
	if a.grant.Spec.Role == api.RoleControlPlane || (a.reactivates() && a.place.ControlPlane) {
		return true
	}
	return a.cluster.nodeUID != "" && (a.invited || a.Adopted != nil || a.reactivates())
}

// checkNameRule refuses a name that the grant does not give to this machine.
func (a *admission) checkNameRule() error {
	switch {
	case a.invited:
		return nil
	case !a.grant.AttestsName() && a.named.Admitted && a.named.SubjectKey() == a.SubjectKey():
		return nil // A known machine keeps its name.
	case !a.grant.AttestsName():
		return a.grant.CheckChosenName(a.Name)
	case a.justVerified:
		return nil
	}

	name, _, err := a.grant.NameFor(a.machine(a.Claims), a.Name)
	if err == nil && name != a.Name {
		return api.Errorf(api.CodeNameInvalid,
			"grant %s now gives this machine the name %s, not %s", a.Grant, name, a.Name).
			WithHint("deny this key, and have the machine join again from an empty state directory")
	}
	return err
}

// checkNodeName refuses a name with which a kubelet cannot register. A name that a member or a Node already has is
// accepted, because that kubelet may take its host name label from elsewhere, such as a cloud provider.
func (a *admission) checkNodeName() error {
	if a.named.Admitted || a.Adopted != nil || a.cluster.nodeUID != "" {
		return nil
	}
	return a.grant.CheckNodeName(a.Name)
}

// checkAdopted refuses to adopt a node whose certificate the API server is told to refuse.
func (a *admission) checkAdopted(tx *ledger.Tx) error {
	if a.Adopted == nil {
		return nil
	}
	guard, fingerprint := authz.NodeGuardOf(a.named), a.Adopted.Fingerprint
	if guard.Allows(fingerprint, tx.Now()) && !slices.Contains(guard.Listed(), fingerprint) {
		return nil
	}

	return api.Errorf(api.CodeEvidenceRefused,
		"this certificate is no longer valid, because it was not issued to the current member %s", a.Name).
		WithHint("if this machine is that node, join with the ticket from "+
			"`muster invite %s --grant GRANT --replace`, under a token grant", a.Name)
}

// checkNameFree makes sure that each name has one member, and that each subject has one member.
func (a *admission) checkNameFree(tx *ledger.Tx) error {
	subjectHolder := ""
	if holder := records.Subjects.Get(tx, a.SubjectKey()); holder != nil {
		subjectHolder = holder.Member
	}

	// A new key may replace the member that has its subject, or the member whose name its evidence proves.
	mayReplace := a.invited || subjectHolder == a.Name || (subjectHolder == "" && a.grant.AttestsName())
	switch {
	case a.named.State == api.StateInvited && !a.invited:
		return api.Errorf(api.CodeNameTaken, "the name %s is taken by an invitation for another machine", a.Name).
			WithHint("use that invitation's ticket, or withdraw the invitation with `muster deny %s`", a.Name)
	case a.named.Exists() && (a.named != a.place || !mayReplace):
		return nameTakenError(a.Candidate, "another member")
	case subjectHolder != "" && subjectHolder != a.place.Name:
		return api.Errorf(api.CodeSubjectTaken, "subject %q is already member %s", a.Subject, subjectHolder).
			WithHint("a machine can be only one member: to give it the name %s, run `muster forget %s`",
				a.Name, subjectHolder)
	}
	return nil
}

// checkReplace refuses a replacement if the member's grant or the new key's grant has `replace: never`.
func (a *admission) checkReplace(tx *ledger.Tx, grants *catalog.Catalog) error {
	m := a.place
	if a.invited || !m.HasKey() || m.Key == a.Key {
		return nil
	}
	membersGrant, err := grants.Load(tx, m.Grant)
	if err != nil {
		return err
	}
	if membersGrant.Spec.Replace != api.ReplaceNever && a.grant.Spec.Replace != api.ReplaceNever {
		return nil
	}

	code := api.CodeNameTaken
	if m.SubjectKey() == a.SubjectKey() {
		code = api.CodeSubjectTaken
	}
	return api.Errorf(code,
		"this machine's name or subject is taken by member %s, which has another key, "+
			"and the grant's replace is never", m.Name).
		WithHint("if this is the same machine, reinstalled, run `%s`", inviteCommand(m.Name, a.Candidate, "--replace"))
}

// checkRoom refuses a new member while its grant has more members than maxMembers allows, which happens when the limit
// is lowered. [registry.save] refuses a key that would take the grant over the limit.
func (a *admission) checkRoom(tx *ledger.Tx) error {
	limit := a.grant.Spec.MaxMembers
	if limit == nil {
		return nil
	}

	members := memberCount(tx, a.Grant)
	if members > *limit {
		return grantFullError(a.grant, members)
	}
	records.Counts.Put(tx, a.Grant, &records.Count{Members: members}) // The next caller then needs no scan.
	return nil
}

// checkNamespace refuses the join of a cluster whose namespace belongs to someone else. A key that has waited needs no
// such check, because the hub repeats it before the member gets its first certificate.
func (a *admission) checkNamespace() error {
	if !a.justVerified || a.invited || a.cluster.namespace.IsAvailableTo(a.claim()) {
		return nil
	}
	return api.Errorf(api.CodeNameTaken,
		"the name %s is taken by a namespace on the hub that was not made for this cluster", a.Name).
		WithHint("give the cluster another name; or, to give it that namespace and all that is in it, "+
			"join with the ticket from `%s`", inviteCommand(a.Name, a.Candidate))
}

// claim returns which namespace a member of role cluster may have. A namespace that an earlier member left behind goes
// only to the same cluster, to its replacement, or to an invited cluster.
func (a *admission) claim() records.Claim {
	named := a.named
	claim := records.Claim{Owner: string(a.Key[:32])}
	switch {
	case named.Admitted && named.Role == api.RoleCluster:
		claim = named.Claim
	case named.Past.IsMachine(a.Candidate) && named.Past.Claim != records.Claim{}:
		claim = named.Past.Claim
	}

	if a.invited && a.cluster.namespace.UID != "" {
		claim.Given = a.cluster.namespace.UID
	}
	return claim
}

// checkNode refuses the name of a Node that does not belong to this machine.
func (a *admission) checkNode() error {
	switch {
	case a.cluster.nodeUID == "" || a.mayHaveNode():
		return nil
	case a.reactivates():
		return api.Errorf(api.CodeNameTaken,
			"Node %s was registered after the last sync of member %[1]s, so it may belong to another machine", a.Name).
			WithHint("if the member's own kubelet registered it, run `muster approve %s --accept-node`; "+
				"otherwise delete the Node, or revoke the member", a.Name)
	}
	return nameTakenError(a.Candidate, "a Node that is already in the cluster (Node "+a.Name+")")
}

func (a *admission) mayHaveNode() bool {
	named, uid := a.named, a.cluster.nodeUID
	switch {
	case a.reactivates():
		return a.acceptNode || named.OwnsNode(uid)
	case a.invited && named.Invitation.Replace:
		return true
	case a.Adopted != nil:
		return a.NodeUID == "" || a.NodeUID == uid
	case !named.OwnsNode(uid):
		return false
	case named.Admitted:
		return true // The replacement of a member gets the member's Node.
	}

	// The Node has outlived its member. It still belongs to that member's machine, unless the grant lets the next
	// machine that proves the name take its place.
	mayInherit := !a.invited && a.grant.AttestsName() && a.grant.Spec.Replace == api.ReplaceAuto
	return named.Past.IsMachine(a.Candidate) || (mayInherit && named.GuardsNode())
}

func nameTakenError(c records.Candidate, takenBy string) error {
	return api.Errorf(api.CodeNameTaken, "the name %s is taken by %s", c.Name, takenBy).
		WithHint("give this machine another name; or, if it is that machine reinstalled, "+
			"join with the ticket from `%s`", inviteCommand(c.Name, c, "--replace"))
}

// inviteCommand returns the command that invites the candidate's machine to take the name.
func inviteCommand(name string, c records.Candidate, flags ...string) string {
	words := append([]string{"muster", "invite", name, "--grant", c.Grant}, flags...)
	if c.Evidence != api.EvidenceToken {
		words = append(words, "--subject="+display.ShellQuote(c.Subject))
	}
	return strings.Join(words, " ")
}
