package console

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func namesOf(rows []memberRow) string {
	var names []string
	for _, row := range rows {
		names = append(names, strings.TrimSuffix(row.Name+":"+row.MatchedIn, ":"))
	}
	return strings.Join(names, " ")
}

func mixedFleet() *fakeServer {
	relayed, offline, revoked := active("a", 4*day), active("b", 5*day), active("d", 9*day)
	relayed.Link.Relayed = true
	relayed.Labels = api.NewStringMap(map[string]string{"site": "paris", "rack": "1"})
	offline.Link, offline.Connected, offline.Grant = nil, false, "edge"
	offline.Labels = api.NewStringMap(map[string]string{"site": "paris"})
	revoked.State, revoked.Version = api.StateRevoked, "v1.0.0"
	return &fakeServer{members: []api.Member{relayed, offline, pending("c", "box-7"), revoked}}
}

func TestMembersAreFilteredSortedAndPaged(t *testing.T) {
	c := start(t, mixedFleet())
	for query, want := range map[string]string{
		"": "a b c d", "page=7": "a b c d", "page=-1": "a b c d",
		"sort=nonsense": "a b c d", "sort=expires": "d b a c", "sort=name&reverse=true": "d c b a",
		"group=overdue": "b", "group=attention": "b", "group=unlinked": "b", "group=active": "a b",
		"grant=edge": "b", "version=v1.0.0": "d", "version=unknown": "c", "link=relayed": "a", "link=none": "b c",
		"label=site=paris": "a b", "label=site=paris&label=rack=1": "a", "label=site=paris&grant=other": "",
		"search=BOX+workers": "c:subject", "search=" + keyOf("box-7").Short(): "c:key", "search=box+active": "",
	} {
		view := ask[fleetView](t, c, "/api/members?"+query)
		must.Equal(t, query, namesOf(view.Items), want)
		must.Equal(t, "the members that need attention with "+query, namesOf(view.Attention.Items), "b")
	}
	tooLong := "/api/members?search=" + strings.Repeat("a", maxSearchBytes+1)
	expect(t, request(c, "GET", tooLong, ""), http.StatusBadRequest, "the limit is")
}

func TestEachCountIsTheSizeOfTheListWithThatValueSelected(t *testing.T) {
	c := start(t, mixedFleet())
	for _, query := range []string{"", "grant=workers", "label=site=paris", "link=none&group=active", "search=paris"} {
		counts := ask[fleetView](t, c, "/api/members?"+query).Counts
		must.Equal(t, "facets with "+query, len(counts), len(facets))

		for f, values := range counts {
			for _, count := range values {
				selected := must.Get(url.ParseQuery(query))
				if f != facetLabel {
					selected.Del(string(f))
				}
				selected.Add(string(f), count.Value)
				path := "/api/members?" + selected.Encode()
				must.Equal(t, path, count.Count, ask[fleetView](t, c, path).Total)
			}
		}
	}
	grants := ask[fleetView](t, c, "/api/members?grant=workers").Counts[facetGrant]
	must.Equal(t, "the grants that are offered", fmt.Sprint(grants), "[{edge 1} {workers 3}]")
}

func TestNamesComeBeforeHiddenFieldsInEveryOrder(t *testing.T) {
	members := []api.Member{active("042", 0), active("a", 0), active("b", 0), active("n042", 0), active("z042", 0)}
	members[1].ID, members[1].Key = "x042", "a"
	members[2].Key = "f042"
	c := start(t, &fakeServer{members: members})

	const path = "/api/members?search=042"
	must.Equal(t, "matches", namesOf(ask[fleetView](t, c, path).Items), "042 n042 z042 b:key a:ID")
	must.Equal(t, "reversed", namesOf(ask[fleetView](t, c, path+"&reverse=true").Items), "042 z042 n042 b:key a:ID")
}

func TestQueueNeverShowsAnotherKeysClaims(t *testing.T) {
	s := &fakeServer{members: []api.Member{pending("a", "first")}}
	c := start(t, s)
	listed := must.Get(c.fetchFleet(t.Context()))
	applicant := listed.applicants[0].item
	must.Contain(t, fmt.Sprint(c.claimsOf(t.Context(), listed, applicant)), "first", "9007199254740993")

	clear(listed.claims)
	s.locked(func() { s.members[0] = pending("a", "second") })
	must.Equal(t, "claims", len(c.claimsOf(t.Context(), listed, applicant)), 0)
}

func TestSelectAllLeavesOutContestedNamesAndStopsAtTheLimit(t *testing.T) {
	contested := pending("contested", "first")
	contested.Candidates = []api.Candidate{{Key: keyOf("second")}}
	s := &fakeServer{members: []api.Member{contested}}
	for i := range maxSelected + 3 {
		s.members = append(s.members, pending(fmt.Sprint("n", i), fmt.Sprint(i)))
	}

	selected := ask[selection](t, start(t, s), "/api/selectable")
	must.Equal(t, "selected", len(selected.Items), maxSelected)
	must.Equal(t, "left for a decision of their own", selected.NeedOwnDecision, 2)
	must.Equal(t, "over the limit", selected.OverLimit, 3)
}

