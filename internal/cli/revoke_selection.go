package cli

import (
	"cmp"
	"errors"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/bulk"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// revokeSelection revokes the members that --grant and -l select.
//
// It makes two requests for each member, both with the ID that it has listed. The first only stores the revocation. The
// second waits for the cluster, to report what the node could read and to delete the Node. All first requests are sent
// before any second one, so that a slow cluster delays no revocation.
func (f *revokeFlags) revokeSelection(in invocation) error {
	selected, err := f.selection.requireMembers(in)
	if err != nil {
		return err
	}
	columns := []string{"NAME", "STATE", "GRANT", "ROLE", "ID"}
	if err := in.presentSelection(selected, columns, revocationRow); err != nil {
		return err
	}

	if f.dryRun {
		var outcomes []api.Outcome
		for _, member := range selected {
			outcomes = append(outcomes, expectedRevocation(member))
		}
		return in.reportOutcomes(outcomes, "revoked"+dryRunSuffix(true))
	}
	if err := f.confirm(in, selected); err != nil {
		return err
	}

	results := bulk.Run(selected, func(member api.Member) (*api.Outcome, error) {
		return f.send(in, api.RemovalRequest{Name: member.Name, ID: member.ID, CommitOnly: true})
	})
	in.summarize(results, "revoked")
	f.warnOfNewMembers(in, selected)

	outcomes, followUpErr := f.followUp(in, results)
	return errors.Join(failuresOf(results, "revoke"), followUpErr, in.reportOutcomes(outcomes, "revoked"))
}

func revocationRow(m api.Member) []string {
	return []string{m.Name, string(m.State), m.Grant, string(cmp.Or(m.Role, api.RoleNode)), m.ID}
}

// confirm asks for a confirmation if the command would change more than one member or Node.
func (f *revokeFlags) confirm(in invocation, selected []api.Member) error {
	affected := 0
	for _, member := range selected {
		if member.State != api.StateRevoked || f.deleteNode {
			affected++
		}
	}
	if affected <= 1 || f.yes {
		return nil
	}

	action := "revoke " + display.Count(affected, "member")
	if f.deleteNode {
		action += " and delete their Nodes"
	}
	return in.confirm(action)
}

// warnOfNewMembers names the members that the selection has gained since it was listed.
func (f *revokeFlags) warnOfNewMembers(in invocation, listed []api.Member) {
	current, err := in.client.MembersWhere(in.ctx, f.selection.filter())
	if err != nil {
		in.note("warning: cannot check whether more members have joined in the meantime: %v", err)
		return
	}

	wasListed := map[string]bool{}
	for _, member := range listed {
		wasListed[member.ID] = true
	}
	var added []string
	for _, member := range current {
		if !wasListed[member.ID] && member.State != api.StateRevoked {
			added = append(added, member.Name)
		}
	}
	if len(added) > 0 {
		in.note("warning: these members match too, but are newer than the list, and are not revoked: %s. "+
			"Stop new joins, and run the command again", display.ShortList(added))
	}
}

// followUp repeats each successful revocation, and this time lets the server wait for the cluster. It returns an
// outcome for every member that is revoked, even if the second request has failed.
func (f *revokeFlags) followUp(in invocation, committed []memberResult) ([]api.Outcome, error) {
	hasFailed := func(result memberResult) bool { return result.Err != nil }
	committed = slices.DeleteFunc(slices.Clone(committed), hasFailed)
	outcomes := outcomesOf(committed)

	var revoked []api.Member
	for _, result := range committed {
		revoked = append(revoked, result.Item)
	}
	reports := bulk.Run(revoked, func(member api.Member) (*api.Outcome, error) {
		return f.send(in, api.RemovalRequest{Name: member.Name, ID: member.ID, DeleteNode: f.deleteNode})
	})

	for i, report := range reports {
		if report.Err == nil {
			report.Outcome.Changed = report.Outcome.Changed || outcomes[i].Changed
			outcomes[i] = *report.Outcome
		}
	}
	if f.deleteNode {
		return outcomes, failuresOf(reports, "delete the Nodes of the revoked members")
	}
	return outcomes, failuresOf(reports, "get the cluster's report on the revoked members")
}
