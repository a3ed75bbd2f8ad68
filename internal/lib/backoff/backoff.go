// Package backoff paces the retries of something that failed.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	least, most = time.Second, 30 * time.Second
	// healthyAfter is how long a connection must last for its back-off to start afresh.
	healthyAfter = time.Minute
)

// Backoff gives the pauses between failed tries: from 1 s, doubling, to 30 s.
type Backoff struct{ ceiling time.Duration }

// Next returns the next pause.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(2*max(b.ceiling, least), most)
	return Jitter(b.ceiling)
}

// AtLeast makes the next pause no shorter than d, as far as the longest allows.
func (b *Backoff) AtLeast(d time.Duration) { b.ceiling = max(b.ceiling, min(d, most)) }

// Jitter returns a time between half of d and d.
func Jitter(d time.Duration) time.Duration {
	return d/2 + rand.N(d/2) //nolint:gosec // this spreads load, and guards no secret
}

// Keep calls hold again and again until ctx ends. Each call holds a connection
// for as long as it lasts, and returns how long it was up.
func Keep(ctx context.Context, hold func() time.Duration) {
	for retry := (Backoff{}); ctx.Err() == nil; {
		if hold() >= healthyAfter {
			retry = Backoff{}
		}
		select {
		case <-time.After(retry.Next()):
		case <-ctx.Done():
		}
	}
}
