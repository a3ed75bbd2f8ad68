package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/punch"
	"github.com/muster-k8s/muster/test/must"
)

// scheduleRig runs a punchScheduler on a simulated clock, with attempts whose result the test chooses.
type scheduleRig struct {
	*punchScheduler
	t *testing.T
	// failure is the reason for which attempts fail. They succeed if it is empty.
	failure api.RelayReason
}

func inScheduleRig(t *testing.T, test func(*testing.T, *scheduleRig)) {
	synctest.Test(t, func(t *testing.T) {
		scheduler := &punchScheduler{
			log:      slog.New(slog.DiscardHandler),
			onChange: func() {},
			retry:    backoff.Backoff{Max: maxPunchPause},
		}
		test(t, &scheduleRig{punchScheduler: scheduler, t: t})
	})
}

// holdLink keeps one link open for a while. It returns how long after the link's start each attempt was made.
func (r *scheduleRig) holdLink(relayed bool, duration time.Duration, ended error) (attempts []time.Duration) {
	near, far := net.Pipe()
	go func() {
		server := must.Get(link.Serve(far, relayed))
		must.Do(server.RequestSync())
		server.Accept(link.MaxStreams, func(string) (func(*link.Stream), error) { return nil, errors.New("ignored") })
	}()
	l := &ServerLink{Link: must.Get(link.Open(near))}
	defer l.Close()
	must.Do(l.AwaitSyncRequest())

	opened := time.Now()
	r.attempt = func(context.Context, *ServerLink) error {
		attempts = append(attempts, time.Since(opened))
		if r.failure == "" {
			return nil
		}
		return &punch.Error{Reason: r.failure}
	}

	ctx, cancel := context.WithTimeout(r.t.Context(), duration)
	defer cancel()
	syncRequests := make(chan struct{}, 1)
	signal(syncRequests)
	r.run(ctx, l, syncRequests)
	<-ctx.Done()
	r.linkEnded(ended)
	return attempts
}

var errLinkLost = errors.New("the link was closed")

func TestFailedAttemptsBecomeRareButNeverStop(t *testing.T) {
	inScheduleRig(t, func(t *testing.T, r *scheduleRig) {
		r.failure = api.RelayBlocked
		attempts := r.holdLink(true, 3*time.Hour, errLinkLost)

		must.Equal(t, "the first attempt", attempts[0], 0)
		must.Equal(t, "the second attempt is soon", attempts[1] <= 2*time.Second, true)
		for i := 10; i < len(attempts); i++ {
			pause := attempts[i] - attempts[i-1]
			must.Equal(t, "a late pause is within its limits", pause >= maxPunchPause/2 && pause <= maxPunchPause, true)
		}
		must.Equal(t, "attempts continue", attempts[len(attempts)-1] >= 3*time.Hour-maxPunchPause, true)
	})
}

func TestNoAttemptIsRepeatedThatCannotSucceed(t *testing.T) {
	inScheduleRig(t, func(t *testing.T, r *scheduleRig) {
		must.Equal(t, "attempts for a direct link", len(r.holdLink(false, time.Hour, errLinkLost)), 0)
		for _, r.failure = range []api.RelayReason{api.RelayOldRelay, api.RelayOldServer, api.RelayServerDisabled} {
			must.Equal(t, "attempts after "+string(r.failure), len(r.holdLink(true, time.Hour, errLinkLost)), 1)
		}
	})
}

func TestDirectPathThatKeepsFailingIsTriedLessAndLessOften(t *testing.T) {
	inScheduleRig(t, func(t *testing.T, r *scheduleRig) {
		firstAttempt := func(duration time.Duration, ended error) time.Duration {
			return r.holdLink(true, duration, ended)[0]
		}
		must.Equal(t, "at the start", firstAttempt(time.Minute, link.ErrDismissed), 0)
		must.Equal(t, "after the server has ended the link", firstAttempt(time.Minute, errLinkLost), 0)

		for least := minPauseAfterLoss; least < time.Minute; least *= 2 {
			pause := firstAttempt(2*time.Minute, errLinkLost)
			must.Equal(t, "the pause has doubled", pause >= least && pause <= 2*least, true)
		}

		firstAttempt(time.Hour, errLinkLost)
		must.Equal(t, "after a stable path", firstAttempt(time.Minute, errLinkLost) <= 2*minPauseAfterLoss, true)
	})
}
