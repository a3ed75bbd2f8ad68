package console

import (
	"context"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
)

const (
	// briefWait is how long a request waits for new data while the old data is still current. It is enough for a small
	// fleet, and too short to delay a search noticeably. A request does not wait at all for a fetch that takes longer.
	briefWait = 50 * time.Millisecond
	// longWait is how long a request waits if the source has no data, or its data is out of date.
	longWait = 2 * time.Second
	// fetchTimeout limits one fetch, which may consist of many requests.
	fetchTimeout = 2 * time.Minute
)

// codeLoading tells the page that the first answer of the server has not arrived yet.
const codeLoading api.Code = "loading"

// freshness says how current some data is.
type freshness struct {
	// readAt is when the console asked the server for the data.
	readAt time.Time
	// staleAt is when newer data should have arrived.
	staleAt time.Time
	// problem is the error of a later attempt to fetch the data.
	problem error
}

// pace returns when to fetch again and when the data is stale, both counted from the start of a fetch that took the
// given time.
type pace func(took time.Duration) (refresh, stale time.Duration)

// heartbeatPace is for the cheap call that shows whether the server answers. The page polls every second, so the page
// is marked as stale at most 4 seconds after the server has stopped answering.
func heartbeatPace(time.Duration) (refresh, stale time.Duration) {
	return 500 * time.Millisecond, 4 * time.Second
}

// followPace is for a call that is usually cheap, but may be slow.
func followPace(took time.Duration) (refresh, stale time.Duration) {
	refresh, stale = heartbeatPace(took)
	return refresh, stale + 3*took
}

// scanPace is for a call that makes the server read every member. The pause after it keeps the server busy with such
// calls for at most a fifth of the time, unless the fleet is so large that the pause reaches its limit.
func scanPace(took time.Duration) (refresh, stale time.Duration) {
	const longestPause = 15 * time.Second
	pause := min(4*took, longestPause)
	refresh, stale = followPace(took)
	return max(refresh, took+pause), stale + pause
}

// source holds the latest result of a call to the server, and repeats the call in the background for as long as the
// page asks for the result. Callers must not modify the value that they get.
type source[T any] struct {
	fetch func(context.Context) (T, error)
	pace  pace

	mu        sync.Mutex
	value     T
	hasValue  bool
	freshness freshness
	// isOutdated is set if the user has changed something since the value was fetched.
	isOutdated bool
	refreshAt  time.Time
	// took is how long a fetch usually takes, and lastTook is the duration of the last fetch.
	took, lastTook time.Duration
	running        *fetchRun
}

// fetchRun is one fetch in the background.
type fetchRun struct {
	startedAt time.Time
	cancel    context.CancelFunc
	done      chan struct{}
}

// wallClock returns the time without its monotonic reading, which stands still while a laptop sleeps.
func wallClock() time.Time { return time.Now().Round(0) }

// get returns the latest value, however old it is. It fails only if there is no value.
func (s *source[T]) get(ctx context.Context) (T, freshness, error) { return s.getWithin(ctx, longWait) }

// getWithin is like get, but waits for a fetch at most until the fetch is as old as limit. A server that hangs
// therefore delays only the first requests.
func (s *source[T]) getWithin(ctx context.Context, limit time.Duration) (T, freshness, error) {
	run, limit := s.refreshIfDue(ctx, limit)
	if run != nil {
		select {
		case <-run.done:
		case <-time.After(time.Until(run.startedAt.Add(limit))):
		case <-ctx.Done():
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.hasValue:
		return s.value, s.freshness, nil
	case s.freshness.problem != nil:
		return s.value, freshness{}, s.freshness.problem
	default:
		return s.value, freshness{}, api.Errorf(codeLoading, "Waiting for the server's answer…")
	}
}

// refreshIfDue returns the fetch that is running, or nil. It lowers the limit on the wait for that fetch if the present
// value is still current.
func (s *source[T]) refreshIfDue(ctx context.Context, limit time.Duration) (*fetchRun, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()

	now := wallClock()
	clockWasSetBack := now.Before(s.freshness.readAt)
	if s.running == nil && (!now.Before(s.refreshAt) || clockWasSetBack) {
		// Other requests need the result too, so the fetch outlives the request that started it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		s.running = &fetchRun{startedAt: time.Now(), cancel: cancel, done: make(chan struct{})}
		go s.run(ctx, s.running)
	}

	isCurrent := s.hasValue && !s.isOutdated && now.Before(s.freshness.staleAt)
	switch {
	case !isCurrent:
		return s.running, limit
	case s.took > briefWait:
		return s.running, 0
	default:
		return s.running, briefWait
	}
}

func (s *source[T]) run(ctx context.Context, run *fetchRun) {
	defer close(run.done)
	defer run.cancel()
	value, err := s.fetch(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != run {
		return // The fetch was abandoned.
	}
	s.running = nil

	s.recordDuration(time.Since(run.startedAt))
	refresh, stale := s.pace(s.took)
	readAt := run.startedAt.Round(0)
	s.refreshAt = readAt.Add(refresh)
	if err != nil {
		s.freshness.problem = err
		s.refreshAt = time.Time{} // The time that a failure took says nothing about the server's load.
		return
	}
	s.value, s.hasValue, s.isOutdated = value, true, false
	s.freshness = freshness{readAt: readAt, staleAt: readAt.Add(stale)}
}

// recordDuration takes the shorter of the last two fetches as the usual duration. A single slow fetch more likely means
// that the server hung for a while than that the fleet has grown, and it must not delay the next fetch.
func (s *source[T]) recordDuration(took time.Duration) {
	s.took = took
	if s.hasValue {
		s.took = min(took, s.lastTook)
	}
	s.lastTook = took
}

// invalidate makes the next request wait for a new fetch, so that the user sees the result of their own action at once.
func (s *source[T]) invalidate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandonFetch()
	s.isOutdated = true
}

// clear discards the value.
func (s *source[T]) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandonFetch()

	var none T
	s.value, s.hasValue, s.freshness = none, false, freshness{}
}

func (s *source[T]) abandonFetch() {
	if s.running != nil {
		s.running.cancel()
	}
	s.running = nil
	s.refreshAt = time.Time{}
}
