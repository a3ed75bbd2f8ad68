package keyset

import (
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// These change a keyset, and leave it to the caller to ask whether that is wise.

// Create adds a keyset that signs with ca.
func (r *Ring) Create(tx *ledger.Tx, name string, signer api.Signer, ca pki.Keypair) error {
	if records.Get(tx, name) != nil {
		return api.Errorf(api.CodeInUse, "keyset %s exists", name).WithHint("to change its CA, use `muster ca rotate`")
	}
	stored, err := r.sealKeypair(name, ca, api.KeypairSigning)
	records.Put(tx, name, &record{Name: name, Signer: signer, Keypairs: []keypairRecord{stored}})
	return err
}

// Stage adds ca to the keyset, and returns the keyset as it will then be.
func (r *Ring) Stage(tx *ledger.Tx, k *Keyset, ca pki.Keypair) (*Keyset, error) {
	stored, err := r.sealKeypair(k.Name, ca, api.KeypairStaged)
	if err != nil {
		return nil, err
	}
	return r.edit(tx, k, func(rec *record) {
		rec.Keypairs = append(rec.without(stored.ID), stored)
		rec.Retired = slices.DeleteFunc(rec.Retired, func(id string) bool { return id == stored.ID })
	})
}

// Promote has the staged keypair sign, and returns the keyset as it will then be.
func (r *Ring) Promote(tx *ledger.Tx, k *Keyset) (*Keyset, error) {
	return r.edit(tx, k, func(rec *record) {
		for i, stored := range rec.Keypairs {
			switch stored.State {
			case api.KeypairSigning:
				rec.Keypairs[i].State = api.KeypairPrevious
			case api.KeypairStaged:
				rec.Keypairs[i].State = api.KeypairSigning
			}
		}
	})
}

// Drop destroys a keypair that does not sign, and returns the keyset as it will then be.
func (r *Ring) Drop(tx *ledger.Tx, k *Keyset, id string) (*Keyset, error) {
	return r.edit(tx, k, func(rec *record) { rec.Keypairs, rec.Retired = rec.without(id), append(rec.Retired, id) })
}

func (r *Ring) edit(tx *ledger.Tx, k *Keyset, change func(*record)) (*Keyset, error) {
	rec := records.Get(tx, k.Name)
	if rec == nil {
		return nil, tx.Err() // keysets are never deleted
	}
	change(rec)
	records.Put(tx, k.Name, rec)
	return r.open(rec)
}

func (rec *record) without(id string) []keypairRecord {
	return slices.DeleteFunc(rec.Keypairs, func(stored keypairRecord) bool { return stored.ID == id })
}
