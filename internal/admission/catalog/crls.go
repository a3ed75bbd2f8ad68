package catalog

import (
	"context"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// parsedCRLs has the fetched lists that one grant had when it was last asked, by [records.CRLContentKey].
type parsedCRLs struct {
	mu    sync.Mutex
	byKey map[string]*crl.List
}

// CRLs returns the lists that apply under a grant, or nil if the grant has neither crls nor crlURLs. The transaction
// commits only if no other list has been fetched for the grant meanwhile.
func (c *Catalog) CRLs(tx *ledger.Tx, g *Grant) (*crl.Set, error) {
	settings := evidence.CRLSettingsOf(g.Verifier)
	if settings == nil {
		return nil, nil
	}
	set := &crl.Set{Settings: settings}
	if len(settings.URLs) == 0 {
		return set, nil
	}

	records.CRLSources.Revision(tx, g.ID) // This makes an optimistic transaction read the record from the store.
	record := records.CRLsOf(tx, g.ID)

	// The lock makes a burst of joins parse a new list only once.
	g.parsed.mu.Lock()
	defer g.parsed.mu.Unlock()

	inUse := map[string]*crl.List{}
	for _, url := range settings.URLs {
		stored := record.Sources[url.ID()]
		source := crl.Source{URL: url, Failure: stored.Failure, FailingSince: stored.FailingSince}
		for _, fetched := range stored.Lists {
			key := records.CRLContentKey(g.ID, url.ID(), fetched.Digest)
			list := g.parsed.byKey[key]
			if list == nil {
				var err error
				if list, err = c.readCRL(tx.Context(), key); err != nil {
					return nil, err
				}
			}
			inUse[key] = list
			source.Lists = append(source.Lists, crl.Fetched{List: list, Signer: fetched.Signer})
		}
		set.Sources = append(set.Sources, source)
	}
	g.parsed.byKey = inUse
	return set, tx.Err()
}

// readCRL uses a transaction of its own. The content never changes, and the caller's transaction could not guard the
// many lists that a grant may have.
func (c *Catalog) readCRL(ctx context.Context, key string) (list *crl.List, err error) {
	err = c.ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		der := records.CRLContents.Get(tx, key)
		if der == nil {
			return api.Errorf(api.CodeUnavailable, "a CRL of the grant is being replaced").WithHint("try again")
		}
		list, err = crl.ParseDER(*der)
		return err
	})
	return list, err
}
