package keyset

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// records holds the keysets, by name.
const records ledger.Table[record] = "keysets/"

// record is the stored form of a [Keyset].
type record struct {
	Name     string          `json:"name"`
	Signer   api.Signer      `json:"signer"`
	Keypairs []keypairRecord `json:"keypairs"`
	// AlsoTrust is the PEM of CAs that belong in the bundle but are not keypairs.
	AlsoTrust string `json:"alsoTrust,omitempty"`
	// Retired lists the IDs of the keypairs that were dropped. They stay out of the bundle even if the server's flags
	// still name them.
	Retired []string `json:"retired,omitempty"`
	// Lineage is the PEM of [Keyset.Lineage]. Only the root keyset has one, from its first rotation on.
	Lineage    string    `json:"lineage,omitempty"`
	PromotedAt time.Time `json:"promotedAt,omitzero"`
}

// keypairRecord is the stored form of a [Keypair].
type keypairRecord struct {
	ID    string           `json:"id"`
	State api.KeypairState `json:"state"`
	// Chain is PEM.
	Chain string `json:"chain"`
	// Key is PEM, or the URI of an outside key, sealed under the data key. It is nil if muster cannot use the key.
	Key []byte `json:"key,omitempty"`
}

// signing returns the keypair that signs. Every record has one.
func (rec *record) signing() *keypairRecord {
	i := slices.IndexFunc(rec.Keypairs, func(stored keypairRecord) bool { return stored.State == api.KeypairSigning })
	return &rec.Keypairs[i]
}

func (rec *record) removeKeypair(id string) {
	rec.Keypairs = slices.DeleteFunc(rec.Keypairs, func(stored keypairRecord) bool { return stored.ID == id })
}

// sealLabel ties a sealed key to its keyset and keypair, so that the key does not open if it is copied to another.
func sealLabel(keyset, keypair string) string { return string(records) + keyset + "/" + keypair }
