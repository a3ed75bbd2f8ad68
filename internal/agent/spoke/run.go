package spoke

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/backoff"
)

// healthySession is how long a session must have lasted for the next session to start without a longer back-off.
const healthySession = 5 * time.Second

var errTimeout = errors.New("the timeout passed")

// Config is what a cluster's agent needs in order to run.
type Config struct {
	// Agent is the agent's configuration. Each session fills in the store, the output and the tunnel on a copy of it.
	Agent agent.Config
	// Complete adds the settings that depend on the saved state, such as the ticket. The state may be nil, and Complete
	// must then either set a ticket or fail.
	Complete func(*agent.Config, *state.State) error

	// Forwards and Exposes are the services of the tunnel.
	Forwards []api.Service
	Exposes  []api.Service
}

// Run is [agent.Run] for the cluster.
//
// An agent that runs as a service first waits to be elected. An agent that runs once skips the election, which is safe
// because the writes of the Secrets are conditional.
func (s *Spoke) Run(ctx context.Context, config Config) (agent.Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	// The timeout also covers the election and all sessions, so it is enforced here and not by the agent.
	timeout := config.Agent.Timeout
	config.Agent.Timeout = 0
	events := &config.Agent.Events
	lastReason := watchWaiting(events)
	if timeout > 0 {
		timer := time.AfterFunc(timeout, func() { cancel(errTimeout) })
		defer timer.Stop()
		if !config.Agent.Once {
			stopWhenReady(events, timer)
		}
	}

	result, err := s.runSessions(ctx, config)
	if err != nil && errors.Is(context.Cause(ctx), errTimeout) {
		return result, &backoff.TimeoutError{After: timeout, Waiting: lastReason()}
	}
	return result, err
}

// watchWaiting wraps the Waiting event. The returned function gives the last thing that the agent waited for.
func watchWaiting(events *agent.Events) (lastReason func() error) {
	var last atomic.Pointer[string]
	last.Store(new("the muster server has not answered"))

	onWaiting := events.Waiting
	events.Waiting = func(reason string) {
		onWaiting(reason)
		if reason != "" {
			last.Store(&reason)
		}
	}
	return func() error { return errors.New(*last.Load()) }
}

// stopWhenReady wraps the Ready event so that it stops the timer.
func stopWhenReady(events *agent.Events, timer *time.Timer) {
	onReady := events.Ready
	events.Ready = func() {
		timer.Stop()
		onReady()
	}
}

// runSessions runs one session after another, until a session ends for a reason that a new session would not fix.
func (s *Spoke) runSessions(ctx context.Context, config Config) (agent.Result, error) {
	once := config.Agent.Once
	onWaiting := config.Agent.Events.Waiting
	retry := retrier{log: s.log, onWaiting: onWaiting}

	var result agent.Result
	work := func(ctx context.Context) error {
		return retry.do(ctx, func() (err error) {
			result, err = runSession(ctx, s, config)
			return err
		})
	}

	if err := retry.do(ctx, func() error { return s.inspect(ctx, !once) }); err != nil {
		return result, err
	}
	if once {
		err := work(ctx)
		return result, err
	}

	elector := newElector(s, onWaiting)
	if err := retry.do(ctx, func() error { return elector.ensureLease(ctx) }); err != nil {
		return result, err
	}
	err := elector.run(ctx, work)
	return result, err
}

// retrier waits for the spoke's API server in the same way as the agent waits for the muster server.
type retrier struct {
	log       *slog.Logger
	onWaiting func(reason string)
}

// do calls try until it succeeds or fails permanently. It repeats the call after a temporary error, and after
// [errSecretChanged].
func (r retrier) do(ctx context.Context, try func() error) error {
	var pauses backoff.Backoff
	for {
		started := time.Now()
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}

		secretChanged := errors.Is(err, errSecretChanged)
		if !secretChanged && !api.CodeOf(err).Temporary() {
			return err
		}
		if secretChanged && time.Since(started) > healthySession {
			pauses = backoff.Backoff{}
		}

		r.log.Warn("waiting", "reason", err)
		r.onWaiting(err.Error())
		select {
		case <-time.After(pauses.Next()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
