package datadir

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Identity is what the two built-in keysets say about a server.
type Identity struct {
	// Root signs the server's TLS certificates, and Pin is the hash of its key.
	Root pki.Keypair
	Pin  api.Pin
	// Signer says who signs the certificates of nodes.
	Signer api.Signer
}

// EnsureKeysets creates the root and Kubernetes keysets if they are missing, and updates the Kubernetes keyset from
// the source that the flags describe. The keyset counts as being in use if there are members, or if othersRun reports
// that another server uses the store.
func (d *Dir) EnsureKeysets(ctx context.Context, kubernetes keyset.Source, othersRun func(context.Context) bool) error {
	return d.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		return d.ensureKeysets(tx, kubernetes, func() bool { return othersRun(ctx) })
	})
}

// EnsureKeysetsOffline is [Dir.EnsureKeysets] for a command that starts no server. Such a command must not change what
// running servers use, so it does nothing if othersRun reports any.
func (d *Dir) EnsureKeysetsOffline(
	ctx context.Context, kubernetes keyset.Source, othersRun func(context.Context) bool,
) error {
	return d.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if othersRun(ctx) {
			return nil
		}
		return d.ensureKeysets(tx, kubernetes, func() bool { return othersRun(ctx) })
	})
}

func (d *Dir) ensureKeysets(tx *ledger.Tx, kubernetes keyset.Source, othersRun func() bool) error {
	always := func() bool { return true }
	inUse := func() bool { return records.HasMembers(tx) || othersRun() }
	return errors.Join(
		d.Keysets.Ensure(tx, api.KeysetRoot, keyset.Source{Signer: api.SignerGenerated}, always),
		d.Keysets.Ensure(tx, api.KeysetKubernetes, kubernetes, inUse),
	)
}

// Identity reads the server's identity from the keysets, which must exist.
func (d *Dir) Identity(ctx context.Context) (identity Identity, err error) {
	err = d.Ledger.View(ctx, func(tx *ledger.Tx) error {
		root, rootErr := d.Keysets.Get(tx, api.KeysetRoot)
		kubernetes, kubernetesErr := d.Keysets.Get(tx, api.KeysetKubernetes)
		if err := errors.Join(rootErr, kubernetesErr); err != nil {
			return err
		}

		identity.Root = root.Signing().Keypair
		identity.Pin = api.PinOf(identity.Root.Cert().RawSubjectPublicKeyInfo)
		identity.Signer = kubernetes.Signer
		return nil
	})
	return identity, err
}
