package keyset_test

import (
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/test/must"
)

func TestFlagsMayChangeWhoSignsButNotTheCAOfMembers(t *testing.T) {
	f := rostertest.New(t)
	a, b := must.Get(pki.NewCA("a", time.Now())), must.Get(pki.NewCA("b", time.Now()))
	generated := keyset.Source{Signer: api.SignerGenerated}
	imported := func(ca pki.Keypair) keyset.Source {
		return keyset.Source{Signer: api.SignerImported, CAs: []pki.Keypair{ca}}
	}
	cluster := func(ca pki.Keypair) keyset.Source {
		return keyset.Source{Signer: api.SignerCluster, CAs: []pki.Keypair{{Chain: ca.Chain}}}
	}
	for i, step := range []struct {
		source  keyset.Source
		members bool
		want    api.Signer // "" means that the flags are refused
	}{
		{imported(a), true, ""},
		{cluster(a), false, api.SignerCluster},
		{generated, true, ""},
		{cluster(b), true, ""},
		{imported(a), true, api.SignerImported},
		{generated, true, api.SignerImported},
		{cluster(a), true, api.SignerCluster},
		{imported(b), true, ""},
	} {
		err := f.Ledger.Update(t.Context(), func(tx *ledger.Tx) error {
			return f.Keysets.Ensure(tx, api.KeysetKubernetes, step.source, func() bool { return step.members })
		})
		if step.want == "" {
			must.Fail(t, err, api.CodeInvalid, "members depend")
			continue
		}
		must.Do(err)
		must.Do(f.Ledger.View(t.Context(), func(tx *ledger.Tx) error {
			k := must.Get(f.Keysets.Get(tx, api.KeysetKubernetes))
			if k.Signer != step.want || k.Bundle != pki.EncodeCerts(a.Cert()) {
				t.Errorf("step %d: signer %s, keypair %s", i, k.Signer, k.Signing().ID())
			}
			return nil
		}))
	}

	stored := string(must.Get(f.Store.Get(t.Context(), "keysets/kubernetes")).Value)
	must.Contain(t, stored, `"key":`)
	const base64OfPEMHeader = "LS0tLS1CRUdJTi"
	lineOfKey := strings.Split(must.Get(pki.EncodeKey(a.Key)), "\n")[1]
	if strings.Contains(stored, lineOfKey) || strings.Contains(stored, base64OfPEMHeader) {
		t.Error("the CA's key is stored in the clear")
	}
}
