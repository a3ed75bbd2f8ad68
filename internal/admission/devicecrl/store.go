package devicecrl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// MaxFetchedBytes limits the DER of the lists at one URL, so that they fit into one transaction.
const MaxFetchedBytes = 1 << 20

// Download is the result of one fetch.
type Download struct {
	URL     crl.URL
	Content []byte
	// Err is why the fetch failed. It must not contain the URL.
	Err error
}

// lists returns the lists in the download.
func (d Download) lists() ([]*crl.List, error) {
	if d.Err != nil {
		return nil, d.Err
	}
	lists, err := crl.Parse(d.Content)
	if err != nil {
		return nil, fmt.Errorf("the response cannot be used: %w", err)
	}

	size := 0
	for _, list := range lists {
		size += len(list.DER)
	}
	if size > MaxFetchedBytes {
		return nil, fmt.Errorf("the CRL is larger than %s in DER", display.Size(MaxFetchedBytes))
	}
	return lists, nil
}

// Record stores the result of a fetch for a grant, and returns the new state of the URL. It writes nothing if the
// result changes nothing, or if the grant no longer has the URL.
func (k Keeper) Record(ctx context.Context, g Grant, download Download) (crl.Source, error) {
	served, failure := download.lists()
	issuers, err := k.issuersIfNeeded(ctx, g, served)
	if err != nil {
		return crl.Source{}, err
	}

	var source crl.Source
	err = k.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		source = crl.Source{URL: download.URL}
		current, err := Load(tx, k.Catalog, g.Name)
		if current == nil || err != nil {
			return err
		}
		i := slices.IndexFunc(current.Sources, func(s crl.Source) bool { return s.URL.ID() == download.URL.ID() })
		if i < 0 {
			return nil
		}
		old := current.Sources[i]

		var problem error
		source.Lists, problem = crl.Merge(old.Lists, served, append(current.KnownCAs(), issuers...), tx.Now())
		if problem = cmp.Or(failure, problem); problem != nil {
			source.Failure = display.Printable(fmt.Sprintf("%.500s", problem.Error()))
			source.FailingSince = cmp.Or(old.FailingSince, tx.Now())
		}
		putSource(tx, current.ID, source)
		return nil
	})
	return source, err
}

// issuersIfNeeded returns the CAs that the grant's members have presented, if a list has no known signer.
func (k Keeper) issuersIfNeeded(ctx context.Context, g Grant, served []*crl.List) ([]crl.CA, error) {
	lists := slices.Clone(served)
	for _, source := range g.Sources {
		for _, fetched := range source.Lists {
			lists = append(lists, fetched.List)
		}
	}
	known := g.KnownCAs()
	if !slices.ContainsFunc(lists, func(l *crl.List) bool { return !slices.ContainsFunc(known, l.IsSignedBy) }) {
		return nil, nil
	}

	surveys, err := k.Survey(ctx, g)
	if err != nil {
		return nil, err
	}
	return surveys[g.Name].issuers, nil
}

// putSource stores the state of a URL, together with the content of its new lists. It deletes the content of the
// lists that are no longer kept.
func putSource(tx *ledger.Tx, grantID string, source crl.Source) {
	record, urlID := records.CRLsOf(tx, grantID), source.URL.ID()
	old := record.Sources[urlID]
	unused := map[string]bool{}
	for _, fetched := range old.Lists {
		unused[fetched.Digest] = true
	}

	next := records.CRLSource{Failure: source.Failure, FailingSince: source.FailingSince}
	for _, fetched := range source.Lists {
		digest := fetched.Digest()
		if !unused[digest] {
			records.CRLContents.Put(tx, records.CRLContentKey(grantID, urlID, digest), &fetched.DER)
		}
		delete(unused, digest)
		next.Lists = append(next.Lists, records.FetchedCRL{Digest: digest, Signer: fetched.Signer})
	}
	for digest := range unused {
		records.CRLContents.Delete(tx, records.CRLContentKey(grantID, urlID, digest))
	}

	if !reflect.DeepEqual(old, next) {
		record.Sources[urlID] = next
		records.CRLSources.Put(tx, grantID, record)
	}
}

// RequestFetch makes the leader fetch the URLs of the named grant soon.
func RequestFetch(tx *ledger.Tx, name string) {
	if g := records.Grants.Get(tx, name); g != nil {
		record := records.CRLsOf(tx, g.ID)
		record.AppliedAt = tx.Now()
		records.CRLSources.Put(tx, g.ID, record)
	}
}

// Prune deletes what was fetched from URLs that no grant has any more.
func (k Keeper) Prune(ctx context.Context) error {
	stored, names := map[string]*records.GrantCRLs{}, map[string]string{}
	err := k.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for id, record := range records.CRLSources.Scan(tx, "") {
			stored[id] = record
		}
		if len(stored) == 0 {
			return nil
		}

		// The grants are read second. A record whose grant is not found therefore belongs to a deleted grant.
		for name, g := range records.Grants.ScanAll(tx) {
			names[g.ID] = name
		}
		return nil
	})
	if err != nil {
		return err
	}

	for id, record := range stored {
		for range max(len(record.Sources), 1) {
			prune := func(tx *ledger.Tx) error { return k.pruneOneURL(tx, id, names[id]) }
			err = errors.Join(err, k.Ledger.Update(ctx, prune))
		}
	}
	return err
}

// pruneOneURL removes at most one URL, because the lists of several may not fit into one transaction.
func (k Keeper) pruneOneURL(tx *ledger.Tx, grantID, name string) error {
	var wanted []crl.URL
	if name != "" {
		g, err := Load(tx, k.Catalog, name)
		if err != nil {
			return err
		}
		if g != nil && g.ID == grantID {
			wanted = g.URLs
		}
	}

	record := records.CRLsOf(tx, grantID)
	for urlID, source := range record.Sources {
		if slices.ContainsFunc(wanted, func(u crl.URL) bool { return u.ID() == urlID }) {
			continue
		}
		for _, fetched := range source.Lists {
			records.CRLContents.Delete(tx, records.CRLContentKey(grantID, urlID, fetched.Digest))
		}
		delete(record.Sources, urlID)
		records.CRLSources.Put(tx, grantID, record)
		break
	}
	if len(wanted) == 0 && len(record.Sources) == 0 {
		records.CRLSources.Delete(tx, grantID)
	}
	return nil
}
