package records

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Page selects part of a collection.
type Page struct {
	// After is the last name of the previous page.
	After string
	Limit int
	// Members filters a list of members. Other collections ignore it.
	Members api.MemberFilter
}

// Collection presents the records of a table as items of the admin API.
type Collection[Record, Item any] struct {
	Table ledger.Table[Record]
	// Kind is what messages call one item.
	Kind string
	// Show returns the item for a record, or nil if the record is not to be shown.
	Show func(*ledger.Tx, *Record) *Item
}

// List returns one page of the items.
func (c Collection[Record, Item]) List(ctx context.Context, l *ledger.Ledger, page Page) (api.List[Item], error) {
	list := api.List[Item]{Items: []Item{}}
	err := l.View(ctx, func(tx *ledger.Tx) error {
		last := ""
		for name, record := range c.Table.Scan(tx, page.After) {
			if len(list.Items) == page.Limit {
				list.Next = last
				break
			}
			if item := c.Show(tx, record); item != nil {
				list.Items = append(list.Items, *item)
			}
			last = name
		}
		return nil
	})
	return list, err
}

// Get returns the named item, or [NotFound].
func (c Collection[Record, Item]) Get(ctx context.Context, l *ledger.Ledger, name string) (*Item, error) {
	var item *Item
	err := l.View(ctx, func(tx *ledger.Tx) error {
		if record := c.Table.Get(tx, name); record != nil {
			item = c.Show(tx, record)
		}
		if item == nil {
			return NotFound(c.Kind, name)
		}
		return nil
	})
	return item, err
}

// NotFound returns the error for an administrator who names a record that does not exist.
func NotFound(kind, name string) error {
	return api.Errorf(api.CodeNotFound, "there is no %s %.70q", kind, name).
		WithHint("list them with `muster get %ss`", kind)
}
