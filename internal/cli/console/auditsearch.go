package console

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/cli/moment"
	"github.com/muster-k8s/muster/internal/cli/skew"
)

const (
	// maxAuditEntries is how many of the newest matching entries a search keeps.
	maxAuditEntries = 10_000
	// maxAuditSearches is how many searches the console remembers.
	maxAuditSearches = 8
	// auditSearchLifetime is how long a search is remembered after its last use. A filter such as "since 2h" means
	// another moment when the user comes back to it.
	auditSearchLifetime = time.Minute
)

// auditCriteria are the filters of a search, as the user typed them.
type auditCriteria struct {
	member, grant, actor, action, since, until string
}

// auditResult has the entries that a search has found.
type auditResult struct {
	// entries has the oldest first.
	entries []api.AuditEntry
	// omitted counts the older entries that also match.
	omitted int
}

// auditSearch follows the audit log. The server reads its whole log only for the first fetch, and each later fetch
// continues from there.
type auditSearch struct {
	server   *client.Client
	criteria auditCriteria
	filter   api.AuditFilter
	until    moment.Value
	results  *source[auditResult]
	lastUsed time.Time

	mu     sync.Mutex
	cursor api.AuditCursor
	found  auditResult
}

func newAuditSearch(server *client.Client, criteria auditCriteria) (*auditSearch, error) {
	since, err := parseMoment("Since", criteria.since)
	if err != nil {
		return nil, err
	}
	until, err := parseMoment("Until", criteria.until)
	if err != nil {
		return nil, err
	}
	if !until.IsZero() && until.End().Before(since.Time) {
		return nil, api.Errorf(api.CodeInvalid, "Until is earlier than Since, so no entry can match")
	}

	s := &auditSearch{server: server, criteria: criteria, until: until}
	s.results = &source[auditResult]{fetch: s.fetch, pace: followPace}
	s.filter = api.AuditFilter{
		Actor:  criteria.actor,
		Action: strings.ToLower(criteria.action),
		Grant:  strings.ToLower(criteria.grant),
		Since:  since.Time,
	}
	if criteria.member != "" {
		s.filter.Object = "member/" + strings.ToLower(criteria.member)
	}
	return s, nil
}

func parseMoment(field, text string) (parsed moment.Value, _ error) {
	if text == "" {
		return parsed, nil
	}
	if err := parsed.Set(text); err != nil {
		return parsed, api.Errorf(api.CodeInvalid, "%s: %v", field, err)
	}
	return parsed, nil
}

func (s *auditSearch) fetch(ctx context.Context) (auditResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	for {
		page, err := s.server.AuditPage(ctx, api.AuditQuery{AuditFilter: s.filter, After: s.cursor})
		if err != nil {
			// A server that was down may have been restored from a backup, and the cursor would then skip entries.
			// A search that has only run out of time continues at the next fetch.
			if ctx.Err() == nil {
				s.cursor, s.found = nil, auditResult{}
			}
			return auditResult{}, explainOldAuditLog(err)
		}

		s.add(page.Items)
		s.cursor = page.After
		if !page.More {
			return s.found, nil
		}
	}
}

// explainOldAuditLog replaces the error of a server that does not know the filter by grant.
func explainOldAuditLog(err error) error {
	if !skew.IsUnknownField(err) {
		return err
	}
	return api.Errorf(api.CodeInvalid, "the server is too old to record the grants of audit entries").
		WithHint("leave Grant empty, or upgrade the server")
}

// add only appends to the entries, so the results that have been returned do not change.
func (s *auditSearch) add(entries []api.AuditEntry) {
	for _, entry := range entries {
		if s.until.IsZero() || !entry.Time.After(s.until.End()) {
			// The page does not show documents, which can be large.
			entry.Old, entry.New = api.AuditDocument{}, api.AuditDocument{}
			s.found.entries = append(s.found.entries, entry)
		}
	}

	excess := max(len(s.found.entries)-maxAuditEntries, 0)
	s.found.entries = s.found.entries[excess:]
	s.found.omitted += excess
}

// auditSearches holds the searches that the page has asked for lately.
type auditSearches struct {
	server *client.Client

	mu sync.Mutex
	// recent has the search that was used last at the end.
	recent []*auditSearch
}

// get returns the source of the entries that meet the criteria.
func (a *auditSearches) get(criteria auditCriteria) (*source[auditResult], error) {
	a.mu.Lock()
	defer a.mu.Unlock()

	now := wallClock()
	for len(a.recent) > 0 && now.Sub(a.recent[0].lastUsed) > auditSearchLifetime {
		a.dropOldest()
	}

	search, err := a.take(criteria)
	if err != nil {
		return nil, err
	}
	search.lastUsed = now
	a.recent = append(a.recent, search)
	if len(a.recent) > maxAuditSearches {
		a.dropOldest()
	}
	return search.results, nil
}

// take removes a search from the list and returns it, or returns a new search.
func (a *auditSearches) take(criteria auditCriteria) (*auditSearch, error) {
	i := slices.IndexFunc(a.recent, func(s *auditSearch) bool { return s.criteria == criteria })
	if i < 0 {
		return newAuditSearch(a.server, criteria)
	}

	search := a.recent[i]
	a.recent = slices.Delete(a.recent, i, i+1)
	return search, nil
}

func (a *auditSearches) dropOldest() {
	a.recent[0].results.clear()
	a.recent = slices.Delete(a.recent, 0, 1)
}

func (a *auditSearches) clear() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.recent) > 0 {
		a.dropOldest()
	}
}
