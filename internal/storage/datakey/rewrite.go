package datakey

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/authenticated"
)

const (
	// rewritePage is how many records are read, and at most rewritten, at a time.
	rewritePage = 100
	// rewriteBytes keeps each commit small, so that it does not delay the commits of joins and revocations.
	rewriteBytes = 256 << 10
)

// Rewrite has what [Keyring.Finish] works with.
type Rewrite struct {
	Ledger  *ledger.Ledger
	Records *authenticated.Store
	// Resealers has one function for each kind of record that contains sealed values.
	Resealers []seal.RecordResealer
}

// Finish completes an upgrade or a rotation, if one is under way. It is safe to interrupt, and safe to run on several
// servers at once.
//
// It leaves a record that is not authentic as it is. Rewriting that record would make it authentic.
func (k *Keyring) Finish(ctx context.Context, r Rewrite) error {
	for {
		if err := k.Refresh(ctx); err != nil {
			return err
		}
		v := k.current.Load()
		if !v.Upgrading && v.previous == nil {
			return nil
		}

		if err := k.finish(ctx, r, v); !errors.Is(err, ErrChanged) {
			return err
		}
	}
}

// finish goes through the store until one whole pass finds nothing to rewrite. A single pass is not enough, because it
// skips each record that changes at the same time. A change can keep a value that the previous key sealed.
func (k *Keyring) finish(ctx context.Context, r Rewrite, v *view) error {
	for {
		p := &pass{Rewrite: r, engine: k.engine, view: v}
		if err := p.run(ctx); err != nil {
			return err
		}
		if !p.foundOutdated {
			break
		}
	}

	h := v.nextHeader(v.header.DataKey, v.finishedState())
	return k.replace(ctx, r.Ledger, v, h, func(tx *ledger.Tx) {
		if v.Upgrading {
			tx.Audit(audit.ActorServer, audit.UpgradeStore, "store", "complete")
		} else {
			tx.Audit(audit.ActorServer, audit.RotateDataKey, "store", "key "+v.previous.ID()+" is dropped")
		}
	})
}

// pass is one pass through all records.
type pass struct {
	Rewrite
	engine store.Store
	view   *view

	foundOutdated bool
	// pending holds the records that wait for the next commit, with their new values and the revisions that were read.
	pending      []store.Entry
	pendingBytes int
}

func (p *pass) run(ctx context.Context) error {
	after := ""
	for {
		page, err := p.engine.List(ctx, "", after, rewritePage)
		if err != nil {
			return err
		}
		for _, entry := range page {
			after = entry.Key
			if err := p.examine(ctx, entry); err != nil {
				return err
			}
		}
		if err := p.commit(ctx); err != nil || len(page) < rewritePage {
			return err
		}
	}
}

// examine queues a record for rewriting, unless all of it is under the current key.
func (p *pass) examine(ctx context.Context, entry store.Entry) error {
	if p.Records.IsExempt(entry.Key) {
		return nil
	}
	value, verdict := p.view.recordKeys().Verify(entry.Key, entry.Value)
	if verdict == authenticated.Refused {
		_, _ = p.Records.Get(ctx, entry.Key) // This call reports the record.
		return nil
	}

	entry.Value = value
	for _, resealRecord := range p.Resealers {
		entry.Value = resealRecord(entry.Key, entry.Value, p.reseal)
	}
	if verdict == authenticated.Current && bytes.Equal(entry.Value, value) {
		return nil
	}

	if p.pendingBytes+len(entry.Value) > rewriteBytes {
		if err := p.commit(ctx); err != nil {
			return err
		}
	}
	p.foundOutdated = true
	p.pending = append(p.pending, entry)
	p.pendingBytes += len(entry.Value)
	return nil
}

// reseal implements [seal.Resealer].
func (p *pass) reseal(label string, sealed []byte) ([]byte, bool) {
	if p.view.previous == nil {
		return sealed, false
	}
	plaintext, err := p.view.previous.Open(label, sealed)
	if err != nil {
		return sealed, false
	}
	return p.view.key.Seal(label, plaintext), true
}

// commit writes the pending records. It leaves those that have changed since they were read to the next pass.
func (p *pass) commit(ctx context.Context) error {
	for len(p.pending) > 0 {
		txn := store.Txn{Checks: []store.Check{{Key: HeaderKey, Revision: p.view.revision}}}
		for _, entry := range p.pending {
			txn.Checks = append(txn.Checks, store.Check{Key: entry.Key, Revision: entry.Revision})
			txn.Writes = append(txn.Writes, store.Write{Key: entry.Key, Value: entry.Value})
		}

		_, err := p.Records.Commit(ctx, txn)
		conflict, conflicted := errors.AsType[*store.ConflictError](err)
		switch {
		case !conflicted:
			p.pending = nil
			p.pendingBytes = 0
			return err
		case slices.Contains(conflict.Keys, HeaderKey):
			return ErrChanged
		}
		hasChanged := func(entry store.Entry) bool { return slices.Contains(conflict.Keys, entry.Key) }
		p.pending = slices.DeleteFunc(p.pending, hasChanged)
	}
	p.pendingBytes = 0
	return nil
}
