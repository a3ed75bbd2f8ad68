package rotation

import (
	"context"
	"crypto"
	"crypto/x509"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// SignForServer returns a short-lived client certificate of the Kubernetes keyset, with which the server can act as its
// own user in the cluster. The key must not leave this process.
func (r *Rotator) SignForServer(ctx context.Context, user string) ([]*x509.Certificate, crypto.Signer, error) {
	k, err := r.config.Keysets.Read(ctx, r.config.Ledger, api.KeysetKubernetes)
	if err != nil {
		return nil, nil, err
	}
	profile := trialProfile()
	profile.CommonName = user
	key, csr, err := newKeyAndCSR(profile)
	if err != nil {
		return nil, nil, err
	}

	err = r.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		detail := "certificate for " + user + ", key " + string(api.KeyIDOf(csr.RawSubjectPublicKeyInfo))
		tx.Audit(audit.ActorServer, audit.Request, "keyset/"+k.Name, detail)
		return nil
	})
	if err != nil {
		return nil, nil, err
	}

	chain, err := r.config.Issuer.Issue(ctx, issuer.Request{Keyset: k, Profile: profile, CSR: csr})
	return chain, key, err
}
