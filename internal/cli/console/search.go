package console

import (
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
)

// maxSearchBytes limits the text of a search, because each word is compared with every member.
const maxSearchBytes = 500

// search holds the words in the search box, in lower case.
type search []string

func parseSearch(q *query) (search, error) {
	text := q.Get("search")
	if len(text) > maxSearchBytes {
		return nil, api.Errorf(api.CodeInvalid,
			"the search has %d bytes, and the limit is %d", len(text), maxSearchBytes)
	}
	return strings.Fields(strings.ToLower(text)), nil
}

// searchField is one text that a search looks in.
type searchField struct {
	// label names a field that the list does not show, so that the page can say why an item matches.
	label string
	// text is in lower case.
	text string
}

// searchable is all the text of one item, with the name first and the least telling field last.
type searchable []searchField

func newSearchable(name string, shown ...string) searchable {
	return searchable{{text: strings.ToLower(name)}, {text: strings.ToLower(strings.Join(shown, " "))}}
}

// with adds a field that the list does not show.
func (s searchable) with(label, text string) searchable {
	return append(s, searchField{label: label, text: strings.ToLower(text)})
}

// relevance says how well an item matches a search.
type relevance struct {
	// rank is lowest for the best match.
	rank int
	// hiddenField is the label of the least telling field that a word needed, if the list does not show that field.
	hiddenField string
}

// match reports whether each word occurs in one of the fields. The exact name ranks first, and the other items rank by
// the least telling field that they need. So a name comes before an ID that happens to have the same digits.
func (s search) match(fields searchable) (_ relevance, matches bool) {
	if len(s) == 1 && s[0] == fields[0].text {
		return relevance{rank: -1}, true
	}

	last := 0
	for _, word := range s {
		i := slices.IndexFunc(fields, func(field searchField) bool { return strings.Contains(field.text, word) })
		if i < 0 {
			return relevance{}, false
		}
		last = max(last, i)
	}
	return relevance{rank: last, hiddenField: fields[last].label}, true
}
