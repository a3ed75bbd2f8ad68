package keyset

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// The methods in this file are for the keyset root, whose keypairs clients know by their pins.

// Root returns the keyset root, or nil if the store has none yet.
func (r *Ring) Root(tx *ledger.Tx) (*Keyset, error) { return r.cache.Get(tx, api.KeysetRoot) }

// Lineage returns every root that has signed, oldest first, and then the staged root if there is one. A retired root
// stays in the lineage. A root whose rotation was aborted does not.
func (k *Keyset) Lineage() pki.Lineage {
	if k.lineage == nil {
		return pki.Lineage{k.Signing().Cert()}
	}
	return k.lineage
}

// Pins returns what clients are told about the roots.
func (k *Keyset) Pins() api.Pins {
	all := k.Lineage().Pins()
	pins := api.OnlyPin(k.Signing().Pin())
	pins.First = all[0]

	for _, keypair := range k.Keypairs {
		if keypair.State != api.KeypairSigning {
			pins.Served = append(pins.Served, keypair.Pin())
		}
	}
	for _, pin := range all {
		if !pins.Trusts(pin) {
			pins.Former = append(pins.Former, pin)
		}
	}
	return pins
}

// SetLineage replaces the lineage, and returns the changed keyset.
func (r *Ring) SetLineage(tx *ledger.Tx, k *Keyset, lineage pki.Lineage) (*Keyset, error) {
	return r.edit(tx, k, func(rec *record) { rec.Lineage = pki.EncodeCerts(lineage...) })
}

// RecordPromotion sets [Keyset.PromotedAt] to now, and returns the changed keyset.
func (r *Ring) RecordPromotion(tx *ledger.Tx, k *Keyset) (*Keyset, error) {
	return r.edit(tx, k, func(rec *record) { rec.PromotedAt = tx.Now() })
}

// openLineage copies what the record says about earlier rotations of the root.
func (k *Keyset) openLineage(rec *record) (err error) {
	k.PromotedAt = rec.PromotedAt
	if rec.Lineage == "" {
		return nil
	}
	if k.lineage, err = pki.ParseCerts(rec.Lineage); err != nil {
		return fmt.Errorf("keyset %s, lineage: %w", rec.Name, err)
	}
	return nil
}
