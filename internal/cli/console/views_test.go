package console

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestSearchingAndSortingCostTheServerNothing(t *testing.T) {
	away, revoked := active("b", 5*day), active("d", 9*day)
	away.Link, away.Connected, revoked.State = nil, false, api.StateRevoked
	s := &standIn{members: []api.Member{active("a", 4*day), away, pending("c", "rack-7"), revoked}}
	c := start(t, s)
	for query, want := range map[string]string{
		"": "abcd", "page=7": "abcd", "page=-1": "abcd", "sort=nonsense": "abcd", "sort=expires": "bacd", "sort=name&reverse=true": "dcba",
		"group=overdue": "b", "group=unlinked": "b", "group=active": "ab",
		"search=RACK+workers": "c", "search=" + keyOf("rack-7").Short(): "c", "search=rack+active": "",
	} {
		var got strings.Builder
		for _, r := range read[part[row]](t, c, "/api/members?"+query).Items {
			got.WriteString(r.Name)
		}
		must.Equal(t, query, got.String(), want)
	}
	s.with(func() { must.Equal(t, "listings", s.listings, 1) })
}

func TestServerRestsBetweenListingsExceptAfterAnAct(t *testing.T) {
	s := &standIn{members: []api.Member{active("a", 0)}}
	c := &Console{server: s, fleet: &fleet{server: s}}
	c.fleet.latest.Store(&listing{goodUntil: time.Now().Add(time.Hour)})
	must.Equal(t, "members while it rests", len(must.Get(c.fleet.refresh(t.Context()))), 0)
	must.Get(c.revoke(t.Context(), revocation{Name: "a"}))
	must.Equal(t, "members after an act", len(must.Get(c.fleet.refresh(t.Context()))), 1)
}

func TestQueueNeverShowsAnotherKeysClaims(t *testing.T) {
	s := &standIn{members: []api.Member{pending("a", "first")}}
	c := start(t, s)
	must.Contain(t, fmt.Sprint(read[part[applicant]](t, c, "/api/queue").Items[0].Claims), "first")
	s.with(func() { s.members[0] = pending("a", "second") })
	listed := read[part[applicant]](t, c, "/api/queue").Items[0]
	must.Equal(t, "key", listed.Key.Key, keyOf("first"))
	must.Equal(t, "claims", len(listed.Claims), 0)
}

func rotating(state api.KeypairState) *standIn {
	renewed, revoked := active("renewed", 0), active("revoked", day)
	renewed.Certificates = append([]api.Certificate{renewed.Certificates[0]}, renewed.Certificates...)
	renewed.Certificates[0].Keypair, revoked.State = "new", api.StateRevoked
	keypairs := []api.Keypair{{ID: "old", State: api.KeypairSigning}, {ID: "new", State: state}}
	if state == api.KeypairSigning {
		keypairs[0].State = api.KeypairPrevious
	}
	return &standIn{
		members: []api.Member{active("behind", day), active("expired", 8*day), pending("new", "new"), renewed, revoked},
		keysets: []api.Keyset{{Name: api.KeysetKubernetes, Signer: api.SignerGenerated, Keypairs: keypairs}},
		entries: []api.AuditEntry{{Time: time.Now().Add(-time.Hour), Object: "keyset/kubernetes", Detail: "stage keypair new, force false"}},
	}
}

func TestRotationNamesWhoIsBehind(t *testing.T) {
	for state, want := range map[api.KeypairState]string{
		api.KeypairStaged: "promote &{1 3 [behind expired]}", api.KeypairSigning: "retire &{2 3 [behind]}", api.KeypairTrusted: " <nil>",
	} {
		k := read[[]keyset](t, start(t, rotating(state)), "/api/keysets")[0]
		must.Equal(t, string(state), fmt.Sprintf("%s %v", k.Next, k.Progress), want)
	}
}
