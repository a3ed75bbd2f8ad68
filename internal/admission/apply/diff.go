package apply

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// spec is the spec of any kind of document.
type spec interface {
	api.GrantSpec | api.InvitationSpec
}

// diff returns the names of the top-level fields in which two specs differ. It also returns one line for each value
// that is removed, and one for each value that is added.
func diff[T spec](before, after T) (fields, lines []string) {
	old, next := fieldsOf(before), fieldsOf(after)
	all := maps.Clone(old)
	maps.Copy(all, next)

	for _, field := range slices.Sorted(maps.Keys(all)) {
		if bytes.Equal(old[field], next[field]) {
			continue
		}
		fields = append(fields, field)
		if value, ok := old[field]; ok {
			lines = append(lines, "- "+field+": "+string(value))
		}
		if value, ok := next[field]; ok {
			lines = append(lines, "+ "+field+": "+string(value))
		}
	}
	return fields, lines
}

// fieldsOf returns the JSON of each top-level field that is not empty.
func fieldsOf[T spec](s T) map[string]json.RawMessage {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // Rules contain && and >, which must stay readable.

	// Neither call can fail, because every spec was decoded from JSON.
	fields := map[string]json.RawMessage{}
	_ = encoder.Encode(s)
	_ = json.Unmarshal(encoded.Bytes(), &fields)

	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool {
		return string(value) == "{}" || string(value) == `""`
	})
	return fields
}
