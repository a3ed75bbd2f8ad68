package roster

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// parallelLookups is how many names are looked up in the cluster at once.
const parallelLookups = 16

// declaration is an invitation of an apply.
type declaration struct {
	api.InvitationDocument
	isNode bool
	// nameErr counts only if an invitation has to be made.
	nameErr error
}

func (r *Roster) lookUpDeclarations(ctx context.Context, req api.ApplyRequest) []*declaration {
	roles := map[string]api.Role{}
	for _, g := range req.Grants {
		roles[g.Metadata.Name] = g.Spec.Role
	}
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	all := make([]*declaration, len(req.Invitations))
	for i, doc := range req.Invitations {
		role, known := roles[doc.Spec.Grant]
		if !known {
			role = r.roleOf(ctx, doc.Spec.Grant)
			roles[doc.Spec.Grant] = role
		}
		all[i] = &declaration{InvitationDocument: doc}
		lookups.Go(func() error {
			all[i].isNode, all[i].nameErr = r.lookUpInvited(ctx, doc.Metadata.Name, role)
			return nil
		})
	}
	_ = lookups.Wait() // each keeps its own error
	return all
}

// declare makes the invitation, unless it stands or was taken up.
func (r *Roster) declare(tx *ledger.Tx, actor string, d *declaration) (api.Change, error) {
	name, spec := d.Metadata.Name, d.Spec
	change := api.Change{Kind: api.KindInvitation, Name: name, Action: api.ActionUnchanged}
	if d.APIVersion != api.Version || d.Kind != api.KindInvitation {
		return change, api.Errorf(api.CodeInvalid, "its apiVersion must be %s, and its kind %s", api.Version, api.KindInvitation)
	}
	m := recordOf(tx, name)
	if m.fulfils(spec) || m.Invitation != nil && stands(tx, *m.Invitation, spec) {
		return change, nil
	}
	if d.nameErr != nil {
		return change, d.nameErr
	}
	change.Action = api.ActionCreated
	if old := m.Invitation; old != nil {
		change.Action = api.ActionChanged
		change.Fields, change.Diff = diff(api.InvitationSpec{Grant: old.Grant, Subject: old.Subject, Replace: old.Replace, TTL: spec.TTL}, spec)
	} else {
		_, change.Diff = diff(api.InvitationSpec{}, spec)
	}
	minted, err := r.invite(tx, actor, api.InviteRequest{Name: name, Grant: spec.Grant, Subject: spec.Subject, Replace: spec.Replace, TTL: spec.TTL}, d.isNode, true)
	if minted.Token != "" {
		change.Ticket = r.TicketFor(api.Ticket{Grant: spec.Grant, Name: name, Token: minted.Token, Output: minted.Output})
	}
	return change, err
}

// fulfils reports whether the member is the machine that the invitation is
// for. A revoked one counts, so that no apply undoes a revocation, or trips on it.
func (m *member) fulfils(spec api.InvitationSpec) bool {
	if !m.hasKey() || m.Grant != spec.Grant || m.State == api.StatePending && !m.Admitted {
		return m.State == api.StateRevoked
	}
	if spec.Subject != "" {
		return m.Subject == spec.Subject || m.State == api.StateRevoked
	}
	return m.Invited || !spec.Replace || m.State == api.StateRevoked
}

func stands(tx *ledger.Tx, i api.Invitation, spec api.InvitationSpec) bool {
	if i.Grant != spec.Grant || i.Subject != spec.Subject || i.Replace != spec.Replace {
		return false
	}
	t := tickets.Get(tx, i.Ticket)
	return i.Ticket == "" || t != nil && !t.cancelled(tx) && t.state(tx.Now()) == api.TicketValid
}

// problemWith turns the refusal of an invitation into a problem, and passes on any other error.
func problemWith(d *declaration, err error) ([]api.Problem, error) {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Code.Temporary() {
		return nil, err
	}
	message := refusal.Message
	if refusal.Hint != "" {
		message += ": " + refusal.Hint
	}
	return []api.Problem{{Document: "invitation/" + d.Metadata.Name, Field: "spec", Message: message}}, nil
}

// undeclared names the open invitations that an earlier apply made, and this one lacks.
func undeclared(tx *ledger.Tx, keep []*declaration) (names []string) {
	for name, m := range members.Scan(tx, "") {
		if m.Invitation != nil && m.Invitation.Declared && !slices.ContainsFunc(keep, func(d *declaration) bool { return d.Metadata.Name == name }) {
			names = append(names, name)
		}
	}
	return names
}
