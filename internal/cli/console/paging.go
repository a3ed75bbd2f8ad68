package console

import (
	"net/url"
	"strconv"
	"strings"
)

// listPage is one page of a longer list.
type listPage[T any] struct {
	Items []T `json:"items"`
	// Offset is the number of items on earlier pages.
	Offset int `json:"offset"`
	// Total is the number of items on all pages.
	Total int `json:"total"`
	// Size is the number of items on a full page.
	Size int `json:"size"`
}

// paginate returns the page that the query asks for, or the nearest page that exists. Pages count from zero.
func paginate[T any](all []T, query url.Values, size int) listPage[T] {
	requested, _ := strconv.Atoi(query.Get("page")) // The default is the first page.
	last := (len(all) - 1) / size
	offset := max(min(requested, last), 0) * size
	end := min(offset+size, len(all))

	return listPage[T]{
		Items:  append([]T{}, all[offset:end]...), // An empty page is [] in JSON, and not null.
		Offset: offset,
		Total:  len(all),
		Size:   size,
	}
}

// search holds the words in the search box, in lower case.
type search []string

func parseSearch(query url.Values) search {
	return strings.Fields(strings.ToLower(query.Get("search")))
}

// matches reports whether every word occurs in at least one of the fields. It ignores case.
func (s search) matches(fields ...string) bool {
	if len(s) == 0 {
		return true
	}

	text := strings.ToLower(strings.Join(fields, " "))
	for _, word := range s {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}
