package console

import (
	"cmp"
	"slices"
	"time"
)

// rowsPerPage is small, because drawing the rows takes most of the time of a search.
const rowsPerPage = 50

// summary is what the page shows in its header.
type summary struct {
	Caller caller `json:"caller"`
	// Waiting counts the keys that wait for a decision, and Attention counts the members that need attention.
	Waiting   int `json:"waiting"`
	Attention int `json:"attention"`
}

func (c *Console) summary(q *query) (summary, error) {
	administrator, err := read(q, c.caller)
	if err != nil {
		return summary{}, err
	}
	f, err := read(q, c.fleet)
	if err != nil {
		return summary{}, err
	}
	return summary{Caller: administrator, Waiting: len(f.applicants), Attention: len(f.attention)}, nil
}

// fleetView is the content of the Fleet view.
type fleetView struct {
	listPage[memberRow]
	Counts map[facet][]facetCount `json:"counts"`
	// Attention ignores the search and the filters, so that they cannot hide a member that needs attention.
	Attention listPage[memberRow] `json:"attention"`
	// Incomplete says why Attention may lack some members, if it may.
	Incomplete string `json:"incomplete,omitempty"`
}

func (c *Console) members(q *query) (fleetView, error) {
	f, err := read(q, c.fleet)
	if err != nil {
		return fleetView{}, err
	}
	rows, counts, err := selectMembers(q, f)
	return fleetView{
		listPage:   paginate(rows, q.Get("page"), rowsPerPage),
		Counts:     counts,
		Attention:  paginate(f.attention, q.Get("attentionPage"), rowsPerPage),
		Incomplete: f.incomplete,
	}, err
}

// selectMembers returns the rows that the query selects. The best matches of a search come first, and the query's
// order applies among matches that are equally good.
func selectMembers(q *query, f *fleet) ([]memberRow, map[facet][]facetCount, error) {
	result, err := filter(q, f.members)
	if err != nil {
		return nil, nil, err
	}

	direction := 1
	if q.Get("reverse") == "true" {
		direction = -1
	}
	column := q.Get("sort")
	slices.SortFunc(result.matches, func(a, b match[memberRow]) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), direction*compareRows(column, a.item, b.item))
	})

	rows := make([]memberRow, len(result.matches))
	for i, found := range result.matches {
		rows[i] = *found.item
		rows[i].MatchedIn = found.hiddenField
	}
	return rows, result.counts, nil
}

// compareRows compares two rows by a column, and then by name.
func compareRows(column string, a, b *memberRow) int {
	var order int
	switch column {
	case "state":
		order = cmp.Compare(a.State, b.State)
	case "health":
		order = cmp.Compare(a.Health, b.Health)
	case "grant":
		order = cmp.Compare(a.Grant, b.Grant)
	case "link":
		order = cmp.Compare(a.Link, b.Link)
	case "version":
		order = cmp.Compare(a.Version, b.Version)
	case "synced":
		order = compareTimes(a.SyncedAt, b.SyncedAt)
	case "expires":
		order = compareTimes(a.ExpiresAt, b.ExpiresAt)
	}
	return cmp.Or(order, cmp.Compare(a.Name, b.Name))
}

// compareTimes puts the zero time, which means "never", last.
func compareTimes(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}
