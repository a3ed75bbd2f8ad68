package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// adminRemoval is what `muster admin remove` reports for one name.
type adminRemoval struct {
	api.Change
	api.Offboarding
	Cascade bool `json:"cascade,omitempty"`
	DryRun  bool `json:"dryRun,omitempty"`
}

type adminRemoveFlags struct {
	cascade bool
	dryRun  bool
}

func newAdminRemove(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME...",
		Short: "Remove administrators, and list what they have left behind",
		Long: `A name stands for every key and login that has or had the name. To mean only one
key, give its fingerprint.

The command lists the administrators, open invitations, valid tickets and
webhook keys that the administrator has made, and those made by anyone whom the
administrator added. They keep working unless you add --cascade. You can run the
command again at any time, also after the administrator is gone.

Guide: docs/how-to/manage-administrators.md`,
		Example: `# Stop the credentials of the administrator on-call from working.
muster admin remove on-call

# See what a person has left behind, and then remove all of it.
muster admin remove alice@example.com --cascade --dry-run
muster admin remove alice@example.com --cascade`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}

	var f adminRemoveFlags
	cmd.Flags().BoolVar(&f.cascade, "cascade", false, "also remove what the administrators have left behind")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show what would be removed, and remove nothing")
	return a.command(cmd, f.run)
}

// run tries every name, because a typo in one must not delay the removal of the others.
func (f *adminRemoveFlags) run(in invocation) error {
	removals := []adminRemoval{}
	var errs []error
	for _, arg := range in.args {
		name := objectName(arg)
		removal, err := f.remove(in, name)
		switch {
		case len(removal.Keys)+len(removal.Leftovers) > 0 || removal.Action == api.ActionDeleted:
			removals = append(removals, removal)
		case err == nil && !wasRemovedEarlier(removals, name):
			err = api.Errorf(api.CodeNotFound, "there is no administrator %.70q, and nothing is left that such an "+
				"administrator has made", name).WithHint("list them with `muster admin list`")
		}
		errs = append(errs, err)
	}
	if len(removals) == 0 {
		return errors.Join(errs...)
	}

	errs = append(errs, showAdminRemovals(in, removals))
	for _, removal := range removals {
		removal.advise(in.printer)
		errs = append(errs, removal.checkComplete())
	}
	if n := removals[len(removals)-1].Unattributed; n > 0 {
		in.note("The list cannot include %s from an earlier release of muster, which did not record who made an "+
			"administrator, a ticket or an invitation.", display.Count(n, "object"))
	}
	return errors.Join(errs...)
}

// remove returns what is known to have been removed, even with an error.
func (f *adminRemoveFlags) remove(in invocation, name string) (adminRemoval, error) {
	removal := adminRemoval{Cascade: f.cascade, DryRun: f.dryRun}
	removal.Change = api.Change{Kind: "admin", Name: name, Action: api.ActionUnchanged}
	request := api.OffboardRequest{Name: name, Cascade: f.cascade, DryRun: f.dryRun}

	var err error
	removal.Offboarding, err = in.client.Offboarding.Remove(in.ctx, request)
	if len(removal.Keys) > 0 {
		removal.Action = api.ActionDeleted
	}

	switch {
	case api.CodeOf(err) == api.CodeNotFound:
		if err = f.removeOnOlderServer(in, name); err == nil {
			removal.Action = api.ActionDeleted
		}
	case err != nil && !isPermanent(err) && !f.dryRun:
		err = fmt.Errorf("the removal of %s may not be complete, so run the command again: %w", name, err)
	}
	return removal, err
}

func (f *adminRemoveFlags) removeOnOlderServer(in invocation, name string) error {
	if f.cascade || f.dryRun {
		return api.Errorf(api.CodeBlocked, "nothing was removed, because the server is too old for --cascade and "+
			"--dry-run").WithHint("upgrade the server, or leave out these flags")
	}
	if err := in.client.RemoveAdministrator(in.ctx, name); err != nil {
		return err
	}
	in.note("warning: the server is too old to list what %s has left behind", name)
	return nil
}

