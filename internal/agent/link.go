package agent

import (
	"context"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
)

// healthyAfter is how long a link must last for its back-off to start afresh.
const healthyAfter = time.Minute

// holdLink keeps a link open in the background, until dropLink. Each of the
// server's nudges cuts the loop's pause short.
func (a *agent) holdLink(ctx context.Context) {
	if a.endLink != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	server := a.server
	running.Go(func() { a.relink(ctx, server) })
	a.endLink = func() {
		cancel()
		running.Wait()
	}
}

func (a *agent) dropLink() {
	if a.endLink != nil {
		a.endLink()
		a.endLink = nil
	}
}

func (a *agent) relink(ctx context.Context, server Server) {
	nudge := func() {
		select {
		case a.nudges <- struct{}{}:
		default: // one is waiting
		}
	}
	for retry := (backoff{}); ; {
		var up time.Time
		err := server.Link(ctx, func() {
			if up.IsZero() {
				up = time.Now()
			}
			nudge()
		})
		if ctx.Err() != nil {
			return
		}
		if !up.IsZero() {
			a.Log.Info("the link to the server is down", "reason", err)
			if time.Since(up) >= healthyAfter {
				retry = backoff{}
			}
		}
		if code := api.CodeOf(err); code != "" && !code.Temporary() && code != api.CodeNotFound {
			nudge() // a sync finds out what the refusal means
		}
		select {
		case <-time.After(retry.next()):
		case <-ctx.Done():
			return
		}
	}
}
