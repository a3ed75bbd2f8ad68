package apply

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/scope"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// putGrant stores a grant, unless it is unchanged.
func putGrant(tx *ledger.Tx, actor string, g *grant.Grant) api.Change {
	item := api.Change{Kind: api.KindGrant, Name: g.Name}
	var old api.AuditDocument
	specChanged := true
	record := records.Grants.Get(tx, g.Name)
	if record == nil {
		// A new grant has no members that its patch could break, so the patch needs no rollout.
		record = &records.Grant{ID: records.NewID(), ReleasedKubelet: g.Spec.Kubelet}
		item.Action = api.ActionCreated
		addMetadataDiff(&item, api.Metadata{}, g.Metadata)
		addDiff(&item, api.GrantSpec{}, withShortCRLs(g.Spec))
	} else {
		addMetadataDiff(&item, record.Document.Metadata, g.Metadata)
		specChanged = addDiff(&item, withShortCRLs(record.Document.Spec), withShortCRLs(g.Spec))
		if len(item.Fields) == 0 {
			item.Action = api.ActionUnchanged
			return item
		}
		item.Action = api.ActionChanged
		old = audit.DocumentOf(record.Document)
		if !sameEvidence(record.Document.Spec, g.Spec) {
			record.EvidenceChanged = tx.Now()
		}
	}

	document := api.Grant{APIVersion: api.Version, Kind: api.KindGrant, Metadata: g.Metadata, Spec: g.Spec}
	if specChanged {
		record.SetDocument(document, tx.Now())
	} else {
		record.Document.Metadata = g.Metadata // The rest must stay as it is: see [records.Grant.DiffersOnlyInMetadata].
	}
	records.Grants.Put(tx, g.Name, record)
	records.Counts.Delete(tx, g.Name) // The count is out of date if the grant has been without maxMembers.

	detail := strings.TrimSpace(string(item.Action) + " " + strings.Join(item.Fields, ","))
	tx.AuditEntry(audit.Entry{
		Actor: actor, Action: audit.ApplyGrant, Object: "grant/" + g.Name, Detail: detail,
		Grants: api.NewGrantSet(g.Name), Old: old, New: audit.DocumentOf(record.Document),
	})
	return item
}

// sameEvidence reports whether two grants verify a machine in the same way. The CRLs are left out, because a key that
// has waited is checked against the current lists anyway.
func sameEvidence(a, b api.GrantSpec) bool {
	changed, _ := diff(
		api.GrantSpec{Evidence: withoutCRLs(a.Evidence), Callback: a.Callback},
		api.GrantSpec{Evidence: withoutCRLs(b.Evidence), Callback: b.Callback},
	)
	return len(changed) == 0
}

// pruneGrants deletes the selected grants that the apply does not have.
func (r *run) pruneGrants(tx *ledger.Tx) error {
	for name, record := range records.Grants.Scan(tx, "") {
		if r.hasGrant(name) || !r.prunesGrant(tx, record) {
			continue
		}
		if slices.ContainsFunc(r.invitations, func(i *invitationDocument) bool { return i.Spec.Grant == name }) {
			return api.Errorf(api.CodeInvalid, "--prune would delete grant %s, which an invitation here needs", name).
				WithHint("apply that grant too")
		}

		remove := func(tx *ledger.Tx) (api.Change, error) {
			item := api.Change{Kind: api.KindGrant, Name: name, Action: api.ActionDeleted}
			if current := records.Grants.Get(tx, name); current != nil && !r.prunesGrant(tx, current) {
				return item, changedMeanwhileError("grant/" + name)
			}
			return item, r.applier.deleteGrant(tx, r.actor, name)
		}
		if err := r.try(tx, remove); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) hasGrant(name string) bool {
	return slices.ContainsFunc(r.grants, func(g *grantDocument) bool { return g.name == name })
}

// DeleteGrant deletes a grant that has no members. Its tickets stop working.
func (a *Applier) DeleteGrant(ctx context.Context, actor, name string) error {
	return a.config.Ledger.Update(ctx, func(tx *ledger.Tx) error { return a.deleteGrant(tx, actor, name) })
}

func (a *Applier) deleteGrant(tx *ledger.Tx, actor, name string) error {
	record := records.Grants.Get(tx, name)
	if record == nil {
		return records.NotFound("grant", name)
	}
	if members := membersThatNeed(tx, name); len(members) > 0 {
		visible := scope.Of(tx.Context())
		isHidden := func(member string) bool { return !visible.Covers(records.MemberNamed(tx, member).Grant) }
		if visible.IsLimited() && slices.ContainsFunc(members, isHidden) {
			return visible.Refuse("grant " + name + " cannot be deleted while a member of another grant refers to it")
		}
		return api.Errorf(api.CodeInUse, "grant %s has %s, whose renewals need it: %s",
			name, display.Count(len(members), "member"), display.ShortList(members)).
			WithHint("to stop new joins, set its maxMembers to 0; to shut its members out, "+
				"run `muster prune --grant %s --keep /dev/null --allow-empty`, "+
				"and `muster deny` any that are invited or wait to replace another", name)
	}

	records.Grants.Delete(tx, name)
	records.Counts.Delete(tx, name)
	records.LastJoins.Delete(tx, name)
	a.config.Secrets.Drop(tx, record.SecretOwner())
	tx.AuditEntry(audit.Entry{
		Actor: actor, Action: audit.DeleteGrant, Object: "grant/" + name,
		Grants: api.NewGrantSet(name), Old: audit.DocumentOf(record.Document),
	})
	return nil
}

// membersThatNeed returns the names that need the grant for a member, a candidate or an invitation.
func membersThatNeed(tx *ledger.Tx, grant string) []string {
	// A scan does not guard the transaction. This read makes the transaction conflict with a join under the grant.
	records.LastJoins.Revision(tx, grant)

	var members []string
	for name, m := range records.Members.ScanAll(tx) {
		// A scan does not see this transaction's own writes, such as an invitation that it has withdrawn.
		if records.Members.Written(tx, name) {
			m = records.MemberNamed(tx, name)
		}
		if slices.Contains(m.NeededGrants(), grant) {
			members = append(members, name)
		}
	}
	return members
}
