// Package devicecrl stores the CRLs that a server has fetched for its grants, and finds the members that the lists
// concern.
//
// Package crl judges certificates and lists. Package catalog reads a grant's lists in a transaction, and the roster
// uses them to refuse joins and to revoke members. Package server/crls does the fetching, and calls this package.
package devicecrl

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Keeper works on the CRLs of one store. It is safe for concurrent use, and several servers may share the store.
type Keeper struct {
	Ledger  *ledger.Ledger
	Catalog *catalog.Catalog
}

// Grant is a grant that has crls or crlURLs, with its lists.
type Grant struct {
	Name, ID string
	*crl.Set
}

// Grants returns the grants that have crls or crlURLs. If some cannot be read, it returns the others with the error.
func (k Keeper) Grants(ctx context.Context) ([]Grant, error) {
	var names []string
	err := k.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for name, record := range records.Grants.Scan(tx, "") {
			if record.HasCRLs() {
				names = append(names, name)
			}
		}
		return nil
	})

	var grants []Grant
	for _, name := range names {
		var g *Grant
		loadErr := k.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) { // Unlike View, Update retries after a change.
			g, err = Load(tx, k.Catalog, name)
			return err
		})
		if loadErr != nil {
			err = errors.Join(err, fmt.Errorf("the CRLs of grant %s cannot be read: %w", name, loadErr))
		} else if g != nil {
			grants = append(grants, *g)
		}
	}
	return grants, err
}

// Load returns one grant with its lists. It returns nil if there is no such grant, or if the grant uses no CRLs.
func Load(tx *ledger.Tx, grants *catalog.Catalog, name string) (*Grant, error) {
	if !records.Grants.Written(tx, name) && records.Grants.Revision(tx, name) == 0 {
		return nil, nil
	}
	g, err := grants.Load(tx, name)
	if err != nil {
		return nil, err
	}
	set, err := grants.CRLs(tx, g)
	if set == nil || err != nil {
		return nil, err
	}
	return &Grant{Name: name, ID: g.ID, Set: set}, nil
}