func TestAuditSearchKeepsTheNewestEntriesUpToItsEnd(t *testing.T) {
	s, first := &fakeServer{}, time.Date(2026, 3, 3, 0, 0, 0, 0, time.UTC)
	for i := range maxAuditEntries + 5 {
		at := first.Add(time.Duration(i) * time.Second)
		s.entries = append(s.entries, api.AuditEntry{Time: at, Detail: fmt.Sprint(i)})
	}
	c := start(t, s)
	describe := func(query string) string {
		view := ask[auditView](t, c, "/api/audit?"+query)
		return fmt.Sprintf("%d from %s, %d omitted", view.Total, view.Items[0].Detail, view.Omitted)
	}

	must.Equal(t, "all", describe(""), "10000 from 10004, 5 omitted")
	must.Equal(t, "a period", describe("since=2026-03-03T00:00:01Z&until=2026-03-03T00:00:03Z"), "3 from 3, 0 omitted")
	expect(t, request(c, "GET", "/api/audit?since=noon", ""), http.StatusBadRequest, "Since", "is not a time")
	expect(t, request(c, "GET", "/api/audit?since=1h&until=2h", ""), http.StatusBadRequest, "earlier than Since")

	s.locked(func() { s.entries = append(s.entries, api.AuditEntry{Detail: "new"}) })
	lab.Await(t, "the new entry", func() error {
		if got := describe(""); got != "10000 from new, 6 omitted" {
			return errors.New(got)
		}
		return nil
	})
}

func TestHistoryOfAMemberLeavesOutOtherMachines(t *testing.T) {
	m := active("a", 0)
	before, after := m.JoinedAt.Add(-time.Second), m.JoinedAt.Add(time.Second)
	own, other := string(m.Key), string(keyOf("other"))
	for entry, want := range map[api.AuditEntry]bool{
		{Time: m.JoinedAt, Object: "member/a", Action: "replace"}:                      true,
		{Time: after, Object: "member/a", Action: "issue"}:                             true,
		{Time: before, Object: "member/a", Action: "issue"}:                            false,
		{Time: before, Object: "member/a", Action: "wait", Detail: "key " + own + ","}: true,
		{Time: after, Object: "member/a", Action: "deny", Detail: "key " + other}:      false,
		{Time: after, Object: "member/a", Action: "refuse", Actor: "key/" + own}:       true,
		{Time: after, Object: "member/a", Action: "refuse", Actor: "key/" + other}:     false,
		{Time: after, Object: "grant/g", Action: "refuse", UnverifiedName: "a"}:        false,
	} {
		must.Equal(t, fmt.Sprint(entry), isAbout(entry, &m), want)
	}
}

func TestExportedTextIsNeverAFormula(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1", `"=1`: `'"=1`, "＝1": "'＝1",
		"\t=1": `\t=1`, "a\r\n=1": `a\r\n=1`, "a;=1": "a;'=1", "a;;=1;@b": "a;;'=1;'@b",
		"site=paris": "site=paris", "worker-1": "worker-1", "": "",
	} {
		must.Equal(t, cell, asText(cell), want)
	}
}

func TestRefusedCredentialsDiscardAllDataForGood(t *testing.T) {
	s := mixedFleet()
	c := start(t, s)
	ask[fleetView](t, c, "/api/members")
	ask[auditView](t, c, "/api/audit")

	s.locked(func() { s.refusal = api.Errorf(api.CodeForbidden, "this key is not an administrator's") })
	_, err := c.fetchCaller(t.Context())
	must.Fail(t, err, api.CodeForbidden)
	s.locked(func() { s.refusal = nil })

	for _, path := range []string{"/api/members", "/api/members.csv", "/api/audit", "/api/queue"} {
		expect(t, request(c, "GET", path, ""), http.StatusForbidden, string(codeNoSession), "no longer accepts")
	}
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	must.Equal(t, "the console still has the members", c.fleet.value != nil, false)
	must.Equal(t, "audit searches", len(c.auditSearches.recent), 0)
}

func TestOldServerIsNamedAndNeverGetsAnUnpinnedRevocation(t *testing.T) {
	s := mixedFleet()
	s.isOld = true
	c := start(t, s)

	must.Equal(t, "may decide", ask[summary](t, c, "/api/summary").Caller.MayDecide, true)
	must.Contain(t, ask[fleetView](t, c, "/api/members").Incomplete, "too old")
	must.Equal(t, "the keysets' warning", ask[[]keysetView](t, c, "/api/keysets")[0].ServerTooOld, true)
	revocation := request(c, "POST", "/api/revoke", `{"name":"a","id":"1"}`)
	expect(t, revocation, http.StatusConflict, "too old", "muster revoke")
	expect(t, request(c, "GET", "/api/audit?grant=g", ""), http.StatusBadRequest, "too old", "leave Grant empty")
}
