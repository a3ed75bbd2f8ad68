// Package autobackup is the optional part that makes backups on a schedule, and deletes old ones.
//
// The directory is the only state. The next backup is due one interval after the newest good backup in the directory,
// whichever server of the store has made it. The schedule therefore survives restarts. Servers that share a directory
// make one backup between them, and servers with directories of their own make one each.
//
// A backup is decrypted completely before it is written. It gets its name atomically, and is then read back. Only after
// that are older backups deleted (directory.go).
package autobackup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// The defaults of a [Schedule] keep a week of backups.
const (
	DefaultEvery = 6 * time.Hour
	DefaultKeep  = 28
)

const (
	// lookEvery is the longest time between two looks at the directory.
	lookEvery = time.Minute
	// retryAfter is the pause after a failure. Each attempt reads the whole store, and adds an audit entry.
	retryAfter = 5 * time.Minute
	// stopWait is how long a stopping server waits for a disk that does not answer.
	stopWait = 5 * time.Second
)

// Schedule is the flags --backup-dir, --backup-every and --backup-keep.
type Schedule struct {
	// Dir is empty for a server that makes no backups by itself.
	Dir   string
	Every time.Duration
	Keep  int
}

// Backups is the part.
type Backups struct {
	part.Base
	Schedule
	ServerID string
	Ledger   *ledger.Ledger
	// Make returns a temporary file with a backup that has been decrypted once.
	Make func(context.Context) (*os.File, error)
	Now  func() time.Time
	Log  *slog.Logger

	// intact has the files whose checksums were right. Only the job's goroutine uses it.
	intact map[fileVersion]bool

	mu sync.Mutex
	// hasLooked is set once the first run has ended. newest is zero if the directory has no good backup.
	hasLooked bool
	newest    time.Time
	failure   error
}

// Start makes backups until ctx ends.
func (b *Backups) Start(ctx context.Context, running *sync.WaitGroup) {
	job := periodic.Job{
		Pause:     b.pause,
		Do:        b.run,
		Timeout:   api.BackupTimeout,
		OnFailure: func(err error) { b.Log.Warn("cannot make a scheduled backup", "dir", b.Dir, "error", err) },
	}

	// A write to a disk cannot be cancelled, so the server waits for the job only for a limited time.
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		job.Run(ctx)
	}()
	running.Go(func() {
		<-ctx.Done()
		select {
		case <-stopped:
		case <-time.After(stopWait):
		}
	})
}

func (b *Backups) pause(_ time.Duration, err error) time.Duration {
	if err != nil {
		return min(retryAfter, b.Every)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	untilDue := b.newest.Add(b.Every).Sub(b.Now())
	if untilDue <= 0 {
		return time.Second // Another server is making the backup.
	}
	return min(untilDue, lookEvery)
}

func (b *Backups) run(ctx context.Context) error {
	err := b.backUpIfDue(ctx)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.hasLooked = true
	b.failure = err
	return err
}

func (b *Backups) backUpIfDue(ctx context.Context) error {
	if err := atomicfile.MkdirAll(b.Dir); err != nil {
		return err
	}
	// Some network file systems cannot lock a directory. Two servers may then both make a backup, which does no harm.
	unlock, err := dirlock.Lock(b.Dir)
	isHeld := errors.Is(err, dirlock.ErrHeld)
	if err == nil {
		defer unlock()
	}

	files, err := b.look(ctx)
	if err != nil || isHeld {
		return err
	}
	if b.Now().Sub(b.newestGood(files)) >= b.Every {
		if err := b.backUp(ctx); err != nil {
			return err
		}
		if files, err = b.look(ctx); err != nil {
			return err
		}
	}
	return b.deleteOld(files)
}

// look lists the store's backups, and remembers the newest good one.
func (b *Backups) look(ctx context.Context) ([]file, error) {
	files, err := b.list(ctx)
	if err != nil {
		return nil, err
	}
	newest := b.newestGood(files)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.newest = newest
	return files, nil
}

func (b *Backups) backUp(ctx context.Context) error {
	path := b.pathFor(b.Now())
	spool, err := b.Make(ctx)
	if err != nil {
		return err
	}
	defer spool.Close()

	err = atomicfile.WriteFunc(path, func(out io.Writer) error {
		_, err := io.Copy(out, io.NewSectionReader(spool, 0, math.MaxInt64))
		return err
	})
	if err != nil {
		return err
	}
	if err := checkFile(path); err != nil {
		return errors.Join(fmt.Errorf("%s cannot be read back: %w", path, err), os.Remove(path))
	}

	b.Log.Info("made a backup", "file", path)
	return nil
}

// Examine checks that the directory has a recent backup.
func (b *Backups) Examine(_ context.Context, exam *part.Exam) {
	const name = "backups"
	b.mu.Lock()
	defer b.mu.Unlock()

	state := b.Dir + " has no backup"
	if !b.newest.IsZero() {
		state = "the last good backup in " + b.Dir + " is from " + display.Timestamp(b.newest)
	}
	const fix = "check that the directory is writable and has room, and see the server's log"
	switch {
	case b.failure != nil:
		exam.Server.Fail(name, fmt.Errorf("%s, and the last attempt failed: %w", state, b.failure), fix)
	case !b.hasLooked:
		exam.Server.Warn(name, "the server is still checking or making its first backup", "run this again in a minute")
	case b.Now().Sub(b.newest) > 2*b.Every+lookEvery:
		exam.Server.Fail(name, errors.New(state), fix)
	default:
		exam.Server.Pass(name, "%s", state)
	}
}

// ReportGauges reports the time of the last good backup, and the interval with which an alert compares its age.
func (b *Backups) ReportGauges(_ context.Context, report metrics.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	report("backup_last_success_timestamp_seconds", "When the newest good backup in --backup-dir was made, or 0.",
		metrics.Seconds(b.newest))
	report("backup_interval_seconds", "The value of --backup-every.", b.Every.Seconds())
}
