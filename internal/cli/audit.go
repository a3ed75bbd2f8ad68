package cli

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/cli/moment"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// maxHeadsBytes limits the size of a file that --head names.
const maxHeadsBytes = 1 << 20

func newAudit(a *admin) *cobra.Command {
	return group("audit", "Read and verify the audit log",
		newAuditLog(a), newAuditGrant(a), newAuditVerify(a), newAuditHead(a))
}

type auditLogFlags struct {
	filter       api.AuditFilter
	member       string
	since, until moment.Value
	follow       bool
}

func newAuditLog(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Show who did what, and why",
		Example: `# Show what happened to one member in the last week.
muster audit log --member worker-1 --since 7d

# Show what one person did on 3 March, and from which addresses.
muster audit log --actor admin/alice --since 2026-03-03 --until 2026-03-04

# Print each refusal as it happens.
muster audit log --action refuse --follow`,
		Args: cobra.NoArgs,
	}

	var f auditLogFlags
	flags := cmd.Flags()
	flags.StringVar(&f.filter.Actor, "actor", "", "show only the entries of this `actor`, such as admin/NAME or server")
	flags.StringVar(&f.filter.Action, "action", "",
		"show only this `action`, such as admit, wait, replace, refuse, issue or revoke")
	flags.StringVar(&f.filter.Object, "object", "",
		"show only the entries about the object `KIND/NAME`, such as grant/workers")
	flags.StringVar(&f.member, "member", "",
		"show only the entries about the member with this `name`, and the refused joins that asked for the name")
	flags.StringVar(&f.filter.Grant, "grant", "",
		"show only the entries about the grant with this `name`, and about its members, tickets and secrets")
	flags.Var(&f.since, "since", "show only the entries from this `time` on: "+moment.Forms)
	flags.Var(&f.until, "until", "show only the entries up to this `time`, in the same forms as --since")
	flags.BoolVarP(&f.follow, "follow", "f", false,
		"keep running, and print new entries; with -o, each entry is a separate document")
	cmd.MarkFlagsMutuallyExclusive("object", "member")
	cmd.MarkFlagsMutuallyExclusive("until", "follow")
	return a.command(cmd, f.run)
}

func (f *auditLogFlags) run(in invocation) error {
	filter := f.filter
	if f.member != "" {
		filter.Object = "member/" + objectName(f.member)
	}
	filter.Grant = objectName(filter.Grant)
	filter.Since = f.since.Time
	if !f.until.IsZero() && f.until.End().Before(filter.Since) {
		return usageError("--until is earlier than --since, so no entry can match")
	}
	if f.follow {
		return explainAuditError(followAudit(in, filter))
	}

	entries, err := in.client.AuditLog(in.ctx, filter)
	if err != nil {
		return explainAuditError(err)
	}
	if !f.until.IsZero() {
		entries = slices.DeleteFunc(entries, func(e api.AuditEntry) bool { return e.Time.After(f.until.End()) })
	}
	return show(in.printer, api.List[api.AuditEntry]{Items: entries}, func(p *page) {
		p.row("TIME", "ACTOR", "ACTION", "OBJECT", "FROM", "DETAIL")
		for _, entry := range entries {
			p.row(auditRow(entry)...)
		}
	})
}

// explainAuditError explains the error with which a server of an earlier version refuses a filter by grant.
func explainAuditError(err error) error {
	if api.CodeOf(err) == api.CodeInvalid && strings.Contains(err.Error(), `unknown field "grant"`) {
		return errors.New("the server is too old to record the grants of audit entries: upgrade it to use --grant")
	}
	return err
}

func auditRow(entry api.AuditEntry) []string {
	at := entry.Time.UTC().Format(time.RFC3339)
	return []string{at, describe.Actor(entry.Actor), entry.Action, entry.Object, entry.From, entry.Detail}
}

// followAudit prints the entries that match the filter, and then each new entry that matches.
func followAudit(in invocation, filter api.AuditFilter) error {
	query := api.AuditQuery{AuditFilter: filter}
	return in.poll(func(ctx context.Context) error {
		for {
			batch, err := in.client.AuditPage(ctx, query)
			if err != nil {
				return err
			}
			if err := showStream(in.printer, batch.Items, nil, auditRow); err != nil {
				return err
			}

			query.After = batch.After
			if !batch.More {
				return nil
			}
		}
	})
}

func newAuditHead(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "head",
		Short: "Print the latest hash of each server's audit log",
		Long: `Each server's audit log is a hash chain, and its latest hash is called the head.
Keep the output on another machine, and later pass it to "muster audit verify"
as --head.`,
		Example: `# Save the heads, to check the log against them later.
muster audit head > heads.txt`,
		Args: cobra.NoArgs,
	}
	return a.command(cmd, func(in invocation) error {
		chains, err := in.client.AuditChains(in.ctx)
		if err != nil {
			return err
		}

		return show(in.printer, api.List[api.AuditChain]{Items: chains}, func(p *page) {
			for _, chain := range chains {
				p.line("%s", chain.AuditHead)
			}
		})
	})
}

func newAuditVerify(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that nobody has changed the audit log",
		Long: `The command detects an entry that was changed, removed or moved. With --head, it
also detects a log that was truncated or completely rewritten.`,
		Example: `# Check the log, and compare it with heads that you saved earlier.
muster audit verify --head heads.txt`,
		Args: cobra.NoArgs,
	}
	heads := cmd.Flags().StringArray("head", nil,
		"check the log against this saved `head`, or against a file of saved heads (repeatable)")
	return a.command(cmd, func(in invocation) error { return verifyAudit(in, *heads) })
}

func verifyAudit(in invocation, headValues []string) error {
	var savedHeads []api.AuditHead
	for _, value := range headValues {
		heads, err := readHeads(value)
		if err != nil {
			return usageError("--head: %v", err)
		}
		savedHeads = append(savedHeads, heads...)
	}

	chains, err := in.client.VerifyAudit(in.ctx, savedHeads)
	if err != nil {
		return err
	}

	if len(savedHeads) == 0 {
		in.note("Without --head, this check cannot detect a log that was truncated or completely rewritten.")
	}
	return show(in.printer, api.List[api.AuditChain]{Items: chains}, func(p *page) {
		for _, chain := range chains {
			describeVerifiedChain(p, chain)
		}
	})
}

func describeVerifiedChain(p *page, chain api.AuditChain) {
	trimmed := chain.Trimmed.Sequence
	p.line("server %s: entries %d to %d are intact", chain.Server, trimmed+1, chain.Sequence)
	if trimmed > 0 {
		p.line("server %s: the %d before them are gone, which is normal when entries expire", chain.Server, trimmed)
	}
}

// readHeads returns the heads in one value of --head, and never returns an empty list. The value is the output of
// `muster audit head`, as text or as JSON, or the path of a file that holds that output.
func readHeads(value string) ([]api.AuditHead, error) {
	// Every head has a colon. A value without one must be a path, even if the file is missing.
	content := value
	_, err := os.Stat(value)
	if err == nil || !strings.Contains(value, ":") {
		content, err = textfile.ReadFile(value, maxHeadsBytes)
		if err != nil {
			return nil, err
		}
	}

	var list api.List[api.AuditHead]
	if json.Unmarshal([]byte(content), &list) == nil && len(list.Items) > 0 {
		return list.Items, nil
	}

	var heads []api.AuditHead
	for _, line := range textfile.Lines(content) {
		head, err := api.ParseAuditHead(line)
		if err != nil {
			return nil, err
		}
		heads = append(heads, head)
	}
	if len(heads) == 0 {
		return nil, errors.New("it is empty")
	}
	return heads, nil
}
