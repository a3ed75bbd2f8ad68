package keyset

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const records ledger.Table[record] = "keysets/"

type record struct {
	Name     string          `json:"name"`
	Signer   api.Signer      `json:"signer"`
	Keypairs []keypairRecord `json:"keypairs"`
	// AlsoTrust is PEM of CAs that are in the bundle without being keypairs.
	AlsoTrust string `json:"alsoTrust,omitempty"`
	// Retired are the IDs of the keypairs that were dropped. They stay out of
	// the bundle even if the server's flags still name them.
	Retired []string `json:"retired,omitempty"`
}

type keypairRecord struct {
	ID    string           `json:"id"`
	State api.KeypairState `json:"state"`
	// Chain is PEM, and Key is sealed PEM.
	Chain string `json:"chain"`
	Key   []byte `json:"key,omitempty"`
}

// Ring is all the keysets in a store.
type Ring struct {
	dataKey *seal.Key
	cache   ledger.Cache[record, Keyset]
}

// NewRing returns a ring whose keys are sealed under dataKey.
func NewRing(dataKey *seal.Key) *Ring {
	r := &Ring{dataKey: dataKey}
	r.cache.Table, r.cache.Build = records, r.open
	return r
}

// Get returns the named keyset, or an error with [api.CodeNotFound].
func (r *Ring) Get(tx *ledger.Tx, name string) (*Keyset, error) {
	k, err := r.cache.Get(tx, name)
	if err == nil && k == nil {
		err = api.Errorf(api.CodeNotFound, "there is no keyset %.70q", name).WithHint("list them with `muster get keysets`")
	}
	return k, err
}

// Names returns the names of all keysets, in order.
func (r *Ring) Names(tx *ledger.Tx) []string {
	var all []string
	for name := range records.Scan(tx, "") {
		all = append(all, name)
	}
	return all
}

func (r *Ring) open(rec *record) (*Keyset, error) {
	k := &Keyset{Name: rec.Name, Signer: rec.Signer}
	var trusted []*x509.Certificate
	for _, stored := range rec.Keypairs {
		keypair, err := r.openKeypair(rec.Name, stored)
		if err != nil {
			return nil, fmt.Errorf("keyset %s, keypair %s: %w", rec.Name, stored.ID, err)
		}
		k.Keypairs = append(k.Keypairs, keypair)
		trusted = append(trusted, keypair.Chain...)
	}
	if rec.AlsoTrust != "" {
		others, err := pki.ParseCerts(rec.AlsoTrust)
		if err != nil {
			return nil, fmt.Errorf("keyset %s: %w", rec.Name, err)
		}
		trusted = append(trusted, slices.DeleteFunc(others, func(c *x509.Certificate) bool {
			return slices.Contains(rec.Retired, pki.KeypairID(c))
		})...)
	}
	for i, cert := range trusted {
		if !slices.ContainsFunc(trusted[:i], cert.Equal) {
			k.Bundle += pki.EncodeCerts(cert)
		}
	}
	return k, nil
}

func (r *Ring) openKeypair(keyset string, stored keypairRecord) (keypair Keypair, err error) {
	keypair.State = stored.State
	if keypair.Chain, err = pki.ParseCerts(stored.Chain); err != nil || stored.Key == nil {
		return keypair, err
	}
	key, err := r.dataKey.Open(label(keyset, stored.ID), stored.Key)
	if err != nil {
		return keypair, err
	}
	keypair.Key, err = pki.ParseKey(string(key))
	return keypair, err
}

func (r *Ring) sealKeypair(keyset string, keypair pki.Keypair, state api.KeypairState) (keypairRecord, error) {
	stored := keypairRecord{ID: keypair.ID(), State: state, Chain: pki.EncodeCerts(keypair.Chain...)}
	if keypair.Key == nil {
		return stored, nil
	}
	key, err := pki.EncodeKey(keypair.Key)
	stored.Key = r.dataKey.Seal(label(keyset, stored.ID), []byte(key))
	return stored, err
}

func label(keyset, keypair string) string { return string(records) + keyset + "/" + keypair }

// Follow calls changed with the name of each keyset, and again whenever one
// changes, until ctx ends.
func Follow(ctx context.Context, l *ledger.Ledger, changed func(name string)) {
	records.Follow(ctx, l, ledger.Follower[record]{Changed: func(name string, _ *record) { changed(name) }})
}
