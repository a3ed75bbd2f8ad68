package console

import (
	"cmp"
	"maps"
	"slices"
)

// facet is a property by which a list can be filtered and counted. Its value is the name of the query's parameter.
type facet string

const (
	facetGroup   facet = "group"
	facetGrant   facet = "grant"
	facetVersion facet = "version"
	facetLink    facet = "link"
	// facetLabel has values of the form KEY=VALUE. A query may have several, and an item must have all of them.
	facetLabel facet = "label"
)

var facets = []facet{facetGroup, facetGrant, facetVersion, facetLink, facetLabel}

// maxFacetValues is how many values of one facet the page offers. A label may differ on every machine.
const maxFacetValues = 200

// trait is one value of a facet.
type trait struct {
	facet facet
	value string
}

// traitsOf returns a trait for each value.
func traitsOf(f facet, values ...string) []trait {
	traits := make([]trait, len(values))
	for i, value := range values {
		traits[i] = trait{facet: f, value: value}
	}
	return traits
}

// indexed is an item, together with what filters and searches look at.
type indexed[T any] struct {
	item   T
	traits []trait
	text   searchable
}

// match is an item that a query selects.
type match[T any] struct {
	item *T
	relevance
}

// facetCount says how many items the list would have with a value selected.
type facetCount struct {
	Value string `json:"value"`
	Count int    `json:"count"`
}

// filtered is the result of a query.
type filtered[T any] struct {
	// matches has the best matches first. Matches that are equally good keep the order of the index.
	matches []match[T]
	counts  map[facet][]facetCount
}

// filter returns the items that have every trait and every word of the query.
func filter[T any](q *query, index []indexed[T]) (filtered[T], error) {
	words, err := parseSearch(q)
	if err != nil {
		return filtered[T]{}, err
	}
	var wanted []trait
	for _, f := range facets {
		wanted = append(wanted, traitsOf(f, q.Values[string(f)]...)...)
	}

	var matches []match[T]
	counts := map[trait]int{}
	for i := range index {
		entry := &index[i]
		relevance, isFound := words.match(entry.text)
		if !isFound {
			continue
		}

		hasTrait := func(t trait) bool { return slices.Contains(entry.traits, t) }
		missing := slices.DeleteFunc(slices.Clone(wanted), hasTrait)
		if len(missing) == 0 {
			matches = append(matches, match[T]{item: &entry.item, relevance: relevance})
		}
		for _, t := range entry.traits {
			if wouldMatchWith(t, missing) {
				counts[t]++
			}
		}
	}

	slices.SortStableFunc(matches, func(a, b match[T]) int { return cmp.Compare(a.rank, b.rank) })
	return filtered[T]{matches: matches, counts: listCounts(counts)}, nil
}

// wouldMatchWith reports whether an item that lacks the missing traits would match if the user selected one of its own
// traits. A new label is added to the selected labels. A value of any other facet replaces the selected value.
func wouldMatchWith(selected trait, missing []trait) bool {
	if len(missing) == 0 {
		return true
	}
	return len(missing) == 1 && missing[0].facet == selected.facet && selected.facet != facetLabel
}

// listCounts returns the most frequent values of each facet, in alphabetical order.
func listCounts(counts map[trait]int) map[facet][]facetCount {
	byFrequency := func(a, b trait) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a.value, b.value))
	}

	lists := map[facet][]facetCount{}
	for _, t := range slices.SortedFunc(maps.Keys(counts), byFrequency) {
		if len(lists[t.facet]) < maxFacetValues {
			lists[t.facet] = append(lists[t.facet], facetCount{Value: t.value, Count: counts[t]})
		}
	}
	for _, list := range lists {
		slices.SortFunc(list, func(a, b facetCount) int { return cmp.Compare(a.Value, b.Value) })
	}
	return lists
}
