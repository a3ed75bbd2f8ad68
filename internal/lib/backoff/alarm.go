package backoff

import (
	"context"
	"sync"
	"time"
)

// Alarm lets one goroutine end the pauses of several reconnecting loops. The zero value is ready to use.
type Alarm struct {
	mu sync.Mutex
	// rung, unless it is nil, is closed by the next call of Ring.
	rung chan struct{}
}

// Reconnect is like the function [Reconnect], but [Alarm.Ring] ends its current pause and resets its back-off.
func (a *Alarm) Reconnect(ctx context.Context, connect func() time.Duration) {
	var retry Backoff
	for ctx.Err() == nil {
		if uptime := connect(); uptime >= HealthyAfter {
			retry = Backoff{}
		}
		select {
		case <-time.After(retry.Next()):
		case <-a.nextRing():
			retry = Backoff{}
		case <-ctx.Done():
		}
	}
}

// Ring makes each loop that is pausing now try again at once.
func (a *Alarm) Ring() {
	a.mu.Lock()
	defer a.mu.Unlock()

	if a.rung != nil {
		close(a.rung)
		a.rung = nil
	}
}

func (a *Alarm) nextRing() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()

	if a.rung == nil {
		a.rung = make(chan struct{})
	}
	return a.rung
}
