package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/punch"
)

const (
	// maxPunchPause is the longest pause between two attempts.
	maxPunchPause = 15 * time.Minute
	// minPauseAfterLoss keeps a direct path that fails again and again from interrupting the link's streams often.
	minPauseAfterLoss = 5 * time.Second
	// stablePathAfter is how long a direct path must last for the back-off to start again from its shortest pause.
	stablePathAfter = 10 * time.Minute
)

// lastingReasons can change only when one of the programs restarts, which also ends the link.
var lastingReasons = []api.RelayReason{
	api.RelayAgentDisabled, api.RelayServerDisabled, api.RelayAgentProxy, api.RelayServerProxy,
	api.RelayOldServer, api.RelayOldRelay,
}

// punchScheduler decides when to try to move a relayed link to a direct path. Each [linkWorker] has one, which serves
// the worker's links one after another. The back-off therefore continues from one link to the next.
type punchScheduler struct {
	disabled bool
	log      *slog.Logger
	// attempt makes one attempt, and moves the link if the attempt succeeds.
	attempt func(context.Context, *ServerLink) error
	// onChange is called when the link's status has changed.
	onChange func()

	retry backoff.Backoff
	// movedAt is when the current link became direct, or zero.
	movedAt time.Time
	// pathWasLost is set from when a direct path has failed until the next attempt.
	pathWasLost bool
}

// run makes attempts until the link is direct, no attempt can succeed, or ctx ends. The channel receives a value each
// time that the server has asked for a sync.
func (p *punchScheduler) run(ctx context.Context, l *ServerLink, syncRequests <-chan struct{}) {
	// The server says whether the link is relayed before it first asks for a sync.
	if !waitOrWake(ctx, maxPunchPause, syncRequests) || !l.Status().Relayed {
		return
	}
	if p.disabled {
		p.setReason(l, &punch.Error{Reason: api.RelayAgentDisabled})
		return
	}
	if p.pathWasLost {
		p.setReason(l, &punch.Error{Reason: api.RelayPathLost})
		if !waitOrWake(ctx, p.retry.Next(), nil) {
			return
		}
		p.pathWasLost = false
	}

	for {
		err := p.attempt(ctx, l)
		if err == nil {
			p.movedAt = time.Now()
			p.log.Info("the link is now direct")
			p.onChange()
			return
		}
		if ctx.Err() != nil {
			return
		}

		p.setReason(l, err)
		if !p.awaitRetry(ctx, punch.ReasonOf(err), syncRequests) {
			return
		}
	}
}

// awaitRetry waits until the next attempt is due, and reports whether there should be one.
func (p *punchScheduler) awaitRetry(ctx context.Context, reason api.RelayReason, syncRequests <-chan struct{}) bool {
	switch {
	case slices.Contains(lastingReasons, reason):
		return false
	case reason == api.RelayNotActive:
		return waitOrWake(ctx, backoff.Jitter(maxPunchPause), syncRequests) // An approval comes with a request to sync.
	default:
		return waitOrWake(ctx, p.retry.Next(), nil)
	}
}

// setReason publishes why the link is relayed, unless the reason is the same as before.
func (p *punchScheduler) setReason(l *ServerLink, err error) {
	reason := punch.ReasonOf(err)
	if reason == l.Status().RelayReason {
		p.log.Debug("the link stays relayed", "reason", err)
		return
	}

	p.log.Info("the link stays relayed", "reason", err)
	l.SetRelayReason(reason)
	p.onChange()
	if reason != api.RelayOldServer {
		punch.Report(l.Link, reason)
	}
}

// linkEnded must be called after run has returned. The error says why the link has ended.
func (p *punchScheduler) linkEnded(why error) {
	if p.movedAt.IsZero() {
		return
	}

	if time.Since(p.movedAt) >= stablePathAfter {
		p.retry = backoff.Backoff{Max: maxPunchPause}
	}
	if !errors.Is(why, link.ErrDismissed) {
		p.pathWasLost = true
		p.retry.AtLeast(minPauseAfterLoss)
	}
	p.movedAt = time.Time{}
}

// waitOrWake waits for the duration, or until wake receives a value. It returns false if ctx has ended.
func waitOrWake(ctx context.Context, duration time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(duration):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// punchAndMove makes one attempt. It returns this machine's end of the direct path. Every error is a [*punch.Error].
func punchAndMove(ctx context.Context, l *ServerLink, proof func() api.SyncProof) (net.Addr, error) {
	conn, err := punch.Attempt(ctx, l.Link, l.Address)
	if err != nil {
		return nil, err
	}
	if err := l.MoveTo(ctx, conn, proof()); err != nil {
		return nil, &punch.Error{Reason: api.RelayBlocked, Err: err}
	}
	return conn.LocalAddr(), nil
}
