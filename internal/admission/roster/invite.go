package roster

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Invite reserves a name. Whoever takes up the invitation needs no approval.
func (r *Roster) Invite(ctx context.Context, actor string, req api.InviteRequest) (minted Minted, err error) {
	isNode, err := r.lookUpInvited(ctx, req.Name, r.roleOf(ctx, req.Grant))
	if err == nil {
		err = r.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
			minted, err = r.invite(tx, actor, req, isNode, false)
			return err
		})
	}
	return minted, err
}

// roleOf returns "" for a grant that cannot be read, which the transaction then reports.
func (r *Roster) roleOf(ctx context.Context, grant string) api.Role {
	if g, err := r.Grant(ctx, grant); err == nil {
		return g.Spec.Role
	}
	return ""
}

func (r *Roster) lookUpInvited(ctx context.Context, name string, role api.Role) (isNode bool, err error) {
	if err := names.CheckDNS(name); err != nil {
		return false, api.Errorf(api.CodeInvalid, "%v", err)
	}
	if role == api.RoleCluster {
		// An invitation gives away the namespace, so there is no need to look for one.
		reserved, err := r.reserved(ctx)
		return false, cmp.Or(checkClusterName(name), err, checkUnreserved(reserved, name))
	}
	facts := r.lookUpName(ctx, name, role)
	isNode = facts.nodeUID != ""
	return isNode, cmp.Or(facts.err, facts.checkUnreserved(name, isNode || role == api.RoleControlPlane))
}

func (r *Roster) invite(tx *ledger.Tx, actor string, req api.InviteRequest, isNode, declared bool) (Minted, error) {
	minted, err := mint(tx, actor, api.TicketRequest{Grant: req.Grant, TTL: req.TTL}, req.Name)
	if err != nil {
		return minted, err
	}
	invitation := api.Invitation{Grant: req.Grant, Subject: req.Subject, Replace: req.Replace, Declared: declared}
	if minted.Record != nil {
		invitation.Ticket = minted.Record.Name
	}
	m := recordOf(tx, req.Name)
	if err := checkInvitation(tx, m, invitation, isNode); err != nil {
		return minted, err
	}
	m.invite(invitation, tx.Now())
	return minted, r.change(tx, m, actor, audit.Invite, fmt.Sprintf("grant %s, ticket %q, subject %q, replace %t", req.Grant, invitation.Ticket, req.Subject, req.Replace))
}

func checkInvitation(tx *ledger.Tx, m *member, i api.Invitation, isNode bool) error {
	switch {
	case i.Ticket != "" && i.Subject != "":
		return api.Errorf(api.CodeInvalid, "grant %s takes a token, so the invitation is for its ticket, and has no subject", i.Grant).WithHint("leave out --subject")
	case i.Ticket == "" && (i.Subject == "" || len(i.Subject) > evidence.MaxSubject):
		return api.Errorf(api.CodeInvalid, "the ticket of grant %s is public, so the invitation needs the subject of the one machine that it is for", i.Grant).
			WithHint("add --subject, of up to %s", display.Size(evidence.MaxSubject))
	case m.State == api.StateRevoked:
		return revokedError(m.Name)
	}
	if h := invitees.Get(tx, inviteeKey(i.Grant, i.Subject)); h != nil && h.Member != m.Name {
		return api.Errorf(api.CodeSubjectTaken, "subject %q is already invited, as %s", i.Subject, h.Member).WithHint("withdraw that with `muster deny %s`", h.Member)
	}
	const replace = "add --replace to give it to the invited machine"
	// Inviting the same again only makes a new ticket, and a document may change its own.
	again := m.State == api.StateInvited && (m.Grant == i.Grant && m.Subject == i.Subject || i.Declared && m.Invitation.Declared)
	if m.exists() && !again && !i.Replace {
		return api.Errorf(api.CodeNameTaken, "the name %s is taken by a member, which is %s", m.Name, m.State).WithHint(replace)
	}
	if isNode && !i.Replace {
		return api.Errorf(api.CodeNameTaken, "the name %s is taken by a Node that is already in the cluster", m.Name).WithHint(replace)
	}
	return nil
}

// invite puts an invitation on the name. A member that holds it works on.
func (m *member) invite(i api.Invitation, now time.Time) {
	if !m.hasKey() {
		if m.ID == "" || m.Grant != i.Grant || m.Subject != i.Subject {
			m.ID = newID() // so that what waited for another machine does not go to this one
		}
		m.Member = api.Member{Name: m.Name, ID: m.ID, Grant: i.Grant, State: api.StateInvited, Subject: i.Subject, JoinedAt: now}
	}
	m.Invitation = &i
}

// invites reports whether the record has an invitation for this very machine.
func (m *member) invites(c api.Candidate) bool {
	switch i := m.Invitation; {
	case i == nil || i.Grant != c.Grant:
		return false
	case i.Ticket != "":
		// A token's subject is TICKET/KEY.
		return c.Evidence == api.EvidenceToken && strings.HasPrefix(c.Subject, i.Ticket+"/")
	default:
		return i.Subject == c.Subject
	}
}

func (r *Roster) withdraw(tx *ledger.Tx, m *member, actor string, action audit.Action) error {
	if m.Invitation = nil; !m.hasKey() {
		m = m.vacated(tx.Now())
	}
	return r.change(tx, m, actor, action, "invitation")
}

// vacatedForInvitee is [member.vacated], but keeps an invitation.
func (m *member) vacatedForInvitee(now time.Time) *member {
	left := m.vacated(now)
	if m.Invitation != nil {
		left.invite(*m.Invitation, now)
	}
	return left
}

// invitedName returns the name to which a machine is invited, or "".
func invitedName(tx *ledger.Tx, grant string, machine *evidence.Machine) string {
	if machine.Ticket != "" {
		if t := tickets.Get(tx, machine.Ticket); t != nil {
			return t.Member
		}
	} else if h := invitees.Get(tx, inviteeKey(grant, machine.Subject)); h != nil {
		return h.Member
	}
	return ""
}
