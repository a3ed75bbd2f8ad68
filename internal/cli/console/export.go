package console

import (
	"encoding/csv"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// csvTable is a list for export. Its first row has the headings.
type csvTable [][]string

// handleExport returns a handler that sends every page of a list as CSV.
func handleExport(list func(*query) (csvTable, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		rows, err := runQuery(w, r, list)
		if err != nil {
			writeError(w, err)
			return
		}
		for _, row := range rows {
			for i, cell := range row {
				row[i] = asText(cell)
			}
		}

		w.Header().Set("Content-Type", "text/csv; charset=utf-8")
		writer := csv.NewWriter(w)
		writer.UseCRLF = true
		_ = writer.WriteAll(rows) // This fails only if the browser has disconnected.
	}
}

// formulaStart matches where a spreadsheet could take text for a formula: at the start of a cell, and after a
// semicolon, at which spreadsheets in many languages split cells. The last four characters are the full-width forms.
var formulaStart = regexp.MustCompile(`(^|;)([ "]*[=+\-@＝＋－＠])`)

// asText escapes control characters, and puts an apostrophe before anything that a spreadsheet would evaluate.
func asText(cell string) string {
	return formulaStart.ReplaceAllString(display.Printable(cell), "$1'$2")
}

// csvTime returns "" for the zero time.
func csvTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return display.Timestamp(t)
}

func (c *Console) exportMembers(q *query) (csvTable, error) {
	f, err := read(q, c.fleet)
	if err != nil {
		return nil, err
	}
	rows, _, err := selectMembers(q, f)

	table := csvTable{{
		"name", "state", "health", "grant", "link", "version", "synced", "expires", "labels", "subject", "fingerprint",
		"id", "attention", "fix",
	}}
	for _, row := range rows {
		var reasons, fixes []string
		for _, concern := range row.Concerns {
			reasons = append(reasons, concern.Reason)
			fixes = append(fixes, concern.Fix)
		}

		m := row.member
		table = append(table, []string{
			m.Name, string(m.State), row.Health, m.Grant, string(row.Link), m.Version, csvTime(m.SyncedAt),
			csvTime(row.ExpiresAt), m.Labels.String(), m.Subject, m.Fingerprint, m.ID,
			strings.Join(reasons, " | "), strings.Join(fixes, " | "),
		})
	}
	return table, err
}

func (c *Console) exportQueue(q *query) (csvTable, error) {
	f, err := read(q, c.fleet)
	if err != nil {
		return nil, err
	}
	applicants, _, err := selectApplicants(q, f)

	table := csvTable{{"name", "request", "fingerprint", "grant", "evidence", "issuer", "subject", "since", "reason"}}
	for _, a := range applicants {
		key := a.Key
		table = append(table, []string{
			a.Member, string(a.Request), key.Fingerprint, key.Grant, string(key.Evidence), key.Issuer, key.Subject,
			csvTime(key.Since), a.Reason,
		})
	}
	return table, err
}

func (c *Console) exportAudit(q *query) (csvTable, error) {
	rows, _, err := c.selectAuditRows(q)

	table := csvTable{{"time", "actor", "action", "object", "from", "detail"}}
	for _, row := range rows {
		table = append(table, []string{csvTime(row.Time), row.Actor, row.Action, row.Object, row.From, row.Detail})
	}
	return table, err
}
