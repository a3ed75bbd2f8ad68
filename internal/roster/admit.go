package roster

import (
	"context"
	"errors"
	"net/netip"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/pki"
	"github.com/muster-k8s/muster/internal/text"
)

// nameSource is on whose word a newcomer has its name.
type nameSource int

const (
	chosen nameSource = iota
	attested
	invited
)

func (r *Roster) admit(ctx context.Context, n *newcomer) (resp *api.JoinResponse, err error) {
	// This asks the cluster, so it comes before the turn. Its error waits
	// until the evidence has been found unspent.
	n.nameErr = r.lookUpName(ctx, n)

	defer r.turns.take(ctx, n.counter())()
	err = r.Ledger.HopeNew(ctx, func(tx *ledger.Tx) error {
		m, err := whoIs(tx, n.key) // a second copy of this request may have won
		if m == nil && err == nil {
			m, err = r.enrol(tx, n)
		}
		if err == nil {
			resp, err = r.welcome(tx, m, n)
		}
		return err
	})
	// Where members go with their Nodes, a name or a place that is taken may soon be free.
	if refusal, ok := errors.AsType[*api.Error](err); ok && (refusal.Code == api.CodeNameTaken || refusal.Code == api.CodeGrantFull) {
		if spec := n.grant.Spec; spec.ForgetWithNode || spec.Replace == api.ReplaceAuto && n.source == attested && n.isNode {
			refusal.Code = api.CodeBusy
		}
	}
	return resp, err
}

// counter names the record that this join shares with others, if any.
func (n *newcomer) counter() string {
	if n.grant.Spec.MaxMembers != nil || n.grant.Spec.Approval == api.ApprovalManual {
		return n.grant.Name
	}
	return n.machine.Ticket
}

func (r *Roster) lookUpName(ctx context.Context, n *newcomer) error {
	err := r.Ledger.HopeNew(ctx, func(tx *ledger.Tx) error {
		n.name = invitedName(tx, n.grant.Name, n.machine)
		return nil
	})
	if err != nil {
		return err
	}
	if n.name != "" {
		n.source = invited
		if asked := names.Normalize(n.request.Name); n.machine.Ticket != "" && asked != n.name {
			return api.Errorf(api.CodeNameInvalid, "this ticket is an invitation for the name %s alone, not %.70q", n.name, asked).WithHint("leave out --name")
		}
	} else {
		var fromEvidence bool
		if n.name, fromEvidence, err = n.grant.NameFor(n.machine, n.request.Name); err != nil {
			return err
		} else if fromEvidence {
			n.source = attested
		}
	}
	if n.grant.Spec.Role == api.RoleCluster {
		if n.namespace, err = r.lookUpNamespace(ctx, n.name); err != nil {
			return err
		}
	}
	if n.isNode, n.controlPlane, err = r.lookUpInCluster(ctx, n.name, n.grant.Spec.Role, n.source == invited || n.machine.Node != nil); err == nil && n.source == chosen {
		err = n.grant.CheckChosen(n.name)
	}
	return err
}

// lookUpInCluster refuses a reserved name, and reports whether a Node has it.
// An API server's certificate names its machine, so for a machine that is known
// to be that Node, or is to become an API server, this one reason gives way.
func (r *Roster) lookUpInCluster(ctx context.Context, name string, role api.Role, isThatNode bool) (isNode, controlPlane bool, err error) {
	reserved, err := r.reserved(ctx)
	if err == nil && r.Cluster != nil {
		isNode, err = r.Cluster.HasNode(ctx, name)
	}
	if err != nil {
		return false, false, err
	}
	if _, controlPlane = reserved.Name(name); controlPlane && (isNode && isThatNode || role == api.RoleControlPlane) {
		reserved = reserved.Except(name, func(netip.Addr) bool { return false })
	}
	return isNode, controlPlane, checkUnreserved(reserved, name)
}

func checkUnreserved(reserved names.Reserved, name string) error {
	if why, is := reserved.Name(name); is {
		return api.Errorf(api.CodeNameReserved, "the name %s is reserved: it is %s", name, why).
			WithHint("no member's certificate may carry it: give the machine another name")
	}
	return nil
}

