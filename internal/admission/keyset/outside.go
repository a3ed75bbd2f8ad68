package keyset

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// This file is about keypairs whose keys stay outside the server, in Vault or in a PKCS #11 token.
//
// The store holds the key's URI where it would otherwise hold the key, and sealed in the same way. So someone who can
// only write to the store cannot point a keypair at another key. And a server of an earlier release fails to read the
// keyset, instead of taking it for a keyset without a key and replacing it.

// CheckTimeout is how long an outside key may take for a signature that only tests it. It is short enough for
// `muster doctor` to finish its other checks while a signer hangs.
const CheckTimeout = 5 * time.Second

// OutsideKeys opens keys by their URIs.
type OutsideKeys interface {
	// Signer returns the key that is known to have the given public key. It must not use the network.
	Signer(uri string, public crypto.PublicKey) (pki.OutsideKey, error)
	// FindSigner returns the key if it can sign now, and if it belongs to one of the certificates.
	FindSigner(ctx context.Context, uri string, certs []*x509.Certificate) (pki.OutsideKey, error)
}

// UseOutsideKeys must be called before the ring reads a keyset. Without it, a keypair with an outside key has no key.
func (r *Ring) UseOutsideKeys(keys OutsideKeys) { r.outside = keys }

// FindOutsideKey calls [OutsideKeys.FindSigner]. It must not be called in a transaction.
func (r *Ring) FindOutsideKey(ctx context.Context, uri string, certs []*x509.Certificate) (pki.OutsideKey, error) {
	if r.outside == nil {
		return nil, errors.New("this process cannot use keys outside the server")
	}
	return r.outside.FindSigner(ctx, uri, certs)
}

// encodeKey returns the text that is sealed for a keypair's key: its URI, or else its PEM.
func encodeKey(keypair pki.Keypair) (string, error) {
	if uri := keypair.KeyURI(); uri != "" {
		return uri, nil
	}
	return pki.EncodeKey(keypair.Key)
}

// decodeKey reverses encodeKey.
func (r *Ring) decodeKey(text string, public crypto.PublicKey) (crypto.Signer, error) {
	switch {
	case !pki.IsKeyURI(text):
		return pki.ParseKey(text)
	case r.outside == nil:
		return nil, nil
	}
	return r.outside.Signer(text, public)
}

// CheckKey has the keypair's key sign a test digest, if it is an outside key. It must not be called in a transaction.
func (p Keypair) CheckKey(ctx context.Context) error {
	key, isOutside := p.Key.(pki.OutsideKey)
	if !isOutside {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, CheckTimeout)
	defer cancel()
	_, err := key.SignContext(ctx, pki.TestDigest(), crypto.SHA256)
	return err
}

// OutsideKeypairs returns the keypairs whose outside keys the server needs now or after the next promotion.
func (k *Keyset) OutsideKeypairs() []Keypair {
	return slices.DeleteFunc(slices.Clone(k.Keypairs), func(p Keypair) bool {
		// The server keeps serving the previous root until it is retired.
		isUsed := p.State == api.KeypairSigning || p.State == api.KeypairStaged || k.Name == api.KeysetRoot
		return p.KeyURI() == "" || !isUsed || k.Signer == api.SignerCluster
	})
}

// KeyFailure says why the outside key that the flags name could not sign at startup.
type KeyFailure struct {
	Err error
	// MayBeOutage is set unless the failure shows that the flags are wrong.
	MayBeOutage bool
}

// acceptUntested returns those CAs of a source with a [KeyFailure] that the server may start with all the same. It
// returns the failure if there are none. Two cases qualify:
//
//   - The keyset already has the CA with the same URI, so the key has signed before, and the signer may only be down.
//   - The CA was retired, so its key is not needed, and may have been destroyed.
func (r *Ring) acceptUntested(rec *record, source Source) ([]pki.Keypair, error) {
	failure := source.KeyFailure
	if rec == nil {
		return nil, failure.Err
	}
	k, err := r.open(rec)
	if err != nil {
		return nil, err
	}

	var retired []pki.Keypair
	for _, ca := range source.CAs {
		stored, isStored := k.ByID(ca.ID())
		switch {
		case isStored && stored.KeyURI() == ca.KeyURI() && failure.MayBeOutage:
			return []pki.Keypair{ca}, nil
		case slices.Contains(rec.Retired, ca.ID()):
			retired = append(retired, ca)
		}
	}

	// The certificate's file may be a bundle. The flags may then mean the CA that signs now, and not the retired one.
	signs := func(ca pki.Keypair) bool { return ca.ID() == k.Signing().ID() }
	if len(retired) == 0 || slices.ContainsFunc(source.CAs, signs) {
		return nil, failure.Err
	}
	return retired, nil
}
