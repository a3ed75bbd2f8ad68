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

// Ring reads and changes the keysets in a store. It caches the unsealed keysets, and checks at each use that the stored
// record has not changed.
type Ring struct {
	dataKey seal.Sealer
	outside OutsideKeys
	cache   ledger.Cache[record, Keyset]
}

// NewRing returns a ring that seals private keys under dataKey.
func NewRing(dataKey seal.Sealer) *Ring {
	r := &Ring{dataKey: dataKey}
	r.cache.Table = records
	r.cache.Build = r.open
	return r
}

// Get returns the named keyset, or an error with [api.CodeNotFound].
func (r *Ring) Get(tx *ledger.Tx, name string) (*Keyset, error) {
	k, err := r.cache.Get(tx, name)
	if err == nil && k == nil {
		return nil, api.Errorf(api.CodeNotFound, "there is no keyset %.70q", name).
			WithHint("list the keysets with `muster get keysets`")
	}
	return k, err
}

// Names returns the sorted names of all keysets.
func (r *Ring) Names(tx *ledger.Tx) []string {
	var names []string
	for name := range records.Scan(tx, "") {
		names = append(names, name)
	}
	return names
}

// open unseals the keys of a record, and builds its bundle.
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

	if err := k.openLineage(rec); err != nil {
		return nil, err
	}
	if rec.AlsoTrust != "" {
		others, err := pki.ParseCerts(rec.AlsoTrust)
		if err != nil {
			return nil, fmt.Errorf("keyset %s: %w", rec.Name, err)
		}
		isRetired := func(cert *x509.Certificate) bool { return slices.Contains(rec.Retired, pki.KeypairID(cert)) }
		trusted = append(trusted, slices.DeleteFunc(others, isRetired)...)
	}

	for i, cert := range trusted {
		isDuplicate := slices.ContainsFunc(trusted[:i], cert.Equal)
		if !isDuplicate {
			k.Bundle += pki.EncodeCerts(cert)
		}
	}
	return k, nil
}

func (r *Ring) openKeypair(keyset string, stored keypairRecord) (Keypair, error) {
	chain, err := pki.ParseCerts(stored.Chain)
	if err != nil {
		return Keypair{}, err
	}
	keypair := Keypair{Keypair: pki.Keypair{Chain: chain}, State: stored.State}
	if stored.Key == nil {
		return keypair, nil
	}

	text, err := r.dataKey.Open(sealLabel(keyset, stored.ID), stored.Key)
	if err != nil {
		return Keypair{}, err
	}
	keypair.Key, err = r.decodeKey(string(text), keypair.Cert().PublicKey)
	return keypair, err
}

func (r *Ring) sealKeypair(keyset string, keypair pki.Keypair, state api.KeypairState) (keypairRecord, error) {
	stored := keypairRecord{ID: keypair.ID(), State: state, Chain: pki.EncodeCerts(keypair.Chain...)}
	if keypair.Key == nil {
		return stored, nil
	}

	text, err := encodeKey(keypair)
	if err != nil {
		return keypairRecord{}, err
	}
	stored.Key = r.dataKey.Seal(sealLabel(keyset, stored.ID), []byte(text))
	return stored, nil
}

// Follow calls changed once with the name of each keyset, and again whenever a keyset changes. It returns when ctx
// ends.
func Follow(ctx context.Context, l *ledger.Ledger, changed func(name string)) {
	records.Follow(ctx, l, ledger.Follower[record]{Changed: func(name string, _ *record) { changed(name) }})
}
