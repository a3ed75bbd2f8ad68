package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
)

const maxKeepBytes = 32 << 20

func newPrune(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune --grant GRANT --keep FILE",
		Short: "Forget the members of a grant that are not on a list",
		Long: `Forget the members of a grant that are not on a list of the machines that exist.

Revoked members, locked members and invitations stay.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	grant := flags.String("grant", "", "the `grant` whose members are pruned")
	file := flags.String("keep", "", "`file` with one name a line, or - for standard input")
	dryRun := flags.Bool("dry-run", false, "say who would be forgotten, and forget nobody")
	allowEmpty := flags.Bool("allow-empty", false, "take an empty list to mean that no machine exists")
	return a.command(cmd, func(in invocation) error {
		if *grant == "" || *file == "" {
			return usage("prune needs --grant and --keep")
		}
		keep, err := readKeepList(cmd, *file)
		if err != nil {
			return usage("--keep: %v", err)
		} else if len(keep) == 0 && !*allowEmpty {
			return usage("the list is empty, so nothing was forgotten: whatever made it may have failed").WithHint("if no machine exists, add --allow-empty")
		}
		all, err := in.membersOf(*grant)
		if err != nil {
			return err
		}
		var absent []string
		byName := map[string]api.Member{}
		for _, m := range all {
			if !keep[m.Name] && m.State != api.StateRevoked && m.State != api.StateInvited {
				absent, byName[m.Name] = append(absent, m.Name), m
			}
		}
		if absent == nil {
			in.note("Every member of grant %s is on the list.", *grant)
		}
		return in.forEach(absent, "forgotten"+dryRunMark(*dryRun), func(name string) (*api.Outcome, error) {
			if byName[name].State == api.StateLocked {
				return &api.Outcome{Name: name, Warnings: []string{api.LockedPruneWarning(name)}}, nil
			}
			if *dryRun {
				return &api.Outcome{Name: name, Changed: true}, nil
			}
			return in.client.Forget(in.ctx, api.RemovalRequest{Name: name, PruneID: byName[name].ID})
		})
	})
}

// readKeepList refuses a line that is not a name: a list in another form
// would match no member, and have all of them forgotten.
func readKeepList(cmd *cobra.Command, file string) (map[string]bool, error) {
	content, source, err := readInput(file, cmd.InOrStdin(), maxKeepBytes)
	if err != nil {
		return nil, err
	}
	keep, number := map[string]bool{}, 0
	for line := range strings.Lines(content) {
		number++
		line, _, _ = strings.Cut(line, "#")
		// `kubectl get nodes -o name` prints node/NAME.
		name := strings.TrimPrefix(strings.Trim(names.Normalize(line), `"'`), "node/")
		if name == "" {
			continue
		}
		if err := names.CheckDNS(name); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w; nothing was forgotten", source, number, err)
		}
		keep[name] = true
	}
	return keep, nil
}
