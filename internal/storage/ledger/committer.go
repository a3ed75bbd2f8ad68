package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// commitTimeout bounds one call to the store. It is no caller's own, because
// a batch serves many.
const commitTimeout = 30 * time.Second

var (
	errConflict = errors.New("a record that the transaction read has changed")
	errClosed   = fmt.Errorf("%w: the server is stopping", ErrStore)
)

// committer takes whatever transactions are waiting, and commits them as one.
// No timer is involved: a batch is what arrived during the last disk sync.
type committer struct {
	store store.Store
	chain chain
	// anchor, if set, is checked by every commit.
	anchor  atomic.Pointer[store.Check]
	guesses *guesses
	queue   chan *request
	close   func()
	// stopping is closed to end the loop.
	stopping chan struct{}
}

type request struct {
	tx   *Tx
	done chan error
}

func startCommitter(s store.Store, server string) *committer {
	c := &committer{store: s, chain: chain{server: server}, queue: make(chan *request), stopping: make(chan struct{})}
	var running sync.WaitGroup
	running.Go(c.run)
	c.close = sync.OnceFunc(func() {
		close(c.stopping)
		running.Wait()
	})
	return c
}

func (c *committer) submit(tx *Tx) error {
	r := &request{tx: tx, done: make(chan error, 1)}
	select {
	case c.queue <- r:
	case <-c.stopping:
		return errClosed
	case <-tx.ctx.Done():
		return fmt.Errorf("%w: %w", ErrStore, tx.ctx.Err())
	}
	select {
	case err := <-r.done:
		return err
	case <-tx.ctx.Done():
		return fmt.Errorf("%w: %w", ErrStore, tx.ctx.Err())
	}
}

func (c *committer) run() {
	var waiting []*request
	for {
		if len(waiting) == 0 {
			select {
			case r := <-c.queue:
				waiting = append(waiting, r)
			case <-c.stopping:
				return
			}
		}
		b, later := newBatch(c.gather(waiting))
		waiting = append(c.commit(b), later...)
	}
}

// gather adds the requests that are ready now.
func (c *committer) gather(waiting []*request) []*request {
	for {
		select {
		case r := <-c.queue:
			waiting = append(waiting, r)
		default:
			return waiting
		}
	}
}

// commit answers the batch's requests, except those that failed only because
// of another's conflict, which it returns.
func (c *committer) commit(b *batch) (again []*request) {
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	txn, anchor := b.txn(), c.anchor.Load()
	if anchor != nil {
		txn.Checks = append(txn.Checks, *anchor)
	}
	revision, err := c.chain.commit(ctx, c.store, txn, b.entries(), anchor != nil)
	if err == nil {
		c.remember(b, revision)
	}
	conflict, conflicted := errors.AsType[*store.ConflictError](err)
	if conflicted && anchor != nil && slices.Contains(conflict.Keys, anchor.Key) {
		conflicted, err = false, errors.New("it is no longer the one that this server opened")
	}
	for _, r := range b.requests {
		switch {
		case conflicted && slices.ContainsFunc(conflict.Keys, r.read):
			r.done <- errConflict
		case conflicted:
			again = append(again, r)
		case err != nil:
			r.done <- fmt.Errorf("%w: %w", ErrStore, err)
		default:
			r.done <- nil
		}
	}
	return again
}

func (c *committer) remember(b *batch, revision store.Revision) {
	for key, value := range b.writes {
		if value == nil {
			c.guesses.put(store.Entry{Key: key})
		} else {
			c.guesses.put(store.Entry{Key: key, Value: value, Revision: revision})
		}
	}
}

func (r *request) read(key string) bool {
	_, ok := r.tx.reads[key]
	return ok
}
