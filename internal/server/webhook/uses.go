package webhook

// This file records when each key was used, and which roots the API servers behind the key trust.

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// recordUseEvery is how often a server records that an API server still uses a key. A change in the roots that the
	// API server trusts is recorded at once.
	recordUseEvery = time.Minute
	// maxUnrecordedUses is how many uses of keys may wait for the store. Further uses are not recorded.
	maxUnrecordedUses = 64
	// maxCallers limits the callers that are remembered for one key.
	maxCallers = 16
)

// caller is one API server that uses a key. Each API server should have its own key, but the files can be copied.
type caller struct {
	// Server is the ID of the muster server that was asked, and From is the caller's IP address as that server sees it.
	Server string `json:"server"`
	From   string `json:"from"`
	// Roots has the IDs of the roots that the caller trusts.
	Roots []string  `json:"roots"`
	At    time.Time `json:"at"`
}

// keyUse is one request to the webhook.
type keyUse struct {
	key api.KeyID
	caller
}

// addCaller makes c the record's latest caller, and forgets the callers that have not asked recently.
func (r *keyRecord) addCaller(c caller) {
	r.LastUsedAt = c.At
	r.LastUsedFrom = c.From

	others := slices.DeleteFunc(r.Callers, func(other caller) bool {
		return (other.Server == c.Server && other.From == c.From) || c.At.Sub(other.At) >= inUseFor
	})
	r.Callers = append([]caller{c}, others[:min(len(others), maxCallers-1)]...)
}

// trustedRoots returns the IDs of the roots that the latest caller and all other recent callers trust.
func (r *keyRecord) trustedRoots(now time.Time) []string {
	if len(r.Callers) == 0 {
		return nil
	}

	roots := slices.Clone(r.Callers[0].Roots)
	for _, other := range r.Callers[1:] {
		if now.Sub(other.At) < inUseFor {
			roots = slices.DeleteFunc(roots, func(id string) bool { return !slices.Contains(other.Roots, id) })
		}
	}
	return roots
}

// usePacer decides which uses of one key are worth a write to the store.
type usePacer struct {
	mu sync.Mutex
	// latest has the last recorded use from each address.
	latest map[string]caller
	// writes bounds the writes for callers whose address or roots keep changing.
	writes *rate.Limiter
}

func newUsePacer() *usePacer {
	return &usePacer{latest: map[string]caller{}, writes: rate.NewLimiter(rate.Every(time.Second), maxCallers)}
}

// isDue reports whether to record a use, and if so assumes that it will be recorded.
func (p *usePacer) isDue(c caller) bool {
	p.mu.Lock()
	defer p.mu.Unlock()

	last := p.latest[c.From]
	isNews := c.At.Sub(last.At) >= recordUseEvery || !slices.Equal(c.Roots, last.Roots)
	if !isNews || !p.writes.Allow() {
		return false
	}
	if len(p.latest) >= maxCallers {
		clear(p.latest)
	}
	p.latest[c.From] = c
	return true
}

// forget makes the caller's next use due, because its last use was not recorded after all.
func (p *usePacer) forget(c caller) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.latest, c.From)
}

// pacerOf returns nil if the key is not in memory.
func (w *Webhook) pacerOf(key api.KeyID) *usePacer {
	stored, _ := w.allowed.Load(key)
	pacer, _ := stored.(*usePacer)
	return pacer
}

// noteUse queues a use of a key for recordUses, if the use is due. It does not block.
func (w *Webhook) noteUse(use keyUse) {
	// A key that is not in memory yet was allowed a moment ago, so this may be the only use that its setup waits for.
	if pacer := w.pacerOf(use.key); pacer != nil && !pacer.isDue(use.caller) {
		return
	}
	select {
	case w.unrecordedUses <- use:
	default:
		w.recordAgain(use)
	}
}

func (w *Webhook) recordAgain(use keyUse) {
	if pacer := w.pacerOf(use.key); pacer != nil {
		pacer.forget(use.caller)
	}
}

// recordUses stores the queued uses, until ctx ends.
func (w *Webhook) recordUses(ctx context.Context) {
	warning := rate.Sometimes{Interval: recordUseEvery}
	for {
		select {
		case <-ctx.Done():
			return
		case use := <-w.unrecordedUses:
			if err := w.keys.recordUse(ctx, use); err != nil && ctx.Err() == nil {
				w.recordAgain(use)
				warning.Do(func() {
					w.config.Log.Warn("cannot record the use of a webhook key", "key", use.key.Short(), "error", err)
				})
			}
		}
	}
}

// recordUse stores a key's use, unless the key has been deleted.
func (k *Keys) recordUse(ctx context.Context, use keyUse) error {
	ctx, cancel := context.WithTimeout(ctx, httpapi.RequestTimeout)
	defer cancel()

	return k.ledger.Update(ctx, func(tx *ledger.Tx) error {
		record := allowedKeys.Get(tx, string(use.key))
		if record == nil {
			return nil
		}
		use.At = tx.Now()
		record.addCaller(use.caller)
		allowedKeys.Put(tx, string(use.key), record)
		return nil
	})
}
