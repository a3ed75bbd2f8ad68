package ledger

import (
	"sync"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// Cache keeps what is costly to build from a table's records. Each Get asks
// the store for the record's revision, so it is never out of date.
type Cache[T, V any] struct {
	Table Table[T]
	Build func(*T) (*V, error)

	mu    sync.Mutex
	built map[string]cached[V]
}

type cached[V any] struct {
	revision store.Revision
	value    *V
}

// Get returns the value for the stored record, or nil if there is none. While
// the record is unchanged, it returns the same pointer. Call it before tx
// writes that record.
func (c *Cache[T, V]) Get(tx *Tx, name string) (*V, error) {
	revision := c.Table.Revision(tx, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if last, ok := c.built[name]; ok && last.revision == revision {
		return last.value, nil
	}
	record := c.Table.Get(tx, name)
	if record == nil {
		if tx.err == nil {
			delete(c.built, name)
		}
		return nil, nil
	}
	value, err := c.Build(record)
	if err == nil {
		if c.built == nil {
			c.built = map[string]cached[V]{}
		}
		c.built[name] = cached[V]{revision, value}
	}
	return value, err
}
