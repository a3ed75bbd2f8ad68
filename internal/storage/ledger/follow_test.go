package ledger

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/must"
)

// breakableWatches is a store whose watches can be broken.
type breakableWatches struct {
	store.Store
	breakWatch chan context.CancelFunc
}

func (f breakableWatches) Watch(ctx context.Context, prefix string) <-chan []store.Entry {
	ctx, cancel := context.WithCancel(ctx) //nolint:gosec // the test calls it
	f.breakWatch <- cancel
	return f.Store.Watch(ctx, prefix)
}

func TestFollowerCatchesUpOnWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, s := open(t)
		f := breakableWatches{s.Store, make(chan context.CancelFunc, 2)}
		s.Store = f
		for _, name := range []string{"kept", "changed", "deleted"} {
			must.Do(l.Update(t.Context(), increment(name)))
		}
		var seen sync.Map
		go numbers.Follow(t.Context(), l, Follower[int]{Changed: func(name string, n *int) {
			seen.Delete(name)
			if n != nil {
				seen.Store(name, *n)
			}
		}})
		check := func(want string) {
			t.Helper()
			synctest.Wait()
			all := map[any]any{}
			seen.Range(func(name, n any) bool { all[name] = n; return true })
			must.Equal(t, "the follower's copy", fmt.Sprint(all), want)
		}
		check("map[changed:1 deleted:1 kept:1]")
		must.Do(l.Update(t.Context(), increment("added")))
		check("map[added:1 changed:1 deleted:1 kept:1]")

		(<-f.breakWatch)()
		synctest.Wait()
		must.Do(l.Update(t.Context(), func(tx *Tx) error {
			numbers.Delete(tx, "deleted")
			return increment("changed")(tx)
		}))
		time.Sleep(followRetry)
		check("map[added:1 changed:2 kept:1]")
	})
}
