package roster

import (
	"context"
	"crypto"
	"crypto/x509"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// TrialNode returns the credentials of a node that does not exist, and the bundle that a node would trust.
func (r *Roster) TrialNode(ctx context.Context, actor, name string) (chain []*x509.Certificate, key crypto.Signer, bundle string, err error) {
	var k *keyset.Keyset
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		k, err = r.Keysets.Get(tx, api.KeysetKubernetes)
		return err
	})
	if err == nil {
		key, err = pki.NewKey()
	}
	if err != nil {
		return nil, nil, "", err
	}
	profile := trialProfile
	profile.Name, profile.CommonName, profile.Groups = api.ProfileKubelet, api.NodeUserPrefix+name, []string{api.NodeGroup}
	chain, err = r.trialCertificate(ctx, actor, k, profile, key)
	return chain, key, k.Bundle, err
}

// trialCertificate is for a key that never leaves this process.
func (r *Roster) trialCertificate(ctx context.Context, actor string, k *keyset.Keyset, profile api.Profile, key crypto.Signer) ([]*x509.Certificate, error) {
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return nil, err
	}
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		tx.Audit(actor, audit.Request, "keyset/"+k.Name, "trial certificate, key "+string(id))
		return nil
	})
	if err != nil {
		return nil, err
	}
	signing := k.Signing()
	if k.Signer != api.SignerCluster {
		cert, err := signing.Sign(profile, key.Public(), r.Now())
		return append([]*x509.Certificate{cert}, signing.Intermediates()...), err
	}

	der, err := pki.NewCSR(profile, key)
	if err != nil {
		return nil, err
	}
	chain, err := r.Cluster.Sign(ctx, profile, &x509.CertificateRequest{Raw: der, PublicKey: key.Public()})
	if err != nil {
		return nil, err
	}
	if signer, ok := k.IssuerOf(chain); !ok || signer.ID() != signing.ID() {
		return nil, fmt.Errorf("the cluster does not sign with keypair %s: when nothing else is listed here, give that CA to kube-controller-manager's --cluster-signing-cert-file and --cluster-signing-key-file", signing.ID())
	}
	return chain, nil
}
