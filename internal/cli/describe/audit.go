package describe

import (
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// Actor shortens a key's ID to its fingerprint, which is how every other command shows a key.
func Actor(actor string) string {
	if id, isKey := strings.CutPrefix(actor, "key/"); isKey && api.KeyID(id).Valid() {
		return "key/" + api.KeyID(id).Short()
	}
	return actor
}

// maxRefusedJoins is how many refused joins a member's description has.
const maxRefusedJoins = 5

// LatestRefusedJoins returns the latest refused joins, from the audit entries about a name.
func LatestRefusedJoins(name string, entries []api.AuditEntry) []api.AuditEntry {
	var refused []api.AuditEntry
	for _, entry := range entries {
		// An entry whose object is the member is about a request of the member itself.
		if entry.Action == string(audit.Refuse) && entry.Object != "member/"+name {
			refused = append(refused, entry)
		}
	}
	return refused[max(len(refused)-maxRefusedJoins, 0):]
}

// RefusedJoins returns the table of refused joins.
func RefusedJoins(refused []api.AuditEntry) Section {
	table := Section{Headings: []string{"REFUSED JOIN", "KEY", "UNDER", "FROM", "REASON"}}
	for _, e := range refused {
		table.row(display.Timestamp(e.Time), Actor(e.Actor), e.Object, e.From, e.Detail)
	}
	return table
}
