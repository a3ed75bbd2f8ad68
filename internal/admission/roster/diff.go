package roster

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// diff names the fields in which two specs differ, and gives a line for each
// value that goes and each that comes.
func diff[T api.GrantSpec | api.InvitationSpec](before, after T) (fields, lines []string) {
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

func fieldsOf[T api.GrantSpec | api.InvitationSpec](spec T) map[string]json.RawMessage {
	var raw bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false) // rules are full of && and >
	fields := map[string]json.RawMessage{}
	// A spec came as JSON, and so has that form.
	if encoder.Encode(spec) == nil && json.Unmarshal(raw.Bytes(), &fields) == nil {
		maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "{}" || string(value) == `""` })
	}
	return fields
}
