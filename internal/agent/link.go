package agent

import (
	"context"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/backoff"
	"github.com/muster-k8s/muster/internal/link"
)

// Tunnel carries services over the agent's links. Package tunnel says what the methods do.
type Tunnel interface {
	Serve(context.Context, *link.Link)
	Follow(ctx context.Context, plan api.Plan, server string) (warnings []string, err error)
	Renewed()
}

// reportEvery is how often Config.Linked hears of a link that stays up.
const reportEvery = time.Minute

// holdLink keeps a link open in the background, until dropLink. Each of the
// server's nudges cuts the loop's pause short.
func (a *agent) holdLink(ctx context.Context) {
	if a.endLink != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	server := a.server
	running.Go(func() { backoff.Keep(ctx, func() time.Duration { return a.useLink(ctx, server) }) })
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

func (a *agent) nudge() {
	select {
	case a.nudges <- struct{}{}:
	default: // one is waiting
	}
}

// useLink opens one link, and returns how long it lasted.
func (a *agent) useLink(ctx context.Context, server Server) time.Duration {
	l, err := server.Link(ctx)
	if err != nil {
		if isFinalAnswer(err) && api.CodeOf(err) != api.CodeNotFound {
			a.nudge() // a sync finds out what the refusal means
		}
		if ctx.Err() == nil {
			a.Log.Info("no link to the server", "reason", err)
		}
		return 0
	}
	up := time.Now()
	defer context.AfterFunc(ctx, l.Close)()
	defer a.Links.Hold(l)()
	var serving sync.WaitGroup
	if a.Tunnel != nil {
		serving.Go(func() { a.Tunnel.Serve(ctx, l) })
	}
	if a.Linked != nil {
		serving.Go(func() { a.reportLink(l) })
	}
	for l.AwaitNudge() == nil {
		a.nudge()
	}
	l.Close()
	serving.Wait()
	if ctx.Err() == nil {
		a.Log.Info("the link to the server is down")
	}
	return time.Since(up)
}

func (a *agent) reportLink(l *link.Link) {
	defer a.Linked(nil)
	// The first round trip takes a moment to measure.
	for pause := 50 * time.Millisecond; ; pause = min(4*pause, reportEvery) {
		select {
		case <-time.After(pause):
			a.Linked(new(l.Status()))
		case <-l.Done():
			return
		}
	}
}

// openTunnel has the listeners match the plan. Nothing may be told that the
// agent is ready before they do.
func (a *agent) openTunnel(ctx context.Context) error {
	if a.Tunnel == nil {
		return nil
	}
	warnings, err := a.Tunnel.Follow(ctx, a.state.Plan, a.state.Reached)
	for _, warning := range warnings {
		a.warnOnce(warning)
	}
	return err
}
