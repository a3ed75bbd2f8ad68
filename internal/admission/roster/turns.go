package roster

import (
	"context"
	"hash/maphash"
)

// turns queues the joins that share a counter. They would be correct without
// it, but each commit would send all the others back to try again.
type turns struct {
	seed  maphash.Seed
	lanes [256]chan struct{}
}

func newTurns() *turns {
	t := &turns{seed: maphash.MakeSeed()}
	for i := range t.lanes {
		t.lanes[i] = make(chan struct{}, 1)
	}
	return t
}

// take waits for the counter's turn, or for ctx to end, and returns the
// function that passes it on. The empty name needs no turn.
func (t *turns) take(ctx context.Context, counter string) (done func()) {
	if counter != "" {
		lane := t.lanes[maphash.String(t.seed, counter)%uint64(len(t.lanes))]
		select {
		case lane <- struct{}{}:
			return func() { <-lane }
		case <-ctx.Done():
		}
	}
	return func() {}
}