// wasRemovedEarlier reports whether the same command has already dealt with a name or a fingerprint.
func wasRemovedEarlier(removals []adminRemoval, name string) bool {
	matches := func(other string, key api.KeyID) bool {
		return names.SameAdministrator(other, name) || key.Short() == name
	}
	isKey := func(a api.Administrator) bool { return matches(a.Name, a.Key) }
	isLeftover := func(l api.Leftover) bool { return l.Kind == api.LeftoverAdministrator && matches(l.Name, l.Key) }
	return slices.ContainsFunc(removals, func(r adminRemoval) bool {
		return slices.ContainsFunc(r.Keys, isKey) || slices.ContainsFunc(r.Leftovers, isLeftover)
	})
}

// showAdminRemovals prints one object for one argument, as earlier releases do, and otherwise a list.
func showAdminRemovals(in invocation, removals []adminRemoval) error {
	asText := func(p *page) {
		for _, removal := range removals {
			describeAdminRemoval(p, removal)
		}
	}
	if len(in.args) == 1 {
		return show(in.printer, removals[0], asText)
	}
	return show(in.printer, api.List[adminRemoval]{Items: removals}, asText)
}

func describeAdminRemoval(p *page, r adminRemoval) {
	summary := "admin/" + r.Name + " deleted"
	if r.Action != api.ActionDeleted {
		summary = "admin/" + r.Name + " has no key"
	}
	if len(r.Keys) > 1 {
		summary += ", with " + display.Count(len(r.Keys), "key")
	}
	if r.DryRun {
		summary += " (dry run)"
	}
	p.line("%s", summary)
	if len(r.Leftovers) == 0 {
		return
	}

	p.row("LEFT BEHIND", "ROLE OR GRANT", "EXPIRES", "MADE BY", "WITH KEY", "STATE")
	for _, l := range r.Leftovers {
		p.row(string(l.Kind)+"/"+l.Name, cmp.Or(string(l.Role), l.Grant), display.RelativeTime(l.ExpiresAt),
			l.CreatedBy, l.CreatorKey.Short(), leftoverState(l, r))
	}
	if r.Omitted > 0 {
		p.line("and %d more", r.Omitted)
	}
}

func leftoverState(l api.Leftover, r adminRemoval) string {
	switch {
	case l.Removed:
		return "removed"
	case l.InUse:
		return "in use"
	case r.DryRun && r.Cascade:
		return "would be removed"
	}
	return "kept"
}

// advise names the access that the command has not ended.
func (r adminRemoval) advise(p *printer) {
	if !r.Cascade && len(r.Leftovers) > 0 {
		p.note("To remove what was left behind, run: muster admin remove %s --cascade", display.ShellQuote(r.Name))
	}

	var rules []string
	for _, key := range r.Keys {
		if key.Rule != "" && !slices.Contains(rules, key.Rule) {
			rules = append(rules, key.Rule)
			p.note("warning: %s can log in again for as long as the identity provider and rule %s allow it",
				key.Name, key.Rule)
		}
	}

	p.note("Members that have joined, and changes to grants, rules and secrets, are not undone. To review them, run:")
	for _, actor := range actorsOf(r) {
		p.note("  muster audit log --actor %s", display.ShellQuote(actor))
	}
}

// actorsOf returns the audit log's name for each administrator who appears in a removal.
func actorsOf(r adminRemoval) []string {
	var actors []string
	for _, key := range r.Keys {
		actors = append(actors, audit.AdminActor(key.Name))
	}
	for _, l := range r.Leftovers {
		actors = append(actors, audit.AdminActor(l.CreatedBy))
		if l.Kind == api.LeftoverAdministrator {
			actors = append(actors, audit.AdminActor(l.Name))
		}
	}
	if len(actors) == 0 {
		return []string{audit.AdminActor(r.Name)}
	}
	slices.Sort(actors)
	return slices.Compact(actors)
}

// checkComplete returns an error if a cascade has had to keep a webhook key.
func (r adminRemoval) checkComplete() error {
	var kept []string
	for _, l := range r.Leftovers {
		if l.InUse {
			kept = append(kept, l.Name)
		}
	}
	if !r.Cascade || r.DryRun || len(kept) == 0 {
		return nil
	}
	return api.Errorf(api.CodeInUse, "the cascade has kept these webhook keys, because an API server that loses its "+
		"key stops enforcing revocation: %s", display.ShortList(kept)).
		WithHint("replace each key with `muster kube setup --apply --new-key`; " +
			"see docs/how-to/replace-a-webhook-key.md")
}
