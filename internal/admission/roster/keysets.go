package roster

import (
	"context"
	"crypto"
	"crypto/x509"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// AllKeysets returns every keyset, as one page.
func (r *Roster) AllKeysets(ctx context.Context, _ Page) (all api.List[api.Keyset], err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, name := range r.Keysets.Names(tx) {
			k, err := r.Keysets.Get(tx, name)
			if err != nil {
				return err
			}
			all.Items = append(all.Items, k.Public())
		}
		return nil
	})
	return all, err
}

// Keyset returns one keyset.
func (r *Roster) Keyset(ctx context.Context, name string) (public *api.Keyset, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		k, err := r.Keysets.Get(tx, name)
		if err == nil {
			public = new(k.Public())
		}
		return err
	})
	return public, err
}

// CreateKeyset adds a keyset for grants' own profiles.
func (r *Roster) CreateKeyset(ctx context.Context, actor string, req api.KeysetRequest) (*api.Keyset, error) {
	if err := names.CheckLabel(req.Name); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	ca, err := keypairFor(req, true, r.Now())
	if err != nil {
		return nil, err
	}
	signer := api.SignerGenerated
	if req.Cert != "" {
		signer = api.SignerImported
	}
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		tx.Audit(actor, audit.SetKeyset, "keyset/"+req.Name, "signer "+string(signer)+", keypair "+ca.ID())
		if err := r.checkUnshared(tx, req.Name, ca); err != nil {
			return err
		}
		return r.Keysets.Create(tx, req.Name, signer, ca)
	})
	if err != nil {
		return nil, err
	}
	return r.Keyset(ctx, req.Name)
}

// checkUnshared refuses a CA that another keyset has. What it signed would be
// trusted as that keyset's, without that keyset's rules.
func (r *Roster) checkUnshared(tx *ledger.Tx, name string, ca pki.Keypair) error {
	for _, other := range r.Keysets.Names(tx) {
		k, err := r.Keysets.Get(tx, other)
		if err != nil {
			return err
		}
		if _, has := k.ByID(ca.ID()); has && other != name {
			return api.Errorf(api.CodeInUse, "this CA is a keypair of keyset %s", other).WithHint("give each keyset a CA of its own")
		}
	}
	return nil
}

// keypairFor returns the CA that a request gives, or else a new one.
func keypairFor(req api.KeysetRequest, needsKey bool, now time.Time) (ca pki.Keypair, err error) {
	switch {
	case !needsKey && (req.Cert == "" || req.Key != ""):
		return ca, api.Errorf(api.CodeInvalid, "the cluster signs for keyset %s, so muster takes the new CA's certificate, and never its key", req.Name).
			WithHint("give --cert alone")
	case needsKey && (req.Cert == "") != (req.Key == ""):
		return ca, api.Errorf(api.CodeInvalid, "the server signs for keyset %s, so it needs both the CA's certificate and its key", req.Name).
			WithHint("give --cert and --key, or neither to have a CA generated")
	case req.Cert == "":
		return keyset.Generate(req.Name, now)
	}
	var key crypto.Signer
	certs, err := pki.ParseCerts(req.Cert)
	if err == nil && needsKey {
		key, err = pki.ParseKey(req.Key)
	}
	if err == nil {
		ca, err = pki.Assemble(certs, key, now)
	}
	if err != nil {
		return ca, api.Errorf(api.CodeInvalid, "the CA cannot be used: %v", err)
	}
	return ca, nil
}

func (r *Roster) clientCAs(ctx context.Context) ([]*x509.Certificate, error) {
	var k *keyset.Keyset
	err := r.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		k, err = r.Keysets.Get(tx, api.KeysetKubernetes)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r.ClientCAs(ctx, k)
}

func (r *Roster) clusterTrust(ctx context.Context) (string, error) {
	k, err := r.Keyset(ctx, api.KeysetKubernetes)
	if err != nil {
		return "", err
	}
	return k.Bundle, nil
}
