package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/store"
)

const (
	// auditLog holds one record for each commit, named "SERVER/SEQUENCE" after
	// its first link, so that a batch spends two operations on any number of entries.
	auditLog   Table[[]audit.Link] = "audit/"
	auditHeads Table[mark]         = "audit-heads/"
)

// mark is a place in a chain.
type mark struct {
	audit.Head
	// Bytes is the size of all the links up to it.
	Bytes int64 `json:"bytes,omitempty"`
}

func chainOf(server string) Table[[]audit.Link] { return auditLog + Table[[]audit.Link](server+"/") }

// chain is the committer's view of its server's audit chain. Each append
// checks the stored head, so a view that is out of date, as at the start or
// after a commit that was kept but reported lost, conflicts and is read again.
type chain struct {
	server string
	head   mark
	// revision is the head's, and never falls. Others than the committer only read it.
	revision atomic.Uint64
}

// commit commits txn with entries appended to the chain. With witness, it
// checks the head also if there are none, and rewrites it with any other write.
func (c *chain) commit(ctx context.Context, s store.Store, txn store.Txn, entries []json.RawMessage, witness bool) (store.Revision, error) {
	if len(entries) == 0 && !witness {
		return s.Commit(ctx, txn)
	}
	head, links := c.head, make([]audit.Link, len(entries))
	for i, entry := range entries {
		links[i] = head.Append(entry)
		head.Head = links[i].Head
	}
	if len(links) > 0 {
		head.Bytes += sizeOf(links)
		linksJSON, err := json.Marshal(links)
		if err != nil {
			return 0, err
		}
		txn.Writes = append(txn.Writes, store.Write{Key: fmt.Sprintf("%s%020d", chainOf(c.server), links[0].Sequence), Value: linksJSON})
	}
	txn.Checks = append(txn.Checks, store.Check{Key: c.headKey(), Revision: store.Revision(c.revision.Load())})
	if len(txn.Writes) > 0 {
		headJSON, err := json.Marshal(head)
		if err != nil {
			return 0, err
		}
		txn.Writes = append(txn.Writes, store.Write{Key: c.headKey(), Value: headJSON})
	}

	revision, err := s.Commit(ctx, txn)
	if err == nil && len(txn.Writes) > 0 {
		c.head = head
		c.revision.Store(uint64(revision))
	} else if conflict, ok := errors.AsType[*store.ConflictError](err); ok && slices.Contains(conflict.Keys, c.headKey()) {
		if err := c.reload(ctx, s); err != nil {
			return 0, err
		}
	}
	return revision, err
}

func (c *chain) headKey() string { return string(auditHeads) + c.server }

// stored returns the head's entry, or errWentBack if it is older than one that was seen.
func (c *chain) stored(ctx context.Context, s store.Store) (store.Entry, error) {
	seen := store.Revision(c.revision.Load())
	entry, err := s.Get(ctx, c.headKey())
	if err == nil && entry.Revision < seen {
		err = errWentBack
	}
	return entry, err
}

func (c *chain) reload(ctx context.Context, s store.Store) error {
	entry, err := c.stored(ctx, s)
	if err != nil {
		return err
	}
	var head mark
	if entry.Revision != 0 {
		if err := json.Unmarshal(entry.Value, &head); err != nil {
			return fmt.Errorf("record %q is damaged: %w", entry.Key, err)
		}
	}
	c.head = head
	c.revision.Store(uint64(entry.Revision))
	return nil
}

// AuditLog returns the entries of every server's chain, each chain in order,
// or an error if a chain does not lead unbroken from its tail to its head.
func (l *Ledger) AuditLog(ctx context.Context) ([]audit.Entry, error) {
	var entries []audit.Entry
	err := l.View(ctx, func(tx *Tx) error {
		for server, want := range auditHeads.Scan(tx, "") {
			head := tailOf(tx, server).Head
			for _, links := range chainOf(server).Scan(tx, "") {
				if head.Sequence >= want.Sequence {
					break // committed since the head was read
				}
				var err error
				if head, err = head.Verify(*links); err != nil {
					return err
				}
				for _, link := range *links {
					var entry audit.Entry
					tx.fail(json.Unmarshal(link.Entry, &entry))
					entries = append(entries, entry)
				}
			}
			if head != want.Head {
				return fmt.Errorf("the audit chain of server %s ends at entry %d, and its head is entry %d", server, head.Sequence, want.Sequence)
			}
		}
		return nil
	})
	return entries, err
}
