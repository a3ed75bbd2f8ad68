package load

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/test/must"
)

func TestTurnGoesToTheFirstLaneThatCanUseIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(time.Minute, Lane{Ceiling: 3, Share: 1, Waiting: 9}, Lane{Ceiling: 2, Share: 9, Waiting: 9})
		begun, ends := make(chan string, 9), map[string]chan struct{}{}
		ask := func(lane int, party, name string) {
			end := make(chan struct{})
			ends[name] = end
			go func() {
				defer must.Get(q.Take(t.Context(), lane, party))()
				begun <- name
				<-end
			}()
			synctest.Wait()
		}
		want := func(names string) {
			t.Helper()
			var got []string
			for synctest.Wait(); len(begun) > 0; {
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
		for _, step := range [][2]string{{"join1", "b1"}, {"join2", ""}, {"a1", "a2"}, {"b1", "join3"}, {"a2", "join4"}, {"join3", ""}, {"join4", ""}} {
			close(ends[step[0]])
			want(step[1])
		}
		must.Equal(t, "at work, and parties", [2]int{q.working, len(q.byParty)}, [2]int{})
	})
}

func TestRequestWithoutATurnIsRefusedInTimeOrAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(5*time.Second, Lane{Ceiling: 1, Share: 1, Waiting: 1})
		done := must.Get(q.Take(t.Context(), 0, "a"))
		refusedAfter := func(ctx context.Context, want time.Duration) {
			began := time.Now()
			if _, err := q.Take(ctx, 0, "b"); !errors.Is(err, ErrOverloaded) || time.Since(began) != want {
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
		done()
		must.Get(q.Take(t.Context(), 0, "b"))
	})
}
