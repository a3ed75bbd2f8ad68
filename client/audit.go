package client

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// AuditPage returns the entries that follow a cursor.
func (c *Client) AuditPage(ctx context.Context, query api.AuditQuery) (*api.AuditPage, error) {
	return post[api.AuditPage](ctx, c, api.PathAuditLog, query)
}

// AuditLog returns all the entries that match, oldest first.
func (c *Client) AuditLog(ctx context.Context, filter api.AuditFilter) ([]api.AuditEntry, error) {
	entries := []api.AuditEntry{}
	for page := (&api.AuditPage{More: true}); page.More; {
		var err error
		if page, err = c.AuditPage(ctx, api.AuditQuery{AuditFilter: filter, After: page.After}); err != nil {
			return nil, err
		}
		entries = append(entries, page.Items...)
	}
	return entries, nil
}

// AuditChains returns the extent of each server's chain.
func (c *Client) AuditChains(ctx context.Context) ([]api.AuditChain, error) {
	return list[api.AuditChain](ctx, c, api.PathAuditChains)
}

// VerifyAudit computes every chain's hashes here, and returns the chains if each
// leads to its head, and through each of the heads that were saved earlier.
func (c *Client) VerifyAudit(ctx context.Context, saved []api.AuditHead) ([]api.AuditChain, error) {
	chains, err := c.AuditChains(ctx)
	if err != nil {
		return nil, err
	}
	fault := c.verifyChains(ctx, chains, saved)
	if fault == nil {
		return chains, nil
	}
	// Entries that expired meanwhile look as if they were removed.
	now, err := c.AuditChains(ctx)
	if err != nil || slices.EqualFunc(chains, now, func(a, b api.AuditChain) bool { return a.Trimmed == b.Trimmed }) {
		return nil, fault
	}
	if err := c.verifyChains(ctx, now, saved); err != nil {
		return nil, err
	}
	return now, nil
}

func (c *Client) verifyChains(ctx context.Context, chains []api.AuditChain, saved []api.AuditHead) error {
	for _, head := range saved {
		i := slices.IndexFunc(chains, func(chain api.AuditChain) bool { return chain.Server == head.Server })
		switch {
		case i < 0:
			return fmt.Errorf("the audit chain of server %s is gone", head.Server)
		case head.Sequence > chains[i].Sequence:
			return fmt.Errorf("the audit chain of server %s was cut: it ends at entry %d, and had %d", head.Server, chains[i].Sequence, head.Sequence)
		case head.Sequence <= chains[i].Trimmed.Sequence && head != chains[i].Trimmed:
			return fmt.Errorf("the audit chain of server %s no longer has entry %d, so the saved head proves nothing: save one more often than entries expire", head.Server, head.Sequence)
		}
	}
	for _, chain := range chains {
		if err := c.verifyChain(ctx, chain, saved); err != nil {
			return fmt.Errorf("the audit chain of server %s: %w", chain.Server, err)
		}
	}
	return nil
}

func (c *Client) verifyChain(ctx context.Context, chain api.AuditChain, saved []api.AuditHead) error {
	at, end := audit.Head{Sequence: chain.Trimmed.Sequence, Hash: chain.Trimmed.Hash}, audit.Head{Sequence: chain.Sequence, Hash: chain.Hash}
	for after, more := "", true; more && at.Sequence < end.Sequence; more = after != "" {
		page, err := get[api.List[api.AuditLink]](ctx, c, item(api.PathAuditChains, chain.Server)+"?after="+url.QueryEscape(after))
		if err != nil {
			return err
		}
		for _, link := range page.Items {
			if at.Sequence == end.Sequence {
				break // the rest came since
			}
			next := at.Append(link.Entry).Head
			if next != (audit.Head{Sequence: link.Sequence, Hash: link.Hash}) {
				return fmt.Errorf("entry %d was changed, removed or moved", next.Sequence)
			}
			if slices.ContainsFunc(saved, func(h api.AuditHead) bool {
				return h.Server == chain.Server && h.Sequence == next.Sequence && h.Hash != next.Hash
			}) {
				return fmt.Errorf("it was rewritten: entry %d is not the one that was saved", next.Sequence)
			}
			at = next
		}
		after = page.Next
	}
	if at != end {
		return fmt.Errorf("its entries end at %d, and do not lead to its head, entry %d", at.Sequence, end.Sequence)
	}
	return nil
}