// enrol finds the newcomer its place, and returns the member that it now is or waits on.
func (r *Roster) enrol(tx *ledger.Tx, n *newcomer) (*member, error) {
	if err := r.spendEvidence(tx, n); err != nil {
		return nil, err
	}
	if n.nameErr != nil {
		return nil, n.nameErr
	}
	if name := invitedName(tx, n.grant.Name, n.machine); (name != "") != (n.source == invited) || name != "" && name != n.name {
		return nil, errRestart
	}
	c := api.Candidate{
		Key: n.key, Fingerprint: n.key.Short(), Name: n.name, Grant: n.grant.Name, Since: tx.Now(),
		Evidence: n.grant.Spec.Evidence.Kind(), Issuer: n.machine.Issuer, Subject: n.machine.Subject, Attested: n.machine.Addresses,
		Claims: n.machine.Claims.JSON(), ControlPlane: n.controlPlane, Agent: n.request.Agent,
	}
	if n.source == invited {
		c.Namespace = n.namespace.UID
	}
	subject := subjectKey(c.Evidence, c.Issuer, c.Subject)

	// rival is the member that has the newcomer's subject, if any.
	named, rival := recordOf(tx, c.Name), (*member)(nil)
	if h := subjects.Get(tx, subject); h != nil {
		rival = recordOf(tx, h.Member)
		if rival.State == api.StateRevoked {
			return nil, revokedError(rival)
		}
		// A machine that is known keeps its name. A cluster's is not a host name, but meant.
		if n.source == chosen && n.grant.Spec.Role != api.RoleCluster {
			c.Name, named = rival.Name, rival
		}
	}
	if cert := n.machine.Node; cert != nil {
		c.Adopted = &api.Certificate{
			Profile: api.ProfileAdopted, Fingerprint: pki.Fingerprint(cert), Keyset: api.KeysetKubernetes, IssuedAt: cert.NotBefore, NotAfter: cert.NotAfter,
		}
	}
	// A Node that outlived its member is still that machine's, unless the grant
	// lets the next machine of that attested name take its place.
	outlived := named.Past.Key == c.Key || named.Past.Subject == subject ||
		named.Past.Guarded && n.source == attested && n.grant.Spec.Replace == api.ReplaceAuto
	foreignNode := n.isNode && c.Adopted == nil && !outlived

	switch {
	case named.State == api.StateRevoked:
		return nil, revokedError(named)
	case c.Adopted != nil && guardOf(named).refuses(c.Adopted.Fingerprint, tx.Now()):
		// What the API server is told to refuse proves nothing here either.
		return nil, api.Errorf(api.CodeEvidenceRefused, "this certificate of node %s is not its present member's, so it is no longer valid", c.Name).
			WithHint("if this machine is that node, join with the ticket from `muster invite %s --grant GRANT --replace`, under a token grant", c.Name)
	case n.source == invited:
		if foreignNode && (named.Invitation == nil || !named.Invitation.Replace) {
			return nil, nameTaken(c, "a Node that is already in the cluster")
		}
		return r.seat(tx, named, c, api.StateActive, n.actor(), audit.Admit)
	case named.State == api.StateInvited:
		return nil, api.Errorf(api.CodeNameTaken, "the name %s is taken by an invitation for another machine", c.Name).
			WithHint("use that invitation's ticket; or withdraw it with `muster deny %s`", c.Name)
	case !named.claimOf(c).Covers(n.namespace):
		return nil, namespaceTaken(c)
	case named.exists() && (rival == nil && n.source == attested || rival != nil && rival.Name == named.Name):
		return r.replace(tx, named, c, n)
	case named.exists():
		return nil, nameTaken(c, "another member")
	case foreignNode:
		return nil, nameTaken(c, "a Node that is already in the cluster")
	case rival != nil:
		return r.replace(tx, rival, c, n)
	case n.grant.Spec.Approval == api.ApprovalManual:
		return r.seat(tx, named, c, api.StatePending, n.actor(), audit.Admit)
	}
	return r.seat(tx, named, c, api.StateActive, n.actor(), audit.Admit)
}

// replace deals with a newcomer that has m's subject, or its name as attested.
func (r *Roster) replace(tx *ledger.Tx, m *member, c api.Candidate, n *newcomer) (*member, error) {
	held, err := r.grant(tx, m.Grant)
	if err != nil {
		return nil, err
	}
	if held.Spec.Replace == api.ReplaceNever || n.grant.Spec.Replace == api.ReplaceNever {
		code := api.CodeNameTaken
		if m.subjectKey() == subjectKey(c.Evidence, c.Issuer, c.Subject) {
			code = api.CodeSubjectTaken
		}
		return nil, api.Errorf(code, "this machine's place is taken by member %s, which has another key, and the grant's replace is never", m.Name).
			WithHint("if this is that machine, reinstalled, run `%s`", inviteCommand(m.Name, c))
	}
	if r.mayTakeOver(tx, m, c) {
		return r.seat(tx, m, c, api.StateActive, n.actor(), audit.Replace)
	}
	return m, r.addCandidate(tx, m, c, n.actor())
}

func nameTaken(c api.Candidate, by string) error {
	return api.Errorf(api.CodeNameTaken, "the name %s is taken by %s", c.Name, by).
		WithHint("give this machine another name; or, if it is that machine reinstalled, join with the ticket from `%s`", inviteCommand(c.Name, c))
}

func subjectTaken(c api.Candidate, by string) error {
	return api.Errorf(api.CodeSubjectTaken, "subject %q is already member %s", c.Subject, by).
		WithHint("a machine is one member: to give it the name %s, run `muster forget %s`", c.Name, by)
}

// inviteCommand is the one command that gives the name to this machine.
func inviteCommand(name string, c api.Candidate) string {
	command := "muster invite " + name + " --grant " + c.Grant + " --replace"
	if c.Evidence != api.EvidenceToken {
		command += " --subject=" + text.ShellQuote(c.Subject)
	}
	return command
}
