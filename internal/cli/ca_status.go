package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
)

func newCARotateStatus(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [KEYSET]",
		Short: "Show which members are ready for the next step",
		Long: `The command lists every member that blocks the next step of a rotation, with the
reason and the fix. It leaves out the checks that need a signature, such as the
test on the API server. To make those too, run the step with --dry-run.

Guide: docs/how-to/rotate-a-ca.md`,
		Example: `# Show every rotation that is under way.
muster ca rotate status

# Print the rotation of the cluster's CA as JSON.
muster ca rotate status kubernetes -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	return a.command(cmd, showRotations)
}

func showRotations(in invocation) error {
	rotations, err := in.client.Rotations.List(in.ctx)
	if api.CodeOf(err) == api.CodeNotFound {
		return errors.New("the server is too old to report on rotations: upgrade it, " +
			"or run the next step with --dry-run to see what blocks it")
	}
	if err != nil {
		return err
	}

	whyEmpty := "No rotation is under way."
	if len(in.args) == 1 {
		keyset, err := in.client.Keyset(in.ctx, objectName(in.args[0]))
		if err != nil {
			return err
		}
		rotations = slices.DeleteFunc(rotations, func(r api.Rotation) bool { return r.Keyset != keyset.Name })
		whyEmpty = "Keyset " + keyset.Name + " has no rotation under way."
	}

	return show(in.printer, api.List[api.Rotation]{Items: rotations}, func(p *page) {
		if len(rotations) == 0 {
			in.note("%s", whyEmpty)
		}
		for i, rotation := range rotations {
			if i > 0 {
				p.blank()
			}
			describeRotation(p, rotation)
		}
	})
}

func describeRotation(p *page, r api.Rotation) {
	p.field("Keyset", r.Keyset)
	p.field("Next step", fmt.Sprintf("%s keypair %s", r.Next, r.Keypair))
	p.field("Members ready", fmt.Sprintf("%d of %d", r.Ready, r.Members))
	for _, blocker := range r.OtherBlockers {
		p.field("Blocked because", blocker)
	}
	describeHoldups(p, "BLOCKING", r.Blocking)
	describeHoldups(p, "SKIPPED", r.Skipped)
}

func describeHoldups(p *page, heading string, holdups []api.Holdup) {
	if len(holdups) == 0 {
		return
	}
	p.blank()
	p.row(heading, "REASON", "FIX")
	for _, holdup := range holdups {
		p.row(holdup.Name, holdup.Reason, holdup.Fix)
	}
}
