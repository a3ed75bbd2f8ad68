package keyset

import (
	"context"

	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Read is [Ring.Get] for a caller that has no transaction.
func (r *Ring) Read(ctx context.Context, l *ledger.Ledger, name string) (*Keyset, error) {
	var k *Keyset
	err := l.View(ctx, func(tx *ledger.Tx) (err error) {
		k, err = r.Get(tx, name)
		return err
	})
	return k, err
}
