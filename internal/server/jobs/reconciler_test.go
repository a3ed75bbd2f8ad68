package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/test/must"
)

func TestChangesDuringAPassCauseOneMorePassOfEverySystem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		reconciler := NewReconciler(slog.New(slog.DiscardHandler))
		time.AfterFunc(200*time.Millisecond, reconciler.Changed)
		time.AfterFunc(400*time.Millisecond, reconciler.Changed)

		began := time.Now()
		var starts [2][]time.Duration
		var running sync.WaitGroup
		for i := range starts {
			pass := func(context.Context) error {
				starts[i] = append(starts[i], time.Since(began))
				time.Sleep(time.Second)
				return nil
			}
			running.Go(func() { reconciler.Run(ctx, "a system", pass) })
		}
		running.Wait()

		must.Equal(t, "starts", fmt.Sprint(starts), "[[0s 1.1s] [0s 1.1s]]")
	})
}

func TestSlowPassIsRepeatedRarelyUnlessItFailed(t *testing.T) {
	must.Equal(t, "after a fast pass", pauseAfterPass(time.Millisecond, nil), 5*time.Second)
	must.Equal(t, "after a slow pass", pauseAfterPass(time.Second, nil), 100*time.Second)
	must.Equal(t, "after a very slow pass", pauseAfterPass(time.Minute, nil), 5*time.Minute)
	must.Equal(t, "after a failure", pauseAfterPass(time.Minute, errors.New("failed")), 5*time.Second)
}
