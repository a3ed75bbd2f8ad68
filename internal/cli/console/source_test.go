package console

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/test/must"
)

// counter returns a source whose value is the number of its fetches. Each fetch takes the time in delay.
func counter(p pace, delay *atomic.Int64) *source[int64] {
	var fetches atomic.Int64
	return &source[int64]{pace: p, fetch: func(ctx context.Context) (int64, error) {
		n := fetches.Add(1)
		select {
		case <-time.After(time.Duration(delay.Load())):
			return n, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}}
}

func TestHangingServerMakesDataStaleInTimeAndDelaysNoSearch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay atomic.Int64
		s := counter(heartbeatPace, &delay)
		defer s.clear()
		_, _, err := s.get(t.Context())
		must.Do(err)

		delay.Store(int64(time.Hour))
		hangsSince := time.Now()
		for range 10 {
			time.Sleep(time.Second)
			start := time.Now()
			value, fresh, err := s.get(t.Context())
			must.Do(err)
			must.Equal(t, "the value", value, 1)
			must.Equal(t, "stale after", fresh.staleAt.Sub(hangsSince), 4*time.Second)
			must.Equal(t, "the request was delayed", time.Since(start) > briefWait, false)
		}

		time.Sleep(fetchTimeout)
		_, fresh, _ := s.get(t.Context())
		must.Equal(t, "the problem", errors.Is(fresh.problem, context.DeadlineExceeded), true)
	})
}

func TestLargeFleetIsFetchedSeldomAndNeverLooksStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay atomic.Int64
		delay.Store(int64(3 * time.Second))
		s := counter(scanPace, &delay)
		defer s.clear()
		_, _, err := s.get(t.Context())
		must.Fail(t, err, codeLoading)

		var fetches int64
		for range 150 {
			time.Sleep(time.Second)
			synctest.Wait()
			var fresh freshness
			fetches, fresh, _ = s.get(t.Context())
			must.Equal(t, "stale before the next poll", time.Until(fresh.staleAt) < time.Second, false)
		}
		if fetches < 9 || fetches > 11 {
			t.Errorf("there were %d fetches of 3 seconds in 150 seconds, which is not a fifth of the time", fetches)
		}
	})
}

func TestFetchThatEndsAfterClearBringsNoDataBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source[string]{pace: scanPace, fetch: func(context.Context) (string, error) {
			time.Sleep(time.Minute)
			return "the members", nil
		}}
		_, _, err := s.get(t.Context())
		must.Fail(t, err, codeLoading)

		s.clear()
		time.Sleep(2 * time.Minute)
		must.Equal(t, "the value", s.value, "")
	})
}

func TestDataIsCurrentAgainRightAfterAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay atomic.Int64
		s := counter(scanPace, &delay)
		ageAfter := func(wait time.Duration) time.Duration {
			time.Sleep(wait)
			_, fresh, err := s.get(t.Context())
			must.Do(err)
			return time.Since(fresh.readAt)
		}
		ageAfter(0)

		const hang = 20 * time.Second
		delay.Store(int64(hang))
		ageAfter(time.Second)
		delay.Store(0)
		must.Equal(t, "the age a second after the hang", ageAfter(hang+time.Second), 0)
	})
}

func TestAnswerAfterAnActionIsNeverFromAnEarlierFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay atomic.Int64
		delay.Store(int64(time.Second))
		s := counter(scanPace, &delay)
		valueNow := func() int64 {
			value, _, err := s.get(t.Context())
			must.Do(err)
			return value
		}
		must.Equal(t, "the first value", valueNow(), 1)
		time.Sleep(5 * time.Second)
		must.Equal(t, "the value while the second fetch runs", valueNow(), 1)
		synctest.Wait()

		s.invalidate()
		must.Equal(t, "the value after an action", valueNow(), 3)
	})
}
