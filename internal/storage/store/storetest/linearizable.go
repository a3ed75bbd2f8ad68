package storetest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// The model has a few keys, so that clients often meet. No value is written
// twice, so a value stands for its revision.
var modelKeys = [...]string{"l/a", "l/b", "l/c"}

type contents [len(modelKeys)]string

// operation is a call and its result.
type operation struct {
	// saw holds the values that a read returned, or that a commit checked.
	saw map[int]string
	// writes is nil for a read.
	writes map[int]string
	// conflicted and unknown are the ways in which a commit can fail.
	conflicted, unknown bool
}

var model = porcupine.NondeterministicModel{
	Init: func() []any { return []any{contents{}} },
	Step: func(state, input, _ any) []any {
		before, op := state.(contents), input.(operation)
		holds, after := true, before
		for key, value := range op.saw {
			holds = holds && before[key] == value
		}
		for key, value := range op.writes {
			after[key] = value
		}
		switch {
		case op.unknown && holds:
			return []any{before, after}
		case op.unknown, op.conflicted && !holds:
			return []any{before}
		case holds && !op.conflicted:
			return []any{after}
		}
		return nil
	},
}

// Linearizable has a client on each store read and commit at random, and reports
// whether one order of their calls explains all that they saw. The stores are
// views of one that starts empty. midway is called once, while they are at it.
func Linearizable(ctx context.Context, midway func(), stores ...store.Store) error {
	const calls = 100
	var clock atomic.Int64
	var running sync.WaitGroup
	histories := make([][]porcupine.Operation, len(stores))
	for id, s := range stores {
		running.Go(func() {
			c := &client{Store: s, random: rand.New(rand.NewPCG(uint64(id), 0))} //nolint:gosec // a test's choices
			for i := range calls {
				if id == 0 && i == calls/2 {
					midway()
				}
				began := clock.Add(1)
				op, counts := c.step(ctx, fmt.Sprint(id, ".", i))
				ended := clock.Add(1)
				if op.unknown {
					ended = math.MaxInt64 // it may yet commit
				}
				if counts {
					histories[id] = append(histories[id], porcupine.Operation{ClientId: id, Input: op, Call: began, Return: ended})
				}
			}
		})
	}
	running.Wait()
	history := slices.Concat(histories...)
	if len(history) < calls*len(stores)*3/4 {
		return fmt.Errorf("only %d calls were answered", len(history))
	} else if !porcupine.CheckOperations(model.ToModel(), history) {
		return errors.New("the history is not linearizable")
	}
	return nil
}

type client struct {
	store.Store
	random *rand.Rand
	// last is what it last read of each key.
	last [len(modelKeys)]store.Entry
}

// step makes one call. A read that failed does not count.
func (c *client) step(ctx context.Context, value string) (op operation, counts bool) {
	op.saw = map[int]string{}
	key := c.random.IntN(len(modelKeys))
	switch c.random.IntN(4) {
	case 0:
		entry, err := c.Get(ctx, modelKeys[key])
		c.last[key], op.saw[key] = entry, string(entry.Value)
		return op, err == nil
	case 1:
		entries, err := c.List(ctx, "l/", "", len(modelKeys))
		clear(c.last[:])
		for _, entry := range entries {
			c.last[slices.Index(modelKeys[:], entry.Key)] = entry
		}
		for key, entry := range c.last {
			op.saw[key] = string(entry.Value)
		}
		return op, err == nil
	}
	op.saw[key] = string(c.last[key].Value)
	txn := store.Txn{Checks: []store.Check{{Key: modelKeys[key], Revision: c.last[key].Revision}}}
	order := c.random.Perm(len(modelKeys))
	op.writes = map[int]string{order[0]: value, order[1]: []string{value, ""}[c.random.IntN(2)]}
	for key, value := range op.writes {
		txn.Writes = append(txn.Writes, store.Write{Key: modelKeys[key], Value: []byte(value)})
	}
	_, err := c.Commit(ctx, txn)
	_, op.conflicted = errors.AsType[*store.ConflictError](err)
	op.unknown = err != nil && !op.conflicted
	return op, true
}

func isLinearizable(t *testing.T, s store.Store) {
	if err := Linearizable(t.Context(), func() {}, s, s, s, s, s, s); err != nil {
		t.Error(err)
	}
}
