// Package backoff spaces out retries, with exponential back-off and jitter. The jitter keeps a fleet of agents from
// reconnecting all at once to a server that has just restarted.
//
// [Backoff] computes the delays for a caller that has its own loop. [Reconnect] is a complete loop for a connection
// that must be reopened whenever it breaks.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	minDelay = time.Second
	maxDelay = 30 * time.Second
	// healthyAfter is how long a connection must last before its back-off is reset.
	healthyAfter = time.Minute
)

// Backoff computes the delays between failed attempts. The delays double from 1 second up to 30 seconds. The zero value
// is ready to use.
type Backoff struct {
	// ceiling is the previous delay before jitter was applied.
	ceiling time.Duration
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(2*max(b.ceiling, minDelay), maxDelay)
	return Jitter(b.ceiling)
}

// AtLeast makes the next delay at least d. Jitter can halve the longest delay, so this holds only up to 15 seconds.
func (b *Backoff) AtLeast(d time.Duration) { b.ceiling = max(b.ceiling, min(d, maxDelay)) }

// Jitter returns a random duration between d/2 and d.
func Jitter(d time.Duration) time.Duration {
	return d/2 + rand.N(d/2) //nolint:gosec // this only spreads load, and protects no secret
}

// Reconnect calls connect repeatedly, with back-off, until ctx ends. Each call should open a connection, block until
// the connection breaks, and return how long the connection was up.
func Reconnect(ctx context.Context, connect func() time.Duration) {
	var retry Backoff
	for ctx.Err() == nil {
		if uptime := connect(); uptime >= healthyAfter {
			retry = Backoff{}
		}
		select {
		case <-time.After(retry.Next()):
		case <-ctx.Done():
		}
	}
}
