package periodic

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/test/must"
)

// startTimes runs a job for a minute of virtual time, and returns when each run started.
func startTimes(t *testing.T, job Job, runTime time.Duration) string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	began := time.Now()
	var starts []string
	job.Do = func(context.Context) error {
		starts = append(starts, time.Since(began).String())
		time.Sleep(runTime)
		return nil
	}
	job.Run(ctx)
	return strings.Join(starts, " ")
}

func TestIntervalCountsFromTheStartOfARun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := Job{Interval: 25 * time.Second, FirstDelay: 2 * time.Second}
		must.Equal(t, "starts", startTimes(t, job, 3*time.Second), "2s 27s 52s")
	})
}

func TestSlowRunsDoNotOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must.Equal(t, "starts", startTimes(t, Job{Interval: time.Second}, 25*time.Second), "0s 25s 50s")
	})
}

func TestWakeStartsARunEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wake := make(chan struct{}, 1)
		time.AfterFunc(10*time.Second, func() { wake <- struct{}{} })
		must.Equal(t, "starts", startTimes(t, Job{Interval: 40 * time.Second, Wake: wake}, 0), "0s 10s 50s")
	})
}

func TestPauseCountsFromTheEndOfARun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := Job{Pause: func(took time.Duration, _ error) time.Duration { return 4 * took }}
		must.Equal(t, "starts", startTimes(t, job, 5*time.Second), "0s 25s 50s")
	})
}

func TestWakeDoesNotShortenTheMinimumPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		always := make(chan struct{})
		close(always)
		job := Job{Interval: time.Hour, Wake: always, MinPause: 24 * time.Second}
		must.Equal(t, "starts", startTimes(t, job, time.Second), "0s 25s 50s")
	})
}

func TestRunThatTimesOutIsReportedAsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()

		var failure error
		Job{
			Interval: time.Hour,
			Timeout:  time.Second,
			Do: func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			},
			OnFailure: func(err error) { failure = err },
		}.Run(ctx)

		must.Equal(t, "failure", failure, context.DeadlineExceeded)
	})
}

func TestOnlyChangesOfOutcomeAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()

		outcomes := []error{nil, errors.New("a"), errors.New("a"), errors.New("b"), nil, nil, errors.New("b")}
		var reports []string
		Job{
			Interval: time.Second,
			Do: func(ctx context.Context) error {
				if len(outcomes) == 0 {
					cancel()
					return ctx.Err()
				}
				outcome := outcomes[0]
				outcomes = outcomes[1:]
				return outcome
			},
			OnFailure:  func(err error) { reports = append(reports, err.Error()) },
			OnRecovery: func() { reports = append(reports, "recovered") },
		}.Run(ctx)

		must.Equal(t, "reports", strings.Join(reports, " "), "a b recovered b")
	})
}
