package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// commitTimeout bounds the commit of one batch. The commit cannot use a caller's context, because a batch serves many
// callers.
const commitTimeout = 30 * time.Second

var (
	errConflict = errors.New("a record that the transaction read has changed")
	errClosed   = fmt.Errorf("%w: the server is stopping", ErrStore)
)

// committer is the goroutine that commits all of a ledger's transactions, in batches.
//
// No timer is involved. The committer starts a commit as soon as one transaction is waiting. The transactions that
// arrive during that commit form the next batch, so batches grow with the load and with the latency of the disk.
type committer struct {
	store store.Store
	chain chain
	// anchor, if set, is checked by every commit.
	anchor atomic.Pointer[store.Check]
	// fence is nil unless [Ledger.SetFence] was called.
	fence Fence
	// cache is nil unless optimistic updates are enabled.
	cache *readCache

	// queue is unbuffered, so every request that was sent has been received and will be answered.
	queue chan *request
	// stopping is closed to end the goroutine.
	stopping chan struct{}
	// stop closes stopping and waits for the goroutine. It may be called more than once.
	stop func()
}

// request is a transaction that waits to be committed.
type request struct {
	tx *Tx
	// done receives the result. It is buffered, so the committer does not wait for a caller that has given up.
	done chan error
}

func (r *request) hasRead(key string) bool {
	_, ok := r.tx.reads[key]
	return ok
}

func startCommitter(s store.Store, server string) *committer {
	c := &committer{
		store:    s,
		chain:    chain{server: server},
		queue:    make(chan *request),
		stopping: make(chan struct{}),
	}

	var running sync.WaitGroup
	running.Go(c.run)
	c.stop = sync.OnceFunc(func() {
		close(c.stopping)
		running.Wait()
	})
	return c
}

// submit commits tx and returns the result, which is errConflict if a record that tx read has changed. If the context
// of tx ends after the committer has received tx, then tx may still commit.
func (c *committer) submit(tx *Tx) error {
	r := &request{tx: tx, done: make(chan error, 1)}
	select {
	case c.queue <- r:
	case <-c.stopping:
		return errClosed
	case <-tx.ctx.Done():
		return storeError(tx.ctx.Err())
	}

	select {
	case err := <-r.done:
		return err
	case <-tx.ctx.Done():
		return storeError(outcomeUnknown(tx.ctx.Err()))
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
		waiting = c.receiveReady(waiting)

		b, later := newBatch(waiting)
		waiting = c.commit(b)
		waiting = append(waiting, later...)
	}
}

// receiveReady appends the requests that can be received without waiting.
func (c *committer) receiveReady(waiting []*request) []*request {
	for {
		select {
		case r := <-c.queue:
			waiting = append(waiting, r)
		default:
			return waiting
		}
	}
}

// commit commits a batch and answers its requests.
//
// One failed check fails the whole batch. The requests that read a changed key get errConflict, so that their callers
// decide again. The decisions of the other requests are still valid, so commit returns those requests unanswered for
// the next batch.
func (c *committer) commit(b *batch) (retry []*request) {
	err := c.write(b)
	conflict, conflicted := errors.AsType[*store.ConflictError](err)

	for _, r := range b.requests {
		switch {
		case errors.Is(err, errConflict), conflicted && slices.ContainsFunc(conflict.Keys, r.hasRead):
			r.done <- errConflict
		case conflicted:
			retry = append(retry, r)
		case err != nil:
			r.done <- storeError(err)
		default:
			r.done <- nil
		}
	}
	return retry
}

// write sends a batch to the store, together with the check of the anchor and the batch's audit entries.
func (c *committer) write(b *batch) error {
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()

	txn := b.txn()
	anchor := c.anchor.Load()
	anchored := anchor != nil
	if anchored {
		txn.Checks = append(txn.Checks, *anchor)
	}

	revision, err := c.chain.commit(ctx, c.store, txn, b, anchored)
	if anchored && conflictsOn(err, anchor.Key) {
		// This must not be reported as a conflict, because no retry can succeed.
		return errAnchorConflict
	}
	if c.fence != nil && conflictsOn(err, b.fence.Key) {
		// Every transaction of the batch must run again, after the fence has caught up.
		return cmp.Or(c.fence.Refresh(ctx), errConflict)
	}
	if err != nil {
		return err
	}

	c.cache.putWrites(b.writes, revision)
	return nil
}
