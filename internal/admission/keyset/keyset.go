// Package keyset keeps a server's CAs in the store, with their private keys sealed. A key may instead stay outside
// the server, and the store then holds its URI.
//
// A [Keyset] is one CA. It usually has one keypair, but during a rotation it has several. Exactly one keypair signs,
// and members trust all of them. A rotation stages a new keypair, promotes it to sign, and then drops the old keypair.
//
// A [Ring] reads and changes the keysets of one store, always inside the caller's transaction. At startup,
// [Ring.Ensure] makes a keyset agree with the server's flags. This package does not decide whether a step of a rotation
// is safe, and it does not issue certificates to members.
package keyset

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// Keyset is a CA with one or more keypairs. One keypair signs, and all are trusted.
type Keyset struct {
	Name     string
	Signer   api.Signer
	Keypairs []Keypair
	// Bundle is the PEM that members are told to trust.
	Bundle string
	// PromotedAt is when the signing keypair was promoted. Only the root keyset records that.
	PromotedAt time.Time

	// lineage is the stored [Keyset.Lineage], if there is one.
	lineage pki.Lineage
}

// Keypair is one key of a keyset, with its certificate. The private key is nil if muster does not have it, as when the
// cluster signs through the CSR API.
type Keypair struct {
	pki.Keypair
	State api.KeypairState
}

// Signing returns the keypair that signs.
func (k *Keyset) Signing() Keypair {
	keypair, _ := k.InState(api.KeypairSigning)
	return keypair
}

// InState returns the first keypair that is in the given state.
func (k *Keyset) InState(state api.KeypairState) (Keypair, bool) {
	return k.find(func(p Keypair) bool { return p.State == state })
}

// ByID returns the keypair with the given ID, unless that keypair has been dropped.
func (k *Keyset) ByID(id string) (Keypair, bool) {
	return k.find(func(p Keypair) bool { return p.ID() == id })
}

func (k *Keyset) find(match func(Keypair) bool) (Keypair, bool) {
	if i := slices.IndexFunc(k.Keypairs, match); i >= 0 {
		return k.Keypairs[i], true
	}
	return Keypair{}, false
}

// IssuerOf returns the keypair that signed the first certificate of a chain, either directly or through the
// chain's intermediates.
func (k *Keyset) IssuerOf(chain []*x509.Certificate) (Keypair, bool) {
	for i, cert := range chain {
		if i > 0 && chain[i-1].CheckSignatureFrom(cert) != nil {
			break
		}
		for _, keypair := range k.Keypairs {
			if cert.CheckSignatureFrom(keypair.Cert()) == nil {
				return keypair, true
			}
		}
	}
	return Keypair{}, false
}

// Public returns the keyset as the admin API shows it, without private keys.
func (k *Keyset) Public() api.Keyset {
	public := api.Keyset{Name: k.Name, Signer: k.Signer, Bundle: k.Bundle}
	for _, p := range k.Keypairs {
		public.Keypairs = append(public.Keypairs, api.Keypair{
			ID:       p.ID(),
			State:    p.State,
			Subject:  p.Cert().Subject.String(),
			NotAfter: p.Cert().NotAfter,
			KeyURI:   p.KeyURI(),
		})
	}
	return public
}
