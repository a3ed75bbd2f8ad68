// Package describe turns members into text for people. The command line prints that text, and the console shows it, so
// the two cannot disagree.
//
// The text may contain anything that a member chose. Whoever shows it must escape control characters.
package describe

// Section is a table, or a list of fields.
type Section struct {
	// Headings is empty for a list of fields, in which each row is a label and a value.
	Headings []string   `json:"headings,omitempty"`
	Rows     [][]string `json:"rows"`
}

func (s *Section) row(cells ...string) { s.Rows = append(s.Rows, cells) }

// field adds a label and its value, unless the value is empty.
func (s *Section) field(label, value string) {
	if value != "" {
		s.row(label, value)
	}
}
