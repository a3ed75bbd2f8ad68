// Package jobs has the server's background work, and the two schedules on which such work runs.
//
// [Every] repeats a task with a fixed pause. A [Reconciler] also runs its task as soon as a member or a grant changes.
// Optional parts use both for their own work.
//
// Every server runs a [Heartbeat] and watches its clock. Only the leader runs [Cleanup].
package jobs

import (
	"context"
	"log/slog"
	"time"

	"github.com/muster-k8s/muster/internal/lib/periodic"
)

// Every runs a task until ctx ends, with a pause after each run. The first run comes after a tenth of the pause, so
// that frequent restarts cannot postpone it indefinitely. A failure is logged as "cannot " + what.
func Every(ctx context.Context, log *slog.Logger, pause time.Duration, what string, task func(context.Context) error) {
	periodic.Job{
		FirstDelay: pause / 10,
		Pause:      func(time.Duration, error) time.Duration { return pause },
		Do:         task,
		OnFailure:  func(err error) { log.Warn("cannot "+what, "error", err) },
	}.Run(ctx)
}

const clockCheckEvery = 5 * time.Second

// WatchClock logs each jump of the clock until ctx ends. jump comes from clock.Watch.
//
// It calls setBack after a jump backwards. Agents may then hold certificates that are not valid yet, and only a sync
// tells them so.
func WatchClock(ctx context.Context, log *slog.Logger, jump func() time.Duration, setBack func()) {
	Every(ctx, log, clockCheckEvery, "watch the clock", func(context.Context) error {
		by := jump()
		if by != 0 {
			log.Warn("the clock has jumped; check that it is right, because certificates are dated by it",
				"by", by.Round(time.Second))
		}
		if by < 0 {
			setBack()
		}
		return nil
	})
}
