package kube

import (
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestServerNameChangesOnlyWithTheRootsInTheBundle(t *testing.T) {
	first := api.Pin{1}
	a, b := RootID(first), RootID(api.Pin{2})
	name := func(first api.Pin, keypairs ...api.Keypair) string {
		return WebhookServerName(&api.Keyset{Keypairs: keypairs}, first)
	}
	signing := func(id string) api.Keypair { return api.Keypair{ID: id, State: api.KeypairSigning} }

	must.Equal(t, "before any rotation", name(first, signing(a)), WebhookDomain)
	must.Equal(t, "from an older server", name(api.Pin{}, signing(a)), WebhookDomain)
	both := a + "-" + b + "." + WebhookDomain
	must.Equal(t, "after stage", name(first, signing(a), api.Keypair{ID: b, State: api.KeypairStaged}), both)
	must.Equal(t, "after promote", name(first, signing(b), api.Keypair{ID: a, State: api.KeypairPrevious}), both)
	must.Equal(t, "after retire", name(first, signing(b)), b+"."+WebhookDomain)
	must.Equal(t, "the roots are read back", slices.Equal(RootsInServerName(both), []string{a, b}), true)
}

func FuzzRootsInServerName(f *testing.F) {
	f.Add(WebhookDomain)
	f.Add("0123456789abcdef-0123456789abcdef." + WebhookDomain)
	f.Add("-." + WebhookDomain)
	f.Fuzz(func(t *testing.T, name string) {
		if ids := RootsInServerName(name); len(ids) > 0 {
			must.Equal(t, "the name", strings.Join(ids, "-")+"."+WebhookDomain, name)
			must.Equal(t, "it is within the limit", len(ids) <= api.MaxServedPins, true)
			must.Equal(t, "the length of an ID", len(ids[0]), len(RootID(api.Pin{})))
		}
	})
}
