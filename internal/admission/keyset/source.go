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
	// CAs lists the CAs that may be the signing CA: the imported CA, or every CA in the kubeconfig. It is empty for a
	// generated keyset.
	CAs []pki.Keypair
	// AlsoTrust lists more CAs for the bundle.
	AlsoTrust []*x509.Certificate
	// KeyFailure is set if the flags name an outside key that could not sign. It is then unknown which certificate
	// belongs to the key, so CAs has one candidate for each certificate.
	KeyFailure *KeyFailure
}

// Ensure makes the stored keyset agree with the source, and creates the keyset if it does not exist.
//
// It keeps the stored CA if the source allows that. Otherwise it replaces the CA, but only if inUse reports that no
// member depends on the stored CA.
func (r *Ring) Ensure(tx *ledger.Tx, name string, source Source, inUse func() bool) (err error) {
	old := records.Get(tx, name)
	if source.KeyFailure != nil {
		if source.CAs, err = r.acceptUntested(old, source); err != nil {
			return err
		}
	}

	rec, err := r.adapt(old, source)
	if err != nil {
		return err
	}
	if rec == nil {
		if old != nil && inUse() {
			return wouldReplaceError(old)
		}
		if rec, err = r.newRecord(name, source, tx.Now()); err != nil {
			return err
		}
	}
	rec.AlsoTrust = pki.EncodeCerts(source.AlsoTrust...)

	if !reflect.DeepEqual(rec, old) {
		records.Put(tx, name, rec)
		detail := fmt.Sprintf("signer %s, keypair %s", rec.Signer, rec.signing().ID)
		tx.Audit(audit.ActorServer, audit.SetKeyset, "keyset/"+name, detail)
	}
	return nil
}

// adapt returns a copy of the stored record that agrees with the source. It returns nil if there is no stored record,
// or if the source needs a different CA.
func (r *Ring) adapt(old *record, source Source) (*record, error) {
	if old == nil {
		return nil, nil
	}
	rec := *old
	rec.Keypairs = slices.Clone(old.Keypairs)

	if source.Signer == api.SignerGenerated {
		// No flag names a CA, so the stored CA can stay if muster has its private key.
		if rec.signing().Key == nil {
			return nil, nil
		}
		if rec.Signer == api.SignerCluster {
			rec.Signer = api.SignerImported
		}
		return &rec, nil
	}

	anyKnown, err := r.updateKeypairs(&rec, source.CAs)
	if err != nil {
		return nil, err
	}
	lacksSigningKey := source.Signer == api.SignerImported && rec.signing().Key == nil
	if !anyKnown || lacksSigningKey {
		return nil, nil
	}
	rec.Signer = source.Signer
	return &rec, nil
}

// updateKeypairs copies each CA into the record's keypair with the same ID. It reports whether the record knows any of
// the CAs. A retired CA counts as known, because the flags may still name it after a rotation.
func (r *Ring) updateKeypairs(rec *record, cas []pki.Keypair) (anyKnown bool, err error) {
	for _, ca := range cas {
		i := slices.IndexFunc(rec.Keypairs, func(stored keypairRecord) bool { return stored.ID == ca.ID() })
		if i < 0 {
			anyKnown = anyKnown || slices.Contains(rec.Retired, ca.ID())
			continue
		}
		anyKnown = true

		stored := rec.Keypairs[i]
		updated, err := r.sealKeypair(rec.Name, ca, stored.State)
		if err != nil {
			return false, err
		}
		before, err := r.openKeypair(rec.Name, stored)
		if err != nil {
			return false, err
		}
		// Keep a stored key as it is, unless the flags say that the key has moved, for example from a file to an HSM.
		// The flags may not have the key, and sealing it again would change the record at every start.
		hasMoved := ca.Key != nil && ca.KeyURI() != before.KeyURI()
		if stored.Key != nil && !hasMoved {
			updated.Key = stored.Key
		}
		rec.Keypairs[i] = updated
	}
	return anyKnown, nil
}

// newRecord returns a new keyset for the source. The first CA signs, and the others are only trusted.
func (r *Ring) newRecord(name string, source Source, now time.Time) (*record, error) {
	cas := source.CAs
	if source.Signer == api.SignerGenerated {
		ca, err := Generate(name, now)
		if err != nil {
			return nil, err
		}
		cas = []pki.Keypair{ca}
	}

	rec := &record{Name: name, Signer: source.Signer}
	for i, ca := range cas {
		state := api.KeypairTrusted
		if i == 0 {
			state = api.KeypairSigning
		}
		stored, err := r.sealKeypair(name, ca, state)
		if err != nil {
			return nil, err
		}
		rec.Keypairs = append(rec.Keypairs, stored)
	}
	return rec, nil
}

// wouldReplaceError explains that the flags would replace a CA that is in use, and names the flags that would not.
func wouldReplaceError(old *record) error {
	flags := map[api.Signer]string{
		api.SignerGenerated: "without --kubeconfig, --kube-ca-cert and --kube-ca-key",
		api.SignerImported:  "with the same --kube-ca-cert and --kube-ca-key as before",
		api.SignerCluster:   "with the same cluster's --kubeconfig as before",
	}
	return api.Errorf(api.CodeInvalid,
		"members depend on keypair %s of keyset %s (signer: %s), or other servers do, "+
			"and these flags would replace it with another CA", old.signing().ID, old.Name, old.Signer).
		WithHint("start the server %s; to change the CA, use `muster ca rotate`; "+
			"for another cluster, use another --data-dir", flags[old.Signer])
}

// Generate returns a new CA for the named keyset. The CA's subject includes the time, because some verifiers cannot
// distinguish two CAs with the same subject.
func Generate(name string, now time.Time) (pki.Keypair, error) {
	return pki.NewCA(fmt.Sprintf("muster %.40s %d", name, now.UnixMilli()), now)
}
