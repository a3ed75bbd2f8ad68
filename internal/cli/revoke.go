package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/skew"
)

// removalFlags are the flags that revoke and forget share.
type removalFlags struct {
	id         restriction
	deleteNode bool
}

func (f *removalFlags) register(cmd *cobra.Command) {
	cmd.Flags().Var(&f.id, "id",
		"act only if the member has this `ID`, and so never on its replacement; 'muster get members -o wide' shows IDs")
	cmd.Flags().BoolVar(&f.deleteNode, "delete-node", false, "also delete the member's Node object from the cluster")
}

func (f *removalFlags) check(in invocation) error {
	if f.id != "" && len(in.args) != 1 {
		return usageError("--id works only with the name of one member")
	}
	return nil
}

func (f *removalFlags) request(name string) api.RemovalRequest {
	return api.RemovalRequest{Name: name, ID: f.id.name(), DeleteNode: f.deleteNode}
}

type revokeFlags struct {
	removalFlags
	selection memberSelection
	reason    string
	dryRun    bool
	yes       bool
}

func newRevoke(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME... | --grant GRANT | -l SELECTOR",
		Short: "End a member's access, and block it from joining again",
		Long: `The server closes the member's link, stops its renewals, and removes its
secrets. Its name, key and subject stay blocked until you run "muster forget".
You cannot undo a revocation: the machine must join again.

The API server refuses the member's certificates only if it was set up with
"muster kube setup". Otherwise the certificates work until they expire.

With --grant or -l, the command lists the selected members, and then revokes
exactly those. More than one member needs a confirmation, or --yes.

Guide: docs/how-to/respond-to-a-compromised-node.md
Guide: docs/how-to/act-on-a-site.md
Guide: docs/how-to/enforce-revocation.md`,
		Example: `# Revoke a node, and delete its Node object.
muster revoke worker-1 --delete-node

# List the members of a site that would be revoked.
muster revoke -l site=paris --dry-run

# Revoke every member of a grant, and record why.
muster revoke --grant paris --reason "break-in, INC-4711" --yes`,
	}

	var f revokeFlags
	f.register(cmd)
	f.selection.register(cmd, "revoke")
	flags := cmd.Flags()
	flags.StringVar(&f.reason, "reason", "",
		"record this `text` with the member and in the audit log; the machine does not see it")
	flags.BoolVar(&f.dryRun, "dry-run", false, "list the members that would be revoked, and change nothing")
	flags.BoolVarP(&f.yes, "yes", "y", false, "revoke several selected members without asking")
	return a.command(cmd, f.run)
}

func (f *revokeFlags) run(in invocation) error {
	if err := f.selection.checkArguments(in); err != nil {
		return err
	}
	if err := errors.Join(f.check(in), api.RemovalRequest{Reason: f.reason}.CheckReason()); err != nil {
		return err
	}
	if f.selection.isSet() {
		return f.revokeSelection(in)
	}

	return in.forEachMember(in.args, "revoked"+dryRunSuffix(f.dryRun), func(name string) (*api.Outcome, error) {
		request := f.request(name)
		if !f.dryRun {
			return f.send(in, request)
		}

		member, err := in.client.Member(in.ctx, name)
		if err != nil {
			return nil, err
		}
		if err := request.CheckID(member.ID); err != nil {
			return nil, err
		}
		return new(expectedRevocation(*member)), nil
	})
}

// send adds the reason to a request, and sends it.
func (f *revokeFlags) send(in invocation, request api.RemovalRequest) (*api.Outcome, error) {
	request.Reason = f.reason
	outcome, err := in.client.Revoke(in.ctx, request)
	return outcome, explainOldServer(err, "for --id, --reason, --grant and -l")
}

// expectedRevocation returns the outcome of a dry run. A dry run only reads, so a viewer may do it.
func expectedRevocation(member api.Member) api.Outcome {
	return api.Outcome{Name: member.Name, ID: member.ID, Changed: member.State != api.StateRevoked}
}

// explainOldServer replaces the error of a server that does not know a field of a request. purpose completes the phrase
// "the server is too old".
func explainOldServer(err error, purpose string) error {
	if !skew.IsUnknownField(err) {
		return err
	}
	return errors.New("the server is too old " + purpose + ": upgrade it, or give only the members' names")
}

func newForget(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget NAME...",
		Short: "Remove a member, so that its name can be used again",
		Long: `Afterwards, the machine can join again if it has valid evidence, even if it was
revoked. To keep a machine out, use "muster revoke" instead. An API server that
enforces revocation still refuses the member's old certificates.

To give the name to another machine, add --delete-node.

Guide: docs/how-to/decommission-a-node.md`,
		Example: `# Remove a member whose machine is gone, and delete its Node object.
muster forget worker-1 --delete-node`,
		Args: cobra.MinimumNArgs(1),
	}

	var f removalFlags
	f.register(cmd)
	return a.command(cmd, func(in invocation) error {
		if err := f.check(in); err != nil {
			return err
		}
		return in.forEachMember(in.args, "forgotten", func(name string) (*api.Outcome, error) {
			outcome, err := in.client.Forget(in.ctx, f.request(name))
			return outcome, explainOldServer(err, "for --id")
		})
	})
}
