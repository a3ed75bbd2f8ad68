package console

import (
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/describe"
)

const entriesPerPage = 50

// auditRow is an audit entry as `muster audit log` prints it.
type auditRow struct {
	Time   time.Time `json:"time"`
	Actor  string    `json:"actor"`
	Action string    `json:"action"`
	Object string    `json:"object"`
	From   string    `json:"from"`
	Detail string    `json:"detail"`
}

func newAuditRow(e api.AuditEntry) auditRow {
	return auditRow{
		Time: e.Time, Actor: describe.Actor(e.Actor), Action: e.Action, Object: e.Object,
		From: e.From, Detail: e.Detail,
	}
}

// auditView is the content of the Audit view.
type auditView struct {
	listPage[auditRow]
	// Omitted counts the older entries that match the filters, and that the list and its search leave out.
	Omitted int `json:"omitted"`
}

func (c *Console) audit(q *query) (auditView, error) {
	rows, omitted, err := c.selectAuditRows(q)
	return auditView{listPage: paginate(rows, q.Get("page"), entriesPerPage), Omitted: omitted}, err
}

// selectAuditRows returns the entries that match the query's filters and its search, newest first.
func (c *Console) selectAuditRows(q *query) (rows []auditRow, omitted int, _ error) {
	words, err := parseSearch(q)
	if err != nil {
		return nil, 0, err
	}
	field := func(name string) string { return strings.TrimSpace(q.Get(name)) }
	results, err := c.auditSearches.get(auditCriteria{
		member: field("name"), grant: field("grant"), actor: field("actor"), action: field("action"),
		since: field("since"), until: field("until"),
	})
	if err != nil {
		return nil, 0, err
	}
	result, err := read(q, results)
	if err != nil {
		return nil, 0, err
	}

	// A filter such as "since 2h" moves on while the view is open. The search has already checked its form.
	since, _ := parseMoment("Since", field("since"))
	for _, e := range slices.Backward(result.entries) {
		if e.Time.Before(since.Time) {
			continue
		}
		if _, matches := words.match(newSearchable(e.Object, e.Actor, e.Action, e.From, e.Detail)); matches {
			rows = append(rows, newAuditRow(e))
		}
	}
	return rows, result.omitted, nil
}
