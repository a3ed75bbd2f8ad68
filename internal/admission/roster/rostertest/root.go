package rostertest

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/test/must"
)

// CreateRoot adds the keyset root. Without it, the roster tells members no pins, as an earlier release does.
func (f *Fixture) CreateRoot() {
	must.Do(f.Ledger.Update(f.t.Context(), func(tx *ledger.Tx) error {
		source := keyset.Source{Signer: api.SignerGenerated}
		return f.Keysets.Ensure(tx, api.KeysetRoot, source, func() bool { return false })
	}))
	f.Pin = f.pins().Signing
}

// Root returns the keyset root, or nil before [Fixture.CreateRoot].
func (f *Fixture) Root() *keyset.Keyset {
	// A fuzz target calls this too, and must not use the context of its testing.F.
	root, _ := f.Keysets.Read(context.Background(), f.Ledger, api.KeysetRoot)
	return root
}

// RotateRoot takes steps of a rotation of the root, whoever is not ready for them.
func (f *Fixture) RotateRoot(steps ...api.RotateStep) {
	for _, step := range steps {
		request := api.RotateRequest{KeysetRequest: api.KeysetRequest{Name: api.KeysetRoot}, Step: step, Force: true}
		must.Get(f.Rotate(f.t.Context(), Admin, request))
	}
}

func (f *Fixture) pins() api.Pins {
	if root := f.Root(); root != nil {
		return root.Pins()
	}
	return api.OnlyPin(f.Pin)
}
