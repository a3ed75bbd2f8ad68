package auditcopy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Copier copies the audit log of a store into a directory. It is not safe for concurrent use.
type Copier struct {
	Ledger *ledger.Ledger
	Dir    string
	// Server is the ID of the server that runs the copier.
	Server string
	// ReportDefect is called when entries cannot be copied because the store has lost them, or when a file is damaged.
	ReportDefect func(description string)

	// files is nil before the first pass, and after a failure.
	files *files
	// copied is the result of Copied.
	copied map[string]uint64
	// restarted has the chains that were found to have forked. A restore ends a server, so that happens only once.
	restarted map[string]bool
}

// Copied returns the sequence number up to which each chain was on disk after the last successful call of CatchUp.
func (c *Copier) Copied() map[string]uint64 { return c.copied }

// CatchUp returns nil once every entry that was committed before the call is on disk.
func (c *Copier) CatchUp(ctx context.Context) error {
	// A store that is being restored has heads without their links.
	if err := c.Ledger.CheckAnchor(ctx); err != nil {
		return err
	}
	chains, err := c.Ledger.AuditChains(ctx)
	if err != nil {
		return err
	}

	err = c.copyChains(ctx, chains.Items)
	if err != nil && !errors.Is(err, ledger.ErrStore) {
		c.files = nil
	}
	return err
}

func (c *Copier) copyChains(ctx context.Context, chains []api.AuditChain) (err error) {
	if c.files == nil || c.files.check() != nil {
		if c.files, err = openFiles(c.Dir, c.Server); err != nil {
			return err
		}
		if c.files.damage != nil {
			c.ReportDefect(fmt.Sprintf("%s: %v", c.files.path(), c.files.damage))
		}
	}

	// A restore removes the chains that began after the backup.
	maps.DeleteFunc(c.files.heads, func(server string, _ audit.Head) bool {
		return !slices.ContainsFunc(chains, func(chain api.AuditChain) bool { return chain.Server == server })
	})

	copied := map[string]uint64{}
	for _, chain := range chains {
		if err := c.copyChain(ctx, chain); err != nil {
			return err
		}
		copied[chain.Server] = c.files.heads[chain.Server].Sequence
	}
	c.copied = copied
	return nil
}

func (c *Copier) copyChain(ctx context.Context, chain api.AuditChain) error {
	head := audit.Head{Sequence: chain.Sequence, Hash: chain.Hash}
	tail := audit.Head{Sequence: chain.Trimmed.Sequence, Hash: chain.Trimmed.Hash}
	if c.files.heads[chain.Server] == head {
		return nil
	}

	forked, err := c.hasForked(ctx, chain.Server, head)
	if err != nil {
		return err
	}
	if forked {
		// The point of the fork is not known, so the chain is copied again from its start.
		delete(c.files.heads, chain.Server)
	}
	if _, isStarted := c.files.heads[chain.Server]; !isStarted && tail.Sequence > 0 {
		if err := c.files.append([]line{{Server: chain.Server, Head: tail}}); err != nil {
			return err
		}
	}

	for c.files.heads[chain.Server].Sequence < head.Sequence {
		position := c.files.heads[chain.Server]
		links, err := c.Ledger.AuditLinksAfter(ctx, chain.Server, position.Sequence)
		if err != nil {
			return err
		}
		if err := c.files.append(c.linesFor(chain.Server, position, links, tail, head)); err != nil {
			return err
		}
	}

	if forked {
		c.markRestarted(chain.Server)
	}
	return nil
}

func (c *Copier) markRestarted(server string) {
	if c.restarted == nil {
		c.restarted = map[string]bool{}
	}
	c.restarted[server] = true
}

// hasForked reports whether the last link that was copied from a chain is no longer part of the chain. head is the
// chain's head, which differs from that link.
func (c *Copier) hasForked(ctx context.Context, server string, head audit.Head) (bool, error) {
	position := c.files.heads[server]
	switch {
	case position.Sequence >= head.Sequence:
		return true, nil
	case position.Sequence == 0 || c.restarted[server]:
		return false, nil
	}

	links, err := c.Ledger.AuditLinksAfter(ctx, server, position.Sequence)
	if err != nil || len(links) == 0 {
		return false, err
	}
	next := links[0]
	return next.Sequence == position.Sequence+1 && position.Append(next.Entry).Head != next.Head, nil
}

// linesFor returns at least one line that takes a chain beyond position. Where the store lacks a link, or has a link
// that does not verify, the lines have a marker. The copy then goes on, and a reader of the copy sees the gap.
func (c *Copier) linesFor(server string, position audit.Head, links []audit.Link, tail, head audit.Head) []line {
	var lines []line
	skipTo := func(next audit.Head) {
		c.ReportDefect(fmt.Sprintf("entries %d to %d of server %s were removed from the store, or changed, "+
			"before they were copied", position.Sequence+1, next.Sequence, server))
		lines = append(lines, line{Server: server, Head: next})
		position = next
	}

	if position.Sequence < tail.Sequence {
		skipTo(tail)
	}
	for _, link := range links {
		switch {
		case link.Sequence <= position.Sequence:
		case position.Append(link.Entry).Head == link.Head:
			lines = append(lines, line{Server: server, Head: link.Head, Previous: position.Hash, Entry: link.Entry})
			position = link.Head
		default:
			skipTo(link.Head)
		}
	}
	if len(lines) == 0 {
		skipTo(head)
	}
	return lines
}
