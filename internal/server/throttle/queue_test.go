package throttle

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/test/must"
)

func TestFirstLaneThatHasRoomRunsNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(time.Minute, 1,
			Lane{MaxRunning: 3, MaxPerParty: 1, MaxWaiting: 9},
			Lane{MaxRunning: 2, MaxPerParty: 9, MaxWaiting: 9})
		begun := make(chan string, 9)
		ends := map[string]chan struct{}{}
		ask := func(lane int, party, name string) {
			end := make(chan struct{})
			ends[name] = end
			go func() {
				defer must.Get(q.Admit(t.Context(), lane, party)).End()
				begun <- name
				<-end
			}()
			synctest.Wait()
		}
		want := func(names string) {
			t.Helper()
			var got []string
			synctest.Wait()
			for len(begun) > 0 {
				got = append(got, <-begun)
			}
			must.Equal(t, "begun", strings.Join(got, " "), names)
		}
		for _, name := range []string{"join1", "join2", "join3", "join4"} {
			ask(1, "grant", name)
		}
		want("join1 join2")
		ask(0, "a", "a1")
		ask(0, "a", "a2")
		ask(0, "b", "b1")
		want("a1")
		for _, step := range []struct{ ends, starts string }{
			{"join1", "b1"},
			{"join2", ""},
			{"a1", "a2"},
			{"b1", "join3"},
			{"a2", "join4"},
			{"join3", ""},
			{"join4", ""},
		} {
			close(ends[step.ends])
			want(step.starts)
		}
		must.Equal(t, "at work, and parties", [2]int{q.running, len(q.byParty)}, [2]int{})
	})
}

func TestRequestThatCannotRunIsRefusedInTimeOrAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(5*time.Second, 1, Lane{MaxRunning: 1, MaxPerParty: 1, MaxWaiting: 1})
		turn := must.Get(q.Admit(t.Context(), 0, "a"))
		refusedAfter := func(ctx context.Context, want time.Duration) {
			began := time.Now()
			if _, err := q.Admit(ctx, 0, "b"); !errors.Is(err, ErrOverloaded) || time.Since(began) != want {
				t.Errorf("got %v after %s, want a refusal after %s", err, time.Since(began), want)
			}
		}
		go refusedAfter(t.Context(), 5*time.Second)
		synctest.Wait()
		refusedAfter(t.Context(), 0)
		time.Sleep(time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		refusedAfter(ctx, time.Second)
		must.Equal(t, "waiting", q.Waiting(), 0)
		turn.End()
		must.Get(q.Admit(t.Context(), 0, "b"))
	})
}

// pausedRequest waits for another system until answer is closed.
type pausedRequest struct {
	answer chan struct{}
	result chan error
}

// pauseRequest starts a request that is its own party. The request ends with the test, or when its pause fails.
func pauseRequest(t *testing.T, q *Queue, lane int, group string) pausedRequest {
	r := pausedRequest{answer: make(chan struct{}), result: make(chan error, 1)}
	turn := must.Get(q.Admit(t.Context(), lane, fmt.Sprintf("%p", r.answer)))
	go func() {
		defer turn.End()
		err := turn.Pause(t.Context(), group, 1, func(ctx context.Context) error {
			select {
			case <-r.answer:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		r.result <- err
		if err == nil {
			<-t.Context().Done()
		}
	}()
	synctest.Wait()
	return r
}

func (r pausedRequest) returned() bool { return len(r.result) > 0 }

func TestOldestPausedRequestOfTheLargestGroupGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lane := Lane{MaxRunning: 1, MaxPerParty: 1}
		q := NewQueue(time.Minute, 4, lane, lane)
		healthy := pauseRequest(t, q, 1, "healthy")
		renewal := pauseRequest(t, q, 0, "hangs")
		var joins []pausedRequest
		for range 10 {
			joins = append(joins, pauseRequest(t, q, 1, "hangs"))
		}
		must.Equal(t, "paused", q.Paused(), 4)
		must.Equal(t, "the other group gave way", healthy.returned(), false)
		must.Equal(t, "the other lane gave way", renewal.returned(), false)
		for i, join := range joins {
			must.Equal(t, fmt.Sprint("join ", i, " gave way"), join.returned(), i < 8)
		}
		must.Equal(t, "result", <-joins[0].result, ErrOverloaded)
		close(healthy.answer)
		must.Do(<-healthy.result)
	})
}

func TestPausedRequestResumesWithinTheCeilingAndBeforeNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(time.Minute, 4, Lane{MaxRunning: 1, MaxPerParty: 1, MaxWaiting: 1})
		first := pauseRequest(t, q, 0, "g")
		second := pauseRequest(t, q, 0, "g")
		busy := must.Get(q.Admit(t.Context(), 0, "busy"))
		go func() { _, _ = q.Admit(t.Context(), 0, "new") }()
		synctest.Wait()
		close(first.answer)
		synctest.Wait()
		must.Equal(t, "it resumed past the ceiling", first.returned(), false)

		busy.End()
		must.Do(<-first.result)
		close(second.answer)
		must.Equal(t, "with no room in time", <-second.result, ErrOverloaded)
		synctest.Wait()
		must.Equal(t, "places and groups", [2]int{q.paused.used, len(q.paused.byGroup)}, [2]int{})
	})
}

func TestPartyAtItsShareKeepsNoOtherFromWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(time.Minute, 1, Lane{MaxRunning: 2, MaxPerParty: 1, MaxWaiting: 1})
		must.Get(q.Admit(t.Context(), 0, "hangs"))
		busy := must.Get(q.Admit(t.Context(), 0, "busy"))
		take := func(party string) chan error {
			result := make(chan error, 1)
			go func() {
				_, err := q.Admit(t.Context(), 0, party)
				result <- err
			}()
			synctest.Wait()
			return result
		}
		blocked := take("hangs")
		healthy := take("healthy")
		must.Equal(t, "the blocked request gave way", len(blocked), 1)
		must.Equal(t, "a later request", <-take("late"), ErrOverloaded)
		busy.End()
		must.Do(<-healthy)
	})
}
