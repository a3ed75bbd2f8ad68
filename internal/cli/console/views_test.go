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
	offline := active("b", 5*day)
	offline.Link = nil
	offline.Connected = false
	revoked := active("d", 9*day)
	revoked.State = api.StateRevoked
	s := &fakeServer{members: []api.Member{active("a", 4*day), offline, pending("c", "rack-7"), revoked}}
	c := start(t, s)
	for query, want := range map[string]string{
		"": "abcd", "page=7": "abcd", "page=-1": "abcd",
		"sort=nonsense": "abcd", "sort=expires": "bacd", "sort=name&reverse=true": "dcba",
		"group=overdue": "b", "group=unlinked": "b", "group=active": "ab",
		"search=RACK+workers": "c", "search=" + keyOf("rack-7").Short(): "c", "search=rack+active": "",
	} {
		var got strings.Builder
		for _, r := range read[listPage[memberRow]](t, c, "/api/members?"+query).Items {
			got.WriteString(r.Name)
		}
		must.Equal(t, query, got.String(), want)
	}
	s.locked(func() { must.Equal(t, "calls of Members", s.listCalls, 1) })
}

func TestFreshListIsFetchedAgainOnlyAfterAnAction(t *testing.T) {
	s := &fakeServer{members: []api.Member{active("a", 0)}}
	c := New(s, nil)
	c.memberCache.latest.Store(&memberList{freshUntil: time.Now().Add(time.Hour)})
	must.Equal(t, "members in the fresh list", len(must.Get(c.memberCache.refresh(t.Context()))), 0)
	must.Get(c.revoke(t.Context(), revokeRequest{Name: "a"}))
	must.Equal(t, "members after an action", len(must.Get(c.memberCache.refresh(t.Context()))), 1)
}

func TestQueueNeverShowsAnotherKeysClaims(t *testing.T) {
	s := &fakeServer{members: []api.Member{pending("a", "first")}}
	c := start(t, s)
	must.Contain(t, fmt.Sprint(read[listPage[applicant]](t, c, "/api/queue").Items[0].Claims), "first")
	s.locked(func() { s.members[0] = pending("a", "second") })
	listed := read[listPage[applicant]](t, c, "/api/queue").Items[0]
	must.Equal(t, "key", listed.Key.Key, keyOf("first"))
	must.Equal(t, "claims", len(listed.Claims), 0)
}

func rotating(state api.KeypairState) *fakeServer {
	renewed, revoked := active("renewed", 0), active("revoked", day)
	renewed.Certificates = append([]api.Certificate{renewed.Certificates[0]}, renewed.Certificates...)
	renewed.Certificates[0].Keypair = "new"
	revoked.State = api.StateRevoked

	keypairs := []api.Keypair{{ID: "old", State: api.KeypairSigning}, {ID: "new", State: state}}
	if state == api.KeypairSigning {
		keypairs[0].State = api.KeypairPrevious
	}
	staged := api.AuditEntry{
		Time: time.Now().Add(-time.Hour), Object: "keyset/kubernetes", Detail: "stage keypair new, force false",
	}

	return &fakeServer{
		members: []api.Member{active("behind", day), active("expired", 8*day), pending("new", "new"), renewed, revoked},
		keysets: []api.Keyset{{Name: api.KeysetKubernetes, Signer: api.SignerGenerated, Keypairs: keypairs}},
		entries: []api.AuditEntry{staged},
	}
}

func TestRotationNamesWhoIsBehind(t *testing.T) {
	for state, want := range map[api.KeypairState]string{
		api.KeypairStaged:  "promote &{1 3 [behind expired]}",
		api.KeypairSigning: "retire &{2 3 [behind]}",
		api.KeypairTrusted: " <nil>",
	} {
		k := read[[]keysetView](t, start(t, rotating(state)), "/api/keysets")[0]
		must.Equal(t, string(state), fmt.Sprintf("%s %v", k.Next, k.Progress), want)
	}
}
