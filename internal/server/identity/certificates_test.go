package identity

import (
	"crypto"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/must"
)

// switchableKey is a key in a signer that can be down.
type switchableKey struct {
	crypto.Signer
	down       atomic.Bool
	signatures atomic.Int32
}

func (k *switchableKey) Sign(random io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	if k.down.Load() {
		return nil, errors.New("the signer is down")
	}
	k.signatures.Add(1)
	return k.Signer.Sign(random, digest, options)
}

func TestRootWhoseSignerIsDownIsReportedAndServedOnceTheSignerIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := rostertest.New(t)
		f.CreateRoot()
		f.RotateRoot(api.RotateStage)
		// The ring hands out the same keyset for as long as the record is unchanged.
		staged := &f.Root().Keypairs[1]
		key := &switchableKey{Signer: staged.Key}
		key.down.Store(true)
		staged.Key = key

		config := Config{Ledger: f.Ledger, Keysets: f.Keysets, ServerID: "a", Log: slog.New(slog.DiscardHandler)}
		roots := must.Get(Open(t.Context(), config))
		certificates := must.Get(roots.NewCertificates("api", nil))
		go roots.Follow(t.Context())
		presented := func() api.Pin {
			root, _ := certificates.choose(transport.ServerName(staged.Pin()))
			return root.Pin()
		}
		promote := rotation.RootStep{Step: api.RotatePromote, Needed: staged.Pin()}

		must.Equal(t, "the root while the signer is down", presented(), f.Pin)
		must.Equal(t, "groups that are not ready", len(must.Get(roots.NotReady(t.Context(), promote))), 1)
		exam := &part.Exam{Server: new(findings.List)}
		Reporter{Roots: roots}.Examine(t.Context(), exam)
		must.Equal(t, "doctor's verdict", exam.Server.Checks[0].Verdict, api.VerdictFail)

		key.down.Store(false)
		must.Equal(t, "groups that are not ready", len(must.Get(roots.NotReady(t.Context(), promote))), 0)
		key.down.Store(true)
		must.Equal(t, "the root once it has signed", presented(), staged.Pin())
		must.Equal(t, "signatures", key.signatures.Load(), 1)
	})
}

func TestRetiredRootIsNotServedEvenIfNoOtherRootHasSigned(t *testing.T) {
	f := rostertest.New(t)
	f.CreateRoot()
	config := Config{Ledger: f.Ledger, Keysets: f.Keysets, Log: slog.New(slog.DiscardHandler)}
	roots := must.Get(Open(t.Context(), config))
	certificates := must.Get(roots.NewCertificates("api", nil))
	must.Do(roots.CheckServing())

	// Without Follow, nothing signs under the new root.
	f.RotateRoot(api.RotateStage, api.RotatePromote, api.RotateRetire)
	must.Do(roots.Refresh(t.Context()))
	must.Equal(t, "the default certificate", certificates.Default(), nil)
	must.Fail(t, roots.CheckServing(), "", "no certificate")
}
