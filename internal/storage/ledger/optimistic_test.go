package ledger

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/must"
)

type counted struct {
	store.Store
	gets atomic.Int64
}

func (c *counted) Get(ctx context.Context, key string) (store.Entry, error) {
	c.gets.Add(1)
	return c.Store.Get(ctx, key)
}

func TestCachedReadsSaveRoundTripsAndStaleOnesDecideNothing(t *testing.T) {
	other, s := open(t)
	remote := &counted{Store: s}
	l := Open(remote, "b", time.Now)
	defer l.Close()
	l.EnableReadCache()
	must.Do(l.UpdateOptimisticNew(t.Context(), increment("n")))
	must.Do(l.UpdateOptimistic(t.Context(), increment("n")))
	must.Equal(t, "reads", remote.gets.Load(), 0)

	must.Do(other.Update(t.Context(), increment("n")))
	must.Do(l.UpdateOptimistic(t.Context(), increment("n")))
	must.Equal(t, "the number after a write on a stale read", value(t, other, "n"), 4)

	must.Do(other.Update(t.Context(), increment("new")))
	must.Do(l.UpdateOptimisticNew(t.Context(), func(tx *Tx) error {
		if numbers.Get(tx, "new") == nil {
			return errors.New("a refusal on a stale read")
		}
		return nil
	}))

	seen := 0
	must.Do(other.Update(t.Context(), increment("n")))
	must.Do(l.UpdateOptimistic(t.Context(), func(tx *Tx) error {
		seen = *numbers.Get(tx, "n")
		return nil
	}))
	must.Equal(t, "the number that a read alone ends on", seen, 5)

	writeAndRefuse := func(tx *Tx) error { return errors.Join(increment("n")(tx), errors.New("refused")) }
	must.Fail(t, l.UpdateOptimistic(t.Context(), writeAndRefuse), "", "refused")
	must.Equal(t, "the number after a refusal", value(t, other, "n"), 5)
}

func TestAbandonedTransactionWritesNothingAndIsNotRepeated(t *testing.T) {
	other, s := open(t)
	l := Open(s, "b", time.Now)
	defer l.Close()
	l.EnableReadCache()

	type updateFunc func(context.Context, func(*Tx) error) error
	for name, update := range map[string]updateFunc{"plain": l.Update, "cached": l.UpdateOptimistic} {
		attempts := 0
		err := update(t.Context(), func(tx *Tx) error {
			attempts++
			must.Do(increment(name)(tx))
			if attempts == 1 {
				must.Do(other.Update(t.Context(), increment(name))) // After any other error, this would cause a retry.
			}
			return ErrAbandoned
		})

		must.Equal(t, name+": the error is ErrAbandoned", errors.Is(err, ErrAbandoned), true)
		must.Equal(t, name+": attempts", attempts, 1)
		must.Equal(t, name+": the number", value(t, other, name), 1)
	}
}
