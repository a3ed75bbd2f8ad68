package ledger

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// A commit checks all that its transaction read. So where a read is a round
// trip, a first try can run on guesses, and leave it to the commit, which many
// transactions share, to find out whether they were right.

const (
	// guessesKept is how many entries each of two generations holds.
	guessesKept = 4096
	maxGuess    = 8 << 10
)

// guesses are the entries that this server last saw. The nil value has none.
type guesses struct {
	mu            sync.Mutex
	recent, older map[string]store.Entry
}

func (g *guesses) get(key string) (store.Entry, bool) {
	g.mu.Lock()
	entry, fresh := g.recent[key]
	old, stale := g.older[key]
	g.mu.Unlock()
	if !fresh && stale {
		g.put(old)
		return old, true
	}
	return entry, fresh
}

func (g *guesses) put(entry store.Entry) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.recent) >= guessesKept || g.recent == nil {
		g.recent, g.older = make(map[string]store.Entry, guessesKept), g.recent
	}
	if g.recent[entry.Key] = entry; len(entry.Value) > maxGuess {
		delete(g.recent, entry.Key)
		delete(g.older, entry.Key)
	}
}

// hope says how a transaction reads.
type hope int

const (
	// unchanged takes what was last seen, and reads the rest.
	unchanged hope = iota + 1
	// absent takes the rest not to exist.
	absent
)

// Guess has [Ledger.Hope] run on guesses. It is for a remote store, and must come before any use.
func (l *Ledger) Guess() { l.committer.guesses = new(guesses) }

// Hope is [Ledger.Update], but its first try may read what is no longer so. Its
// result counts only if it did not, so decide must do nothing outside tx.
func (l *Ledger) Hope(ctx context.Context, decide func(*Tx) error) error {
	return l.hope(ctx, unchanged, decide)
}

// HopeNew is [Ledger.Hope] for a transaction that mostly finds no record.
func (l *Ledger) HopeNew(ctx context.Context, decide func(*Tx) error) error {
	return l.hope(ctx, absent, decide)
}

func (l *Ledger) hope(ctx context.Context, hope hope, decide func(*Tx) error) error {
	if tx := l.begin(ctx); tx.guesses != nil {
		tx.hope = hope
		decision := decide(tx)
		if decision != nil {
			tx.writes, tx.entries = nil, nil
		}
		if tx.err != nil {
			return tx.err
		} else if err := l.committer.submit(tx); !errors.Is(err, errConflict) {
			return cmp.Or(err, decision)
		}
	}
	return l.Update(ctx, decide)
}
