package datadir

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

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

// NodeSigner says who signs the certificates of nodes. The keysets must exist.
func (d *Dir) NodeSigner(ctx context.Context) (api.Signer, error) {
	kubernetes, err := d.Keysets.Read(ctx, d.Ledger, api.KeysetKubernetes)
	if err != nil {
		return "", err
	}
	return kubernetes.Signer, nil
}
