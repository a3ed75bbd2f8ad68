package roster

import (
	"context"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/text"
)

// Invite reserves a name. Whoever takes up the invitation needs no approval.
func (r *Roster) Invite(ctx context.Context, actor string, req api.InviteRequest) (minted Minted, err error) {
	if err := names.CheckDNS(req.Name); err != nil {
		return minted, api.Errorf(api.CodeInvalid, "%v", err)
	}
	isNode, err := r.lookUpInCluster(ctx, req.Name)
	if err != nil {
		return minted, err
	}
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		if minted, err = mint(tx, actor, api.TicketRequest{Grant: req.Grant, TTL: req.TTL}, req.Name); err != nil {
			return err
		}
		invitation := api.Invitation{Grant: req.Grant, Subject: req.Subject, Replace: req.Replace}
		if minted.Record != nil {
			invitation.Ticket = minted.Record.Name
		}
		m := recordOf(tx, req.Name)
		if err := checkInvitation(tx, m, invitation, isNode); err != nil {
			return err
		}
		m.invite(invitation, tx.Now())
		return r.change(tx, m, actor, audit.Invite, fmt.Sprintf("grant %s, ticket %q, subject %q, replace %t", req.Grant, invitation.Ticket, req.Subject, req.Replace))
	})
	return minted, err
}

func checkInvitation(tx *ledger.Tx, m *member, i api.Invitation, isNode bool) error {
	switch {
	case i.Ticket != "" && i.Subject != "":
		return api.Errorf(api.CodeInvalid, "grant %s takes a token, so the invitation is for its ticket, and has no subject", i.Grant).WithHint("leave out --subject")
	case i.Ticket == "" && (i.Subject == "" || len(i.Subject) > evidence.MaxSubject):
		return api.Errorf(api.CodeInvalid, "the ticket of grant %s is public, so the invitation needs the subject of the one machine that it is for", i.Grant).
			WithHint("add --subject, of up to %s", text.Size(evidence.MaxSubject))
	case m.State == api.StateRevoked:
		return revokedError(m)
	}
	if h := invitees.Get(tx, inviteeKey(i.Grant, i.Subject)); h != nil && h.Member != m.Name {
		return api.Errorf(api.CodeSubjectTaken, "subject %q is already invited, as %s", i.Subject, h.Member).WithHint("withdraw that with `muster deny %s`", h.Member)
	}
	const replace = "add --replace to give it to the invited machine"
	// Inviting the same again only makes a new ticket.
	if again := m.State == api.StateInvited && m.Grant == i.Grant && m.Subject == i.Subject; m.exists() && !again && !i.Replace {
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
		m.Member = api.Member{Name: m.Name, ID: newID(), Grant: i.Grant, State: api.StateInvited, Subject: i.Subject, JoinedAt: now}
	}
	m.Invitation = &i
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
