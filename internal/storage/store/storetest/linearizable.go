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

// callsPerClient is how many calls each client of [Linearizable] makes.
const callsPerClient = 100

// modelKeys are few, so that the clients often use the same key at the same time.
var modelKeys = [...]string{"l/a", "l/b", "l/c"}

// contents is the state of the model: the value of each key in modelKeys. No value is written twice, so the model can
// compare values where the store compares revisions.
type contents [len(modelKeys)]string

// operation is one call and its result. The keys of its maps are indexes into modelKeys.
type operation struct {
	// saw holds the values that a read returned, or that a commit checked.
	saw map[int]string
	// writes is nil for a read.
	writes map[int]string
	// conflicted is set for a commit that failed a check.
	conflicted bool
	// unknown is set for a commit that failed in another way, and so may or may not have been applied.
	unknown bool
}

var model = porcupine.NondeterministicModel{
	Init: func() []any { return []any{contents{}} },
	Step: func(state, input, _ any) []any { return nextStates(state.(contents), input.(operation)) },
}

// nextStates returns the states in which op can leave a correct store. It returns none if a correct store could not
// have given op's result.
func nextStates(before contents, op operation) []any {
	holds := true
	for key, value := range op.saw {
		holds = holds && before[key] == value
	}

	after := before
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
}

// Linearizable runs one client on each of the stores, which must all be connections to one empty store. The clients
// read and commit at random. Linearizable returns an error unless some order of their calls explains every result.
//
// midway is called once while the clients are running, so that a test can inject a fault.
func Linearizable(ctx context.Context, midway func(), stores ...store.Store) error {
	var clock atomic.Int64
	var running sync.WaitGroup
	clients := make([]*client, len(stores))
	for id, s := range stores {
		random := rand.New(rand.NewPCG(uint64(id), 0)) //nolint:gosec // it only makes a test's choices
		c := &client{Store: s, id: id, random: random, clock: &clock}
		clients[id] = c
		running.Go(func() {
			for i := range callsPerClient {
				if id == 0 && i == callsPerClient/2 {
					midway()
				}
				c.recordCall(ctx, fmt.Sprint(id, ".", i))
			}
		})
	}
	running.Wait()

	var history []porcupine.Operation
	for _, c := range clients {
		history = append(history, c.history...)
	}
	if len(history) < callsPerClient*len(stores)*3/4 {
		return fmt.Errorf("only %d calls were answered", len(history))
	}
	if !porcupine.CheckOperations(model.ToModel(), history) {
		return errors.New("the history is not linearizable")
	}
	return nil
}

// client makes random calls and records them.
type client struct {
	store.Store
	id     int
	random *rand.Rand
	// clock is shared by all clients. It orders the starts and the ends of their calls.
	clock *atomic.Int64

	// lastRead is the entry that the client last read for each key.
	lastRead [len(modelKeys)]store.Entry
	history  []porcupine.Operation
}

// recordCall makes one random call and adds it to the history. If the call is a commit, it writes value.
func (c *client) recordCall(ctx context.Context, value string) {
	began := c.clock.Add(1)
	op, err := c.randomCall(ctx, value)
	ended := c.clock.Add(1)
	if err != nil {
		return // A read that failed says nothing about the store.
	}

	if op.unknown {
		ended = math.MaxInt64 // The commit may still be applied at any later time.
	}
	c.history = append(c.history, porcupine.Operation{ClientId: c.id, Input: op, Call: began, Return: ended})
}

// randomCall returns an error only for a read. The failure of a commit is part of the operation.
func (c *client) randomCall(ctx context.Context, value string) (operation, error) {
	key := c.random.IntN(len(modelKeys))
	switch c.random.IntN(4) {
	case 0:
		return c.getOne(ctx, key)
	case 1:
		return c.listAll(ctx)
	default:
		return c.checkAndWrite(ctx, key, value), nil
	}
}

func (c *client) getOne(ctx context.Context, key int) (operation, error) {
	entry, err := c.Get(ctx, modelKeys[key])
	c.lastRead[key] = entry
	return operation{saw: map[int]string{key: string(entry.Value)}}, err
}

func (c *client) listAll(ctx context.Context) (operation, error) {
	entries, err := c.List(ctx, "l/", "", len(modelKeys))
	clear(c.lastRead[:])
	for _, entry := range entries {
		c.lastRead[slices.Index(modelKeys[:], entry.Key)] = entry
	}

	op := operation{saw: map[int]string{}}
	for key, entry := range c.lastRead {
		op.saw[key] = string(entry.Value)
	}
	return op, err
}

// checkAndWrite commits a transaction that checks one key, writes a random key, and writes or deletes another.
func (c *client) checkAndWrite(ctx context.Context, checked int, value string) operation {
	order := c.random.Perm(len(modelKeys))
	valueOrDeletion := []string{value, ""}[c.random.IntN(2)]
	op := operation{
		saw:    map[int]string{checked: string(c.lastRead[checked].Value)},
		writes: map[int]string{order[0]: value, order[1]: valueOrDeletion},
	}

	txn := store.Txn{Checks: []store.Check{{Key: modelKeys[checked], Revision: c.lastRead[checked].Revision}}}
	for key, value := range op.writes {
		txn.Writes = append(txn.Writes, store.Write{Key: modelKeys[key], Value: []byte(value)})
	}

	_, err := c.Commit(ctx, txn)
	_, op.conflicted = errors.AsType[*store.ConflictError](err)
	op.unknown = err != nil && !op.conflicted
	return op
}

func isLinearizable(t *testing.T, s store.Store) {
	if err := Linearizable(t.Context(), func() {}, s, s, s, s, s, s); err != nil {
		t.Error(err)
	}
}
