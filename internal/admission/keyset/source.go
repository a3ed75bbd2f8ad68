package keyset

import (
	"crypto/x509"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Source is what a server's flags say about a keyset.
type Source struct {
	Signer api.Signer
	// CAs may be the one that signs: the imported CA, or each of those in the
	// kubeconfig. A generated keyset has none.
	CAs []pki.Keypair
	// AlsoTrust goes into the bundle besides.
	AlsoTrust []*x509.Certificate
}

// Ensure makes the stored keyset agree with the source. It keeps the CA that
// is there if the source allows that, and replaces one only while inUse
// reports that no member depends on it.
func (r *Ring) Ensure(tx *ledger.Tx, name string, source Source, inUse func() bool) error {
	old := records.Get(tx, name)
	rec, err := r.adapt(old, source)
	if err != nil {
		return err
	}
	if rec == nil {
		if old != nil && inUse() {
			return mismatch(old)
		}
		if rec, err = r.create(tx, name, source); err != nil {
			return err
		}
	}
	rec.AlsoTrust = pki.EncodeCerts(source.AlsoTrust...)
	if !reflect.DeepEqual(rec, old) {
		records.Put(tx, name, rec)
		tx.Audit(audit.ActorServer, audit.SetKeyset, "keyset/"+name, fmt.Sprintf("signer %s, keypair %s", rec.Signer, rec.signing().ID))
	}
	return nil
}

// adapt returns a copy of old that agrees with the source, or nil if the two
// have no CA in common.
func (r *Ring) adapt(old *record, source Source) (*record, error) {
	if old == nil {
		return nil, nil
	}
	rec := *old
	rec.Keypairs = slices.Clone(old.Keypairs)
	if source.Signer == api.SignerGenerated {
		// No flag names a CA, so any whose key is here will do.
		if rec.signing().Key == nil {
			return nil, nil
		}
		if rec.Signer == api.SignerCluster {
			rec.Signer = api.SignerImported
		}
		return &rec, nil
	}

	shared := false
	for _, ca := range source.CAs {
		i := slices.IndexFunc(rec.Keypairs, func(stored keypairRecord) bool { return stored.ID == ca.ID() })
		if i < 0 {
			shared = shared || slices.Contains(rec.Retired, ca.ID()) // the flags lag behind a rotation
			continue
		}
		given, err := r.sealKeypair(rec.Name, ca, rec.Keypairs[i].State)
		if err != nil {
			return nil, err
		}
		if rec.Keypairs[i].Key != nil {
			given.Key = rec.Keypairs[i].Key // a key is never dropped, nor sealed anew at each start
		}
		rec.Keypairs[i], shared = given, true
	}
	if !shared || source.Signer == api.SignerImported && rec.signing().Key == nil {
		return nil, nil
	}
	rec.Signer = source.Signer
	return &rec, nil
}

func (r *Ring) create(tx *ledger.Tx, name string, source Source) (*record, error) {
	cas := source.CAs
	if source.Signer == api.SignerGenerated {
		ca, err := Generate(name, tx.Now())
		if err != nil {
			return nil, err
		}
		cas = []pki.Keypair{ca}
	}
	rec := &record{Name: name, Signer: source.Signer}
	state := api.KeypairSigning
	for _, ca := range cas {
		stored, err := r.sealKeypair(name, ca, state)
		if err != nil {
			return nil, err
		}
		rec.Keypairs, state = append(rec.Keypairs, stored), api.KeypairTrusted
	}
	return rec, nil
}

func (rec *record) signing() *keypairRecord {
	return &rec.Keypairs[slices.IndexFunc(rec.Keypairs, func(p keypairRecord) bool { return p.State == api.KeypairSigning })]
}

func mismatch(old *record) error {
	flags := map[api.Signer]string{
		api.SignerGenerated: "without --kubeconfig, --kube-ca-cert and --kube-ca-key",
		api.SignerImported:  "with the same --kube-ca-cert and --kube-ca-key as before",
		api.SignerCluster:   "with the same cluster's --kubeconfig as before",
	}
	return api.Errorf(api.CodeInvalid, "members depend on keypair %s of keyset %s (signer: %s), or other servers do, and these flags would replace it with another CA",
		old.signing().ID, old.Name, old.Signer).
		WithHint("start the server %s; to change the CA, use `muster ca rotate`; for another cluster, use another --data-dir", flags[old.Signer])
}

// Generate returns a new CA for the named keyset. Its subject has the time,
// because some verifiers cannot tell two CAs of one subject apart.
func Generate(name string, now time.Time) (pki.Keypair, error) {
	return pki.NewCA(fmt.Sprintf("muster %.40s %d", name, now.UnixMilli()), now)
}
