package console

import "strconv"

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

// paginate returns the page with the given number, or the nearest page that exists. Pages count from zero.
func paginate[T any](all []T, number string, size int) listPage[T] {
	requested, _ := strconv.Atoi(number) // The default is the first page.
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
