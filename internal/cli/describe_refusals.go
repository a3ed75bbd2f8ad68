package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// refusalSearchTimeout limits the search, for which the server reads its whole audit log.
const refusalSearchTimeout = 10 * time.Second

// describedMember is the result of `describe member`.
type describedMember struct {
	api.Member
	// RefusedJoins are the latest refused joins that asked for the member's name, oldest first.
	RefusedJoins []api.AuditEntry `json:"refusedJoins,omitempty"`
}

// newDescribeMember returns `describe member`, which adds the refused joins to what the collection describes.
func newDescribeMember(a *admin) *cobra.Command {
	cmd := members.newDescribeCommand()
	cmd.Long = `The command also shows the latest refused joins that asked for the name, even if
no member has the name. Any machine can ask for any name.`

	return a.command(cmd, func(in invocation) error {
		name := objectName(in.args[0])
		m, err := members.get(in.client, in.ctx, name)
		if err != nil && api.CodeOf(err) != api.CodeNotFound {
			return err
		}
		refused := refusedJoins(in, name)
		if err != nil {
			return explainMissingMember(in, err, refused)
		}

		return show(in.printer, describedMember{Member: *m, RefusedJoins: refused}, func(p *page) {
			members.describe(p, *m)
			if len(refused) > 0 {
				p.blank()
				p.sections(describe.RefusedJoins(refused))
			}
		})
	})
}

// refusedJoins returns the latest refused joins that asked for a name. If the search fails, it only warns.
func refusedJoins(in invocation, name string) []api.AuditEntry {
	ctx, cancel := context.WithTimeout(in.ctx, refusalSearchTimeout)
	defer cancel()

	entries, err := in.client.AuditLog(ctx, api.AuditFilter{Action: string(audit.Refuse), Object: "member/" + name})
	if err != nil {
		in.note("warning: cannot search the audit log for refused joins: %v", err)
		return nil
	}
	return describe.LatestRefusedJoins(name, entries)
}

// explainMissingMember adds the refused joins to the error for a name that has no member.
func explainMissingMember(in invocation, err error, refused []api.AuditEntry) error {
	missing, ok := errors.AsType[*api.Error](err)
	if !ok || len(refused) == 0 {
		return err
	}
	if in.format == formatText {
		if err := show(in.printer, refused, func(p *page) { p.sections(describe.RefusedJoins(refused)) }); err != nil {
			return err
		}
	}

	last := refused[len(refused)-1]
	return api.Errorf(missing.Code, "%s; a machine that asked for this name was refused at %s: %s",
		missing.Message, display.Timestamp(last.Time), last.Detail).
		WithHint("`muster audit log --member NAME` shows every refusal")
}
