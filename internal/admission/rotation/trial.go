package rotation

import (
	"context"
	"crypto"
	"crypto/x509"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Trial has short-lived credentials with which the server tests the API server. The key never leaves this process.
type Trial struct {
	Chain []*x509.Certificate
	Key   crypto.Signer
	// Bundle has the CAs that a node would trust.
	Bundle string
}

// trialProfile returns the profile of a certificate that has no rights in the cluster.
func trialProfile() api.Profile {
	return api.Profile{
		Name:       "trial",
		CommonName: "muster-trial",
		Usages:     []api.Usage{api.UsageClient},
		TTL:        issuer.MinClusterTTL,
	}
}

// TrialNode returns the credentials that a node of the given name would have. No such node should exist.
func (r *Rotator) TrialNode(ctx context.Context, actor, name string) (Trial, error) {
	k, err := r.config.Keysets.Read(ctx, r.config.Ledger, api.KeysetKubernetes)
	if err != nil {
		return Trial{}, err
	}

	profile := trialProfile()
	profile.Name = api.ProfileKubelet
	profile.CommonName = api.NodeUserPrefix + name
	profile.Groups = []string{api.NodeGroup}
	return r.issueTrial(ctx, actor, k, profile)
}

// TrialServingProfile returns the profile of the serving certificate that a node of the given name would have.
func TrialServingProfile(name string) api.Profile {
	profile := trialProfile()
	profile.Name = api.ProfileKubeletServer
	profile.CommonName = api.NodeUserPrefix + name
	profile.Groups = []string{api.NodeGroup}
	profile.Usages = []api.Usage{api.UsageServer}
	profile.DNSNames = []string{name}
	return profile
}

// TrySigning has the Kubernetes keyset sign a certificate of the given profile, and discards the key.
func (r *Rotator) TrySigning(ctx context.Context, actor string, profile api.Profile) error {
	k, err := r.config.Keysets.Read(ctx, r.config.Ledger, api.KeysetKubernetes)
	if err != nil {
		return err
	}
	_, err = r.signTrial(ctx, actor, k, profile)
	return err
}

// issueTrial is [Rotator.signTrial], but fails unless the certificate comes from the keypair that is meant to sign.
func (r *Rotator) issueTrial(ctx context.Context, actor string, k *keyset.Keyset, profile api.Profile) (Trial, error) {
	trial, err := r.signTrial(ctx, actor, k, profile)
	if err != nil {
		return Trial{}, err
	}
	return trial, checkSigner(k, trial.Chain)
}

// signTrial makes a key, commits its hash to the audit log, and has the keyset sign a certificate for it.
func (r *Rotator) signTrial(ctx context.Context, actor string, k *keyset.Keyset, profile api.Profile) (Trial, error) {
	key, csr, err := newKeyAndCSR(profile)
	if err != nil {
		return Trial{}, err
	}
	err = r.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		id := api.KeyIDOf(csr.RawSubjectPublicKeyInfo)
		tx.Audit(actor, audit.Request, "keyset/"+k.Name, "trial certificate, key "+string(id))
		return nil
	})
	if err != nil {
		return Trial{}, err
	}

	if k.Signing().KeyURI() != "" && k.Signer != api.SignerCluster {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, keyset.CheckTimeout)
		defer cancel()
	}
	chain, err := r.config.Issuer.Issue(ctx, issuer.Request{Keyset: k, Profile: profile, CSR: csr})
	if err != nil {
		return Trial{}, err
	}
	return Trial{Chain: chain, Key: key, Bundle: k.Bundle}, nil
}

func newKeyAndCSR(profile api.Profile) (crypto.Signer, *x509.CertificateRequest, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, nil, err
	}
	der, err := pki.NewCSR(profile, key)
	if err != nil {
		return nil, nil, err
	}
	csr, err := pki.ParseCSR(der)
	return key, csr, err
}

// checkSigner makes sure that a cluster which signs for the keyset uses the keypair that is meant to sign.
func checkSigner(k *keyset.Keyset, chain []*x509.Certificate) error {
	if k.Signer != api.SignerCluster {
		return nil
	}

	wanted := k.Signing().ID()
	if signer, known := k.IssuerOf(chain); known && signer.ID() == wanted {
		return nil
	}
	return fmt.Errorf("the cluster does not sign with keypair %s: when nothing else is listed here, give that CA to "+
		"kube-controller-manager's --cluster-signing-cert-file and --cluster-signing-key-file", wanted)
}
