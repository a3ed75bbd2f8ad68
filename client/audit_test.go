package client

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/must"
)

func TestAuditLogFollowsTheCursorPastAnEmptyPage(t *testing.T) {
	pages := map[string]api.AuditPage{
		"":  {Items: []api.AuditEntry{{Sequence: 1}}, After: api.AuditCursor{"s": "1"}, More: true},
		"1": {After: api.AuditCursor{"s": "5"}, More: true},
		"5": {Items: []api.AuditEntry{{Sequence: 6}}},
	}
	c, _ := connect(t, func(w http.ResponseWriter, r *http.Request) {
		var query api.AuditQuery
		must.Do(json.NewDecoder(r.Body).Decode(&query))
		if query.Actor != "alice" {
			t.Errorf("the query has lost its filter: %+v", query)
		}
		writeJSON(w, pages[query.After["s"]])
	})

	entries := must.Get(c.AuditLog(t.Context(), api.AuditFilter{Actor: "alice"}))

	if want := []api.AuditEntry{{Sequence: 1}, {Sequence: 6}}; !slices.Equal(entries, want) {
		t.Errorf("got %v, want %v", entries, want)
	}
}

// newLinks returns a valid chain of five entries. Chains with different actors have different hashes.
func newLinks(actor string) []api.AuditLink {
	var links []api.AuditLink
	var head audit.Head
	for i := range 5 {
		entry := fmt.Appendf(nil, `{"actor":%q,"detail":"%d"}`, actor, i)
		head = head.Append(entry).Head
		links = append(links, api.AuditLink{Sequence: head.Sequence, Hash: head.Hash, Entry: entry})
	}
	return links
}

func headAt(link api.AuditLink) api.AuditHead {
	return api.AuditHead{Server: "s", Sequence: link.Sequence, Hash: link.Hash}
}

// serveChain serves the links of server "s", two on each page. Each request for the list of chains gets the next of
// the given versions, and the last version is repeated.
func serveChain(links []api.AuditLink, versions ...api.AuditChain) http.HandlerFunc {
	var listed atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == api.PathAuditChains {
			version := min(int(listed.Add(1)), len(versions)) - 1
			writeJSON(w, api.List[api.AuditChain]{Items: versions[version : version+1]})
			return
		}
		start, _ := strconv.Atoi(r.URL.Query().Get("after")) // the first page starts at 0
		end := min(start+2, len(links))
		page := api.List[api.AuditLink]{Items: links[start:end]}
		if end < len(links) {
			page.Next = strconv.Itoa(end)
		}
		writeJSON(w, page)
	}
}

func TestVerifyAuditAcceptsAnIntactChain(t *testing.T) {
	links := newLinks("alice")
	whole := api.AuditChain{AuditHead: headAt(links[4])}
	earlier := api.AuditChain{AuditHead: headAt(links[2])}
	trimmed := api.AuditChain{AuditHead: headAt(links[4]), Trimmed: headAt(links[1])}

	for name, test := range map[string]struct {
		handler http.HandlerFunc
		want    api.AuditChain
	}{
		"whole":                            {serveChain(links, whole), whole},
		"entries added during the check":   {serveChain(links, earlier), earlier},
		"entries expired before":           {serveChain(links[2:], trimmed), trimmed},
		"entries expired during the check": {serveChain(links[2:], whole, trimmed), trimmed},
	} {
		c, _ := connect(t, test.handler)
		chains, err := c.VerifyAudit(t.Context(), []api.AuditHead{headAt(links[1]), headAt(links[2])})
		if err != nil || !slices.Equal(chains, []api.AuditChain{test.want}) {
			t.Errorf("%s: got %v, %v", name, chains, err)
		}
	}
}

func TestVerifyAuditNamesWhatIsWrongWithAChain(t *testing.T) {
	links, rewritten := newLinks("alice"), newLinks("bob")
	changed := slices.Clone(links)
	changed[2].Entry = rewritten[2].Entry

	whole := api.AuditChain{AuditHead: headAt(links[4])}
	trimmed := api.AuditChain{AuditHead: headAt(links[4]), Trimmed: headAt(links[3])}
	otherServer := api.AuditChain{AuditHead: api.AuditHead{Server: "other"}}

	for want, handler := range map[string]http.HandlerFunc{
		"entry 3 was changed":     serveChain(changed, whole),
		"entry 2 was changed":     serveChain(slices.Concat(links[:1], links[2:]), whole),
		"do not lead to its head": serveChain(links[:4], whole),
		"was cut":                 serveChain(links[:2], api.AuditChain{AuditHead: headAt(links[1])}),
		"was rewritten":           serveChain(rewritten, api.AuditChain{AuditHead: headAt(rewritten[4])}),
		"no longer has entry 3":   serveChain(links[4:], trimmed),
		"is gone":                 serveChain(nil, otherServer),
	} {
		c, _ := connect(t, handler)
		_, err := c.VerifyAudit(t.Context(), []api.AuditHead{headAt(links[2])})
		must.Fail(t, err, "", "server s", want)
	}
}
