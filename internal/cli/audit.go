package cli

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const maxHeadsBytes = 1 << 20

func newAudit(a *admin) *cobra.Command {
	return group("audit", "Read and verify the audit log", newAuditLog(a), newAuditVerify(a), newAuditHead(a))
}

func newAuditLog(a *admin) *cobra.Command {
	cmd := &cobra.Command{Use: "log", Short: "Show who did what, and why", Args: cobra.NoArgs}
	var filter api.AuditFilter
	var since duration
	flags := cmd.Flags()
	flags.StringVar(&filter.Actor, "actor", "", "only the acts of this `actor`, such as admin/NAME or server")
	flags.StringVar(&filter.Action, "action", "", "only this `action`, such as admit, refuse, issue or revoke")
	flags.StringVar(&filter.Object, "object", "", "only the acts on this `KIND/NAME`, such as grant/workers")
	member := flags.String("member", "", "only the acts on the member of this `name`")
	flags.Var(&since, "since", "only those that are at most this old")
	follow := flags.BoolP("follow", "f", false, "go on with new entries; with -o, each is a document of its own")
	cmd.MarkFlagsMutuallyExclusive("object", "member")
	return a.command(cmd, func(in invocation) error {
		if *member != "" {
			filter.Object = "member/" + objectName(*member)
		}
		if since > 0 {
			filter.Since = time.Now().Add(-time.Duration(since))
		}
		if *follow {
			return followAudit(in, filter)
		}
		entries, err := in.client.AuditLog(in.ctx, filter)
		if err != nil {
			return err
		}
		return show(in.printer, api.List[api.AuditEntry]{Items: entries}, func(p *page) {
			p.row("TIME", "ACTOR", "ACTION", "OBJECT", "DETAIL")
			for _, entry := range entries {
				p.row(auditRow(entry)...)
			}
		})
	})
}

func auditRow(e api.AuditEntry) []string {
	// A key's ID is shown as its fingerprint, as everywhere.
	if id, isKey := strings.CutPrefix(e.Actor, "key/"); isKey && api.KeyID(id).Valid() {
		e.Actor = "key/" + api.KeyID(id).Short()
	}
	return []string{e.Time.UTC().Format(time.RFC3339), e.Actor, e.Action, e.Object, e.Detail}
}

func followAudit(in invocation, filter api.AuditFilter) error {
	query := api.AuditQuery{AuditFilter: filter}
	return in.poll(func() error {
		for more := true; more; {
			page, err := in.client.AuditPage(in.ctx, query)
			if err != nil {
				return err
			}
			if err := stream(in.printer, page.Items, nil, auditRow); err != nil {
				return err
			}
			query.After, more = page.After, page.More
		}
		return nil
	})
}

func newAuditHead(a *admin) *cobra.Command {
	cmd := &cobra.Command{Use: "head", Short: "Print where each server's chain ends, to keep elsewhere for `audit verify --head`", Args: cobra.NoArgs}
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
	cmd := &cobra.Command{Use: "verify", Short: "Find a changed, removed or reordered entry, and with --head a cut or rewritten log", Args: cobra.NoArgs}
	given := cmd.Flags().StringArray("head", nil, "a `head` that muster audit head printed earlier, or a file of them; may be repeated")
	return a.command(cmd, func(in invocation) error {
		var saved []api.AuditHead
		for _, value := range *given {
			heads, err := readHeads(value)
			if err != nil {
				return usage("--head: %v", err)
			}
			saved = append(saved, heads...)
		}
		chains, err := in.client.VerifyAudit(in.ctx, saved)
		if err != nil {
			return err
		}
		if saved == nil {
			in.note("Without --head, this cannot tell that the log's end was cut off, or all of it rewritten.")
		}
		return show(in.printer, api.List[api.AuditChain]{Items: chains}, func(p *page) {
			for _, chain := range chains {
				p.line("server %s: entries %d to %d are whole", chain.Server, chain.Trimmed.Sequence+1, chain.Sequence)
				if chain.Trimmed.Sequence > 0 {
					p.line("server %s: the %d before them are gone, as they are when they expire", chain.Server, chain.Trimmed.Sequence)
				}
			}
		})
	})
}

// readHeads takes them as text or as JSON, given in place or in a file.
func readHeads(value string) (heads []api.AuditHead, err error) {
	if _, statErr := os.Stat(value); statErr == nil || !strings.Contains(value, ":") {
		if value, err = textfile.ReadFile(value, maxHeadsBytes); err != nil {
			return nil, err
		}
	}
	var list api.List[api.AuditHead]
	if json.Unmarshal([]byte(value), &list) == nil && len(list.Items) > 0 {
		return list.Items, nil
	}
	for _, line := range textfile.Lines(value) {
		head, err := api.ParseAuditHead(line)
		if err != nil {
			return nil, err
		}
		heads = append(heads, head)
	}
	if heads == nil {
		return nil, errors.New("it is empty")
	}
	return heads, nil
}
