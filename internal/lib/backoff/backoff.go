// Package backoff spaces out retries, with exponential back-off and jitter. The jitter keeps a fleet of agents from
// reconnecting all at once to a server that has just restarted.
//
// [Backoff] computes the delays for a caller that has its own loop. [Reconnect] is a complete loop for a connection
// that must be reopened whenever it breaks.
package backoff

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"
)

const (
	minDelay        = time.Second
	defaultMaxDelay = 30 * time.Second
)

// HealthyAfter is how long a connection must last before [Reconnect] resets its back-off.
const HealthyAfter = time.Minute

// Backoff computes the delays between failed attempts. The delays double, starting from 1 second. The zero value is
// ready to use.
type Backoff struct {
	// Max is the longest delay. Zero stands for 30 seconds.
	Max time.Duration
	// ceiling is the previous delay before jitter was applied.
	ceiling time.Duration
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(2*max(b.ceiling, minDelay), b.limit())
	return Jitter(b.ceiling)
}

// AtLeast makes the next delay at least d. Jitter can halve the longest delay, so this holds only up to half of Max.
func (b *Backoff) AtLeast(d time.Duration) { b.ceiling = max(b.ceiling, min(d, b.limit())) }

func (b *Backoff) limit() time.Duration { return cmp.Or(b.Max, defaultMaxDelay) }

// Jitter returns a random duration between d/2 and d.
func Jitter(d time.Duration) time.Duration {
	return d/2 + rand.N(d/2) //nolint:gosec // this only spreads load, and protects no secret
}

// Reconnect calls connect repeatedly, with back-off, until ctx ends. Each call should open a connection, block until
// the connection breaks, and return how long the connection was up.
func Reconnect(ctx context.Context, connect func() time.Duration) { new(Alarm).Reconnect(ctx, connect) }
