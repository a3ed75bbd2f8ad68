// Package periodic runs a background job at an interval.
//
// Such jobs usually fail for as long as an outage lasts. A [Job] therefore reports a failure when it first appears or
// changes, and not at every attempt, so that an outage does not fill the log.
package periodic

import (
	"context"
	"time"
)

// Job describes work that is repeated. It needs Do, and either Interval or Pause.
type Job struct {
	// Interval is the time from the start of one run to the start of the next. Runs never overlap: if a run takes
	// longer than the interval, the next one starts when it ends.
	Interval time.Duration
	// Pause replaces Interval. It returns the time from the end of a run to the start of the next, given how long the
	// run took and its result.
	Pause func(took time.Duration, err error) time.Duration
	// FirstDelay is the time before the first run. With zero, the first run starts at once.
	FirstDelay time.Duration
	// Wake starts a run early each time that it delivers a value.
	Wake <-chan struct{}
	// MinPause is the least time between two runs, however often the job is woken.
	MinPause time.Duration

	// Do is one run.
	Do func(context.Context) error
	// Timeout limits each run. Zero is no limit.
	Timeout time.Duration

	// OnFailure is called when a run fails, unless the previous run failed with the same message.
	OnFailure func(error)
	// OnRecovery is called when a run succeeds after one that failed.
	OnRecovery func()
}

// Run repeats the job until ctx ends. A run that fails because ctx has ended is not reported.
func (j Job) Run(ctx context.Context) {
	timer := time.NewTimer(j.FirstDelay)
	defer timer.Stop()

	var previous error
	for {
		select {
		case <-timer.C:
		case <-j.Wake:
		case <-ctx.Done():
			return
		}

		began := time.Now()
		err := j.runOnce(ctx)
		if ctx.Err() != nil {
			return
		}

		j.report(previous, err)
		previous = err

		timer.Reset(j.untilNext(time.Since(began), err))
		select {
		case <-time.After(j.MinPause):
		case <-ctx.Done():
			return
		}
	}
}

func (j Job) runOnce(ctx context.Context) error {
	if j.Timeout == 0 {
		return j.Do(ctx)
	}

	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	return j.Do(ctx)
}

func (j Job) untilNext(took time.Duration, err error) time.Duration {
	if j.Pause != nil {
		return j.Pause(took, err)
	}
	return j.Interval - took
}

func (j Job) report(previous, current error) {
	recovered := current == nil && previous != nil
	if recovered && j.OnRecovery != nil {
		j.OnRecovery()
	}

	newFailure := current != nil && (previous == nil || previous.Error() != current.Error())
	if newFailure && j.OnFailure != nil {
		j.OnFailure(current)
	}
}

// Wake makes the job that has this channel as [Job.Wake] run early, and never blocks. The channel must have room for
// one value, so that all calls during a run lead to one further run.
func Wake(job chan<- struct{}) {
	select {
	case job <- struct{}{}:
	default:
	}
}

// RetrySooner returns a [Job.Pause] that is usually the given pause, and is afterFailure if the run has failed.
func RetrySooner(usually, afterFailure time.Duration) func(time.Duration, error) time.Duration {
	return func(_ time.Duration, err error) time.Duration {
		if err != nil {
			return afterFailure
		}
		return usually
	}
}
