package pki_test

import (
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

func TestLineageHoldsOnlyIfEachRootHasNamedItsSuccessor(t *testing.T) {
	newRoot := func(made time.Time) pki.Keypair { return must.Get(pki.NewCA("root", made)) }
	expired, second, third := newRoot(time.Now().AddDate(-20, 0, 0)), newRoot(time.Now()), newRoot(time.Now())
	toSecond, toThird := must.Get(expired.CertifySuccessor(second)), must.Get(second.CertifySuccessor(third))

	lineage := pki.Lineage{expired.Cert(), toSecond, toThird}
	must.Do(lineage.Verify())
	must.Equal(t, "the last pin", lineage.Pins()[2], third.Pin())
	must.Equal(t, "roots until the second", len(lineage.Until(second.Pin())), 2)
	must.Equal(t, "roots until an unknown pin", len(lineage.Until(api.Pin{1})), 0)

	must.Fail(t, pki.Lineage{expired.Cert(), toThird}.Verify(), "", "not signed by the root before it")
	must.Fail(t, pki.Lineage{}.Verify(), "", "this one has 0")

	serving := api.Profile{CommonName: toThird.Subject.CommonName, Usages: []api.Usage{api.UsageServer}}
	ofServer := must.Get(second.Sign(serving, third.Cert().PublicKey, time.Now()))
	must.Fail(t, pki.Lineage{second.Cert(), ofServer}.Verify(), "", "not a certificate of succession")
}
