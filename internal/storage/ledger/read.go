package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// A page of the log ends once it has pageItems entries, or pageWork were looked at.
const pageItems, pageWork = 1000, 50_000

// AuditChains returns the extent of each server's chain.
func (l *Ledger) AuditChains(ctx context.Context) (api.List[api.AuditChain], error) {
	chains := api.List[api.AuditChain]{Items: []api.AuditChain{}}
	err := l.View(ctx, func(tx *Tx) error {
		for server, head := range auditHeads.Scan(tx, "") {
			chain := api.AuditChain{AuditHead: api.AuditHead{Server: server, Sequence: head.Sequence, Hash: head.Hash}}
			if tail := tailOf(tx, server); tail.Sequence > 0 {
				chain.Trimmed = api.AuditHead{Server: server, Sequence: tail.Sequence, Hash: tail.Hash}
			}
			chains.Items = append(chains.Items, chain)
		}
		return nil
	})
	return chains, err
}

// AuditLinks returns a page of one chain as it is stored, for whoever verifies it.
func (l *Ledger) AuditLinks(ctx context.Context, server, after string) (api.List[api.AuditLink], error) {
	page := api.List[api.AuditLink]{Items: []api.AuditLink{}}
	err := l.View(ctx, func(tx *Tx) error {
		for name, links := range chainOf(server).Scan(tx, after) {
			for _, link := range *links {
				page.Items = append(page.Items, api.AuditLink{Sequence: link.Sequence, Hash: link.Hash, Entry: link.Entry})
			}
			if len(page.Items) >= 10*pageItems {
				page.Next = name
				break
			}
		}
		return nil
	})
	return page, err
}

// reader is one chain in a merge, and the record that it is at.
type reader struct {
	server, name string
	links        *[]audit.Link
	next         func() (string, *[]audit.Link, bool)
}

func (r *reader) advance() (more bool) {
	r.name, r.links, more = r.next()
	return more
}

// AuditPage merges the chains by time.
func (l *Ledger) AuditPage(ctx context.Context, query api.AuditQuery) (*api.AuditPage, error) {
	page := &api.AuditPage{Items: []api.AuditEntry{}, After: api.AuditCursor{}}
	maps.Copy(page.After, query.After)
	err := l.View(ctx, func(tx *Tx) error {
		var readers []*reader
		for server := range auditHeads.Scan(tx, "") {
			next, stop := iter.Pull2(chainOf(server).Scan(tx, query.After[server]))
			defer stop()
			if r := (&reader{server: server, next: next}); r.advance() {
				readers = append(readers, r)
			}
		}
		for work := 0; len(readers) > 0 && work < pageWork && len(page.Items) < pageItems; {
			r := readers[0]
			if len(readers) > 1 {
				r = slices.MinFunc(readers, func(a, b *reader) int { return endOf(*a.links).Compare(endOf(*b.links)) })
			}
			for _, link := range *r.links {
				entry := api.AuditEntry{Server: r.server, Sequence: link.Sequence}
				if err := json.Unmarshal(link.Entry, &entry); err != nil {
					return fmt.Errorf("entry %d of server %s is damaged: %w", link.Sequence, r.server, err)
				} else if query.Matches(entry) {
					page.Items = append(page.Items, entry)
				}
			}
			if page.After[r.server], work = r.name, work+len(*r.links); !r.advance() {
				readers = slices.DeleteFunc(readers, func(other *reader) bool { return other == r })
			}
		}
		page.More = len(readers) > 0
		return nil
	})
	return page, err
}
