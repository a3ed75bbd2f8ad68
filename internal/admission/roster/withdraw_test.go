package roster_test

import (
	"context"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/must"
)

func (f fleet) withdraw(ctx context.Context, name string, invitee api.Invitee) error {
	return errOf(f.Deny(ctx, rostertest.Admin, api.DecisionRequest{Name: name, Invitee: invitee}))
}

func TestDenialWithAnInviteeWithdrawsOnlyThatInvitation(t *testing.T) {
	f, ctx := newFleet(t), t.Context()
	f.join("m", "a")
	rival := f.join("rival", "a")
	must.Get(f.invite(api.InviteRequest{Name: "a", Subject: "invited", Replace: true}))
	invitee := f.Get("a").Invitation.Invitee()

	must.Fail(t, f.withdraw(ctx, "a", api.Invitee{Grant: "g", Subject: "earlier"}), api.CodeBlocked, "another machine")
	both := api.DecisionRequest{Name: "a", Invitee: invitee, Fingerprint: rival.Key.Short()}
	must.Fail(t, errOf(f.Deny(ctx, rostertest.Admin, both)), api.CodeInvalid, "not both")
	must.Fail(t, errOf(f.Approve(ctx, rostertest.Admin, both)), api.CodeInvalid, "no invitee")

	must.Do(f.withdraw(ctx, "a", invitee))
	must.Fail(t, f.withdraw(ctx, "a", invitee), api.CodeBlocked, "no open invitation")
	after := f.Get("a")
	must.Equal(t, "the invitation is gone", after.Invitation == nil, true)
	must.Equal(t, "waiting keys", len(after.Candidates), 1)
	must.Equal(t, "state", after.State, api.StateActive)
}

func TestWithdrawnInvitationFreesItsNameAndEndsItsTicket(t *testing.T) {
	f := fleet{withTokenGrant(t), t, nil}
	token := must.Get(f.invite(api.InviteRequest{Name: "a"}))
	must.Do(f.withdraw(t.Context(), "a", f.Get("a").Invitation.Invitee()))

	must.Equal(t, "members", len(f.AllMembers()), 0)
	must.Equal(t, "the ticket is refused", errOf(f.Machine("a").Join("g", rostertest.Token(token))) != nil, true)
}

func TestInvitationOutsideTheScopeCannotBeWithdrawn(t *testing.T) {
	f := newFleet(t)
	f.addGrant("other")
	f.join("m", "a")
	request := api.InviteRequest{Name: "a", Grant: "other", Subject: "invited", Replace: true}
	must.Get(f.Invite(t.Context(), rostertest.Admin, request))
	invitee := f.Get("a").Invitation.Invitee()

	must.Fail(t, f.withdraw(f.limitedTo("g"), "a", invitee), api.CodeBlocked, "no open invitation")
	must.Fail(t, f.withdraw(f.limitedTo("other"), "a", invitee), api.CodeNotFound)
	must.Equal(t, "the invitation stands", f.Get("a").Invitation != nil, true)
}
