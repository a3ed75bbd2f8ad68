package httpapi

import (
	"encoding/json"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/throttle"
)

// warnEvery paces the warnings about conditions that affect many requests.
const warnEvery = 10 * time.Second

// The lanes of the queue, from the highest priority to the lowest.
const (
	// LaneRenewal is for members that have finished joining.
	LaneRenewal = iota
	// LaneNew is for every other key.
	LaneNew
	// LaneFailingSource is for new keys at an address that keeps failing. Honest machines may share that address, so
	// these keys are served too.
	LaneFailingSource

	laneCount
)

// Limits bound what callers can make the server hold and do. docs/reference/limits.md explains them.
type Limits struct {
	// ConnectionBytes is the memory, on each listener, for connections that are not being served.
	ConnectionBytes int
	// LinkBytes is the memory for data that has arrived over links, and that no service has read yet.
	LinkBytes int64
	// RelayBytes is the memory for the streams of each relay: their unread data, and the streams that wait for it.
	RelayBytes int64

	Lanes [laneCount]throttle.Lane
	// MaxWait is how long a request may wait in the queue.
	MaxWait time.Duration
	// VerifyingPlaces is the room for joins that wait for a verifier or a callback.
	VerifyingPlaces int

	// A key may fail KeyFailures times in a burst, and an address SourceFailures times. After that, each may fail once
	// in FailureInterval.
	KeyFailures, SourceFailures int
	FailureInterval             time.Duration
	// FailureDelay is how long a refusal is delayed when its address has failed too often.
	FailureDelay time.Duration

	Downloads DownloadLimits
}

// DefaultLimits returns the limits that docs/reference/limits.md states.
func DefaultLimits() Limits {
	return Limits{
		ConnectionBytes: 256 << 20,
		LinkBytes:       1 << 30,
		RelayBytes:      512 << 20,

		Lanes: [...]throttle.Lane{
			LaneRenewal:       {MaxRunning: 512, MaxPerParty: 8, MaxWaiting: 4096},
			LaneNew:           {MaxRunning: 256, MaxPerParty: 128, MaxWaiting: 2048},
			LaneFailingSource: {MaxRunning: 192, MaxPerParty: 96, MaxWaiting: 2048},
		},
		MaxWait:         5 * time.Second,
		VerifyingPlaces: 1024,

		KeyFailures:     100,
		SourceFailures:  1000,
		FailureInterval: time.Second,
		FailureDelay:    time.Second,

		Downloads: DownloadLimits{
			Lane:           throttle.Lane{MaxRunning: 32, MaxPerParty: 8, MaxWaiting: 256},
			BytesPerSecond: 64 << 20,
			Timeout:        15 * time.Minute,
			StallTimeout:   RequestTimeout,
		},
	}
}

// limiter decides which callers are served now.
type limiter struct {
	limits Limits
	renews func(api.KeyID) bool
	log    *slog.Logger

	queue                       *throttle.Queue
	keyFailures, sourceFailures *throttle.Failures

	overloadWarning, failureWarning rate.Sometimes
}

func newLimiter(limits Limits, renews func(api.KeyID) bool, log *slog.Logger) *limiter {
	return &limiter{
		limits:          limits,
		renews:          renews,
		log:             log,
		queue:           throttle.NewQueue(limits.MaxWait, limits.VerifyingPlaces, limits.Lanes[:]...),
		keyFailures:     throttle.NewFailures(limits.KeyFailures, limits.FailureInterval),
		sourceFailures:  throttle.NewFailures(limits.SourceFailures, limits.FailureInterval),
		overloadWarning: rate.Sometimes{Interval: warnEvery},
		failureWarning:  rate.Sometimes{Interval: warnEvery},
	}
}

// checkFailures refuses a key that keeps failing, before any work is done for it.
func (l *limiter) checkFailures(c *Call) error {
	if !l.keyFailures.Exhausted(string(c.Key)) {
		return nil
	}

	c.quiet = true
	interval := l.limits.FailureInterval
	return api.Errorf(api.CodeRateLimited, "this key's requests keep failing, so it may send only one in %s", interval).
		WithHint("fix the problem that the earlier answers described").
		WithRetryAfter(interval)
}

// waitForTurn waits until a caller that is not an administrator may be served.
func (l *limiter) waitForTurn(c *Call) (err error) {
	renews := l.renews(c.Key)
	if renews && c.URL.Path == api.PathLink {
		return nil // opening a link is little work, and it is how the member is notified of changes
	}

	lane := LaneNew
	if renews {
		lane = LaneRenewal
	} else if l.sourceFailures.Exhausted(c.source()) {
		lane = LaneFailingSource
	}

	// Joins share a quota by grant and not by key. New keys cost nothing, and the slow step is the grant's verifier.
	party := string(c.Key)
	if !renews && (c.URL.Path == api.PathJoin || c.URL.Path == api.PathCheck) {
		var join struct{ Grant string }
		_ = json.Unmarshal(c.body, &join) // the handler refuses a malformed request
		party = "grant/" + join.Grant
	}
	if !renews && c.URL.Path == api.PathLogin {
		var login api.LoginRequest
		_ = json.Unmarshal(c.body, &login) // the handler refuses a malformed request
		party = "adminrule/" + login.Rule
	}

	if c.turn, err = l.queue.Admit(c.Context(), lane, party); err != nil {
		return l.overloaded(c)
	}
	return nil
}

// overloaded returns the refusal for a call that the queue has no room for.
func (l *limiter) overloaded(c *Call) error {
	c.quiet = true
	l.overloadWarning.Do(func() {
		l.log.Warn("overloaded: callers are told to try again later, new machines first",
			"waiting", l.queue.Waiting(), "verifying", l.queue.Paused())
	})
	return api.Errorf(api.CodeUnavailable, "the server is overloaded").
		WithHint("try again in %s", l.limits.MaxWait).
		WithRetryAfter(l.limits.MaxWait)
}

// countFailure counts a refusal, and delays it if its address keeps failing. An address is never blocked, because a
// whole fleet may be behind it.
func (l *limiter) countFailure(c *Call, code api.Code) {
	if c.Key != "" {
		l.keyFailures.Add(string(c.Key))
	}
	// Honest members get these codes in normal operation, and a whole fleet may get them at once.
	if code == api.CodeReattest || code == api.CodePlanMismatch || code == api.CodeBootRefused {
		return
	}
	if withinAllowance := l.sourceFailures.Add(c.source()); withinAllowance {
		return
	}

	c.quiet = true
	l.failureWarning.Do(func() {
		l.log.Warn("an address keeps failing: its refusals are delayed, and few are logged", "from", c.source())
	})
	select {
	case <-time.After(l.limits.FailureDelay):
	case <-c.Context().Done():
	}
}
