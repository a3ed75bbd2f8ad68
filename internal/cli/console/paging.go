package console

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// part is one page of a longer list.
type part[T any] struct {
	Items []T `json:"items"`
	// Offset counts the items before these, of Total, and Size those of a full page.
	Offset int `json:"offset"`
	Total  int `json:"total"`
	Size   int `json:"size"`
}

// cut returns the page that the query asks for, or the nearest that exists.
func cut[T any](all []T, query url.Values, size int) part[T] {
	number, _ := strconv.Atoi(query.Get("page")) // the first, by default
	offset := max(min(number, (len(all)-1)/size), 0) * size
	return part[T]{Items: append([]T{}, all[offset:min(offset+size, len(all))]...), Offset: offset, Total: len(all), Size: size}
}

// search is words that must all occur, in any case.
type search []string

func searchOf(query url.Values) search { return strings.Fields(strings.ToLower(query.Get("search"))) }

func (s search) finds(fields ...string) bool {
	if len(s) == 0 {
		return true
	}
	all := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(s, func(word string) bool { return !strings.Contains(all, word) })
}
