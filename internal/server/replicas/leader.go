package replicas

import (
	"context"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

const (
	terms    ledger.Table[term] = Prefix
	termName                    = "leader"
)

// The leader rewrites its record every renewEvery, and stops work once it has
// failed to for termLength. The others step in when they have seen no rewrite
// for takeOverAfter. Each goes by its own clock's rate, and none by its time.
const (
	renewEvery    = 2 * time.Second
	termLength    = 7 * time.Second
	takeOverAfter = 10 * time.Second
)

type term struct {
	Server string `json:"server"`
	Run    string `json:"run"`
}

// Lead calls work each time that this server becomes the leader, until ctx
// ends. work's context ends before another server's work begins, unless this
// process is paused; so work must be safe, if wasteful, to do twice at once.
func (p *Peers) Lead(ctx context.Context, work func(context.Context)) {
	e := &election{Peers: p}
	defer e.resign(ctx)
	for ctx.Err() == nil {
		if until, won := e.stand(ctx); won {
			p.Log.Info("this server now does the background work")
			e.hold(ctx, until, work)
			p.Log.Info("this server no longer does the background work")
		}
		pause(ctx)
	}
}

type election struct {
	*Peers
	// seen is the revision of the leader's record, unchanged since seenAt.
	seen   store.Revision
	seenAt time.Time
}

// stand takes or renews the lead if it may, and returns how long that holds.
func (e *election) stand(ctx context.Context) (until time.Time, won bool) {
	until = time.Now().Add(termLength)
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	err := e.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		current, revision := terms.Get(tx, termName), terms.Revision(tx, termName)
		if revision != e.seen {
			e.seen, e.seenAt = revision, time.Now()
		}
		if won = current == nil || current.Run == e.run || time.Since(e.seenAt) >= takeOverAfter; won {
			terms.Put(tx, termName, &term{Server: e.ID, Run: e.run})
		}
		return nil
	})
	return until, won && err == nil
}

// hold runs work for as long as the term is renewed in time.
func (e *election) hold(ctx context.Context, until time.Time, work func(context.Context)) {
	ctx, end := context.WithCancel(ctx)
	expiry := time.AfterFunc(time.Until(until), end)
	defer expiry.Stop()
	var working sync.WaitGroup
	defer working.Wait()
	defer end()
	working.Go(func() { work(ctx) })
	for pause(ctx) {
		if until, won := e.stand(ctx); won {
			expiry.Reset(time.Until(until))
		}
	}
}

// resign spares the others their wait. If it fails, they wait.
func (e *election) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = e.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if current := terms.Get(tx, termName); current != nil && current.Run == e.run {
			terms.Delete(tx, termName)
		}
		return nil
	})
}

func pause(ctx context.Context) bool {
	select {
	case <-time.After(renewEvery):
		return true
	case <-ctx.Done():
		return false
	}
}
