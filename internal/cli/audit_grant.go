package cli

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/moment"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

func newAuditGrant(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grant NAME --at TIME",
		Short: "Show a grant as it was at an earlier time",
		Long: `The command finds the grant's content in the audit log. It also works for a grant
that has been deleted. It fails if the log cannot tell what the content was.

Guide: docs/how-to/search-the-audit-log.md`,
		Example: `# Show what the grant allowed at noon (UTC) on 3 March.
muster audit grant workers --at 2026-03-03T12:00:00Z`,
		Args: cobra.ExactArgs(1),
	}
	var at moment.Value
	cmd.Flags().Var(&at, "at", "show the grant as it was at this `time`: "+moment.Forms)
	return a.command(cmd, func(in invocation) error {
		if at.IsZero() {
			return usageError("--at is missing").WithHint("give the time to look at: %s", moment.Forms)
		}
		return showGrantAt(in, objectName(in.args[0]), at.End())
	})
}

// grantHistory is what the server knows about one grant around one moment.
type grantHistory struct {
	name string
	at   time.Time
	// before is the last change up to that moment, and after is the first change since. Either may be nil.
	before, after *api.AuditEntry
	// current is zero if the grant does not exist now.
	current api.AuditDocument
	// oldest is the first entry of the whole log that the caller may see, or nil.
	oldest *api.AuditEntry
}

func showGrantAt(in invocation, name string, at time.Time) error {
	history, err := readGrantHistory(in, name, at)
	if err != nil {
		return err
	}
	restores, err := in.client.AuditLog(in.ctx, api.AuditFilter{Action: string(audit.Restore), Since: at})
	if err != nil {
		return err
	}
	if len(restores) > 0 {
		in.note("warning: the store was restored at %s, and the log lacks the changes between that restore and its "+
			"backup", display.Timestamp(restores[0].Time))
	}

	document, err := history.document()
	if err != nil {
		return err
	}
	if e := history.before; e != nil {
		in.note("This version was applied at %s by %s.", display.Timestamp(e.Time), e.Actor)
	}
	if e := history.after; e != nil {
		in.note("The grant was next changed at %s by %s.", display.Timestamp(e.Time), e.Actor)
	}

	content, _ := json.Marshal(document) // Neither call can fail, because the document was decoded from JSON.
	text, _ := yaml.JSONToYAML(content)
	if strings.Contains(string(content), audit.OmittedPrefix) {
		in.note("warning: the grant was larger than %s, so the log lacks its longest values",
			display.Size(audit.MaxDocumentBytes))
	}
	return show(in.printer, document, func(p *page) { p.lines(string(text)) })
}

func readGrantHistory(in invocation, name string, at time.Time) (*grantHistory, error) {
	h := &grantHistory{name: name, at: at}

	// The grant is read before the log. A change in between then appears in the log, and takes precedence.
	current, err := in.client.Grant(in.ctx, name)
	if err == nil {
		h.current = audit.DocumentOf(current)
	} else if api.CodeOf(err) != api.CodeNotFound {
		return nil, err
	}

	entries, err := in.client.AuditLog(in.ctx, api.AuditFilter{Object: "grant/" + name})
	if err != nil {
		return nil, err
	}
	// Servers' chains are merged one commit at a time, so the entries may be slightly out of order.
	slices.SortStableFunc(entries, func(a, b api.AuditEntry) int { return a.Time.Compare(b.Time) })
	for _, entry := range entries {
		switch action := audit.Action(entry.Action); {
		case action != audit.ApplyGrant && action != audit.DeleteGrant:
		case !entry.Time.After(at):
			h.before = &entry
		case h.after == nil:
			h.after = &entry
		}
	}

	h.oldest, err = oldestAuditEntry(in)
	return h, err
}

func oldestAuditEntry(in invocation) (*api.AuditEntry, error) {
	var query api.AuditQuery
	for {
		page, err := in.client.AuditPage(in.ctx, query)
		switch {
		case err != nil:
			return nil, err
		case len(page.Items) > 0:
			return &page.Items[0], nil
		case !page.More:
			return nil, nil
		}
		query.After = page.After
	}
}

// document returns the grant's content at the history's moment, or an error that says why there is none.
func (h *grantHistory) document() (api.AuditDocument, error) {
	var none api.AuditDocument
	at := display.Timestamp(h.at)
	absent := api.Errorf(api.CodeNotFound, "there was no grant %.70q at %s", h.name, at).
		WithHint("`muster audit log --object grant/NAME` lists a grant's changes")

	switch {
	case h.before != nil && h.before.Action == string(audit.DeleteGrant):
		return none, absent
	case h.before != nil && !h.before.New.IsZero():
		return h.before.New, nil
	case h.before == nil && !h.logReachesBack():
		return none, api.Errorf(api.CodeNotFound, "the audit log has no entry as old as %s", at).
			WithHint("older entries may have expired; look in a server's --audit-dir, or in a backup")
	}

	// The entry that made this version has expired, or has no content. The next change has the content as its Old.
	switch {
	case h.after == nil && h.current.IsZero(), h.after != nil && h.before == nil && isCreation(*h.after):
		return none, absent
	case h.after == nil:
		return h.current, nil
	case !h.after.Old.IsZero():
		return h.after.Old, nil
	}
	changed := cmp.Or(h.before, h.after).Time
	return none, api.Errorf(api.CodeNotFound,
		"the audit log does not have the content of grant %s at %s: an earlier version of muster recorded the change "+
			"at %s", h.name, at, display.Timestamp(changed)).
		WithHint("look in a backup from that time, or in the history of the grant's file")
}

// logReachesBack reports whether the log has every change since the history's moment.
func (h *grantHistory) logReachesBack() bool {
	return h.oldest != nil && (h.oldest.Action == string(audit.Initialize) || !h.oldest.Time.After(h.at))
}

func isCreation(e api.AuditEntry) bool { return e.Detail == string(api.ActionCreated) }
