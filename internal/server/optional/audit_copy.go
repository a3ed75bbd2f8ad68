package optional

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/auditcopy"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// copyAuditEvery is how long an entry may wait for the copy, if no administrator waits for it.
	copyAuditEvery = time.Second
	// copyAuditWait is how long an administrator's command, or a stopping server, waits for the copy.
	copyAuditWait = 5 * time.Second
	// copyAuditTimeout limits one pass. A pass that runs out of time keeps what it has copied.
	copyAuditTimeout = time.Minute
	// holdAuditEvery is how often the server tells retention how far the copy has come.
	holdAuditEvery = time.Minute
)

var errCopyIsSlow = errors.New("the copy has not caught up, or its disk does not answer")

// AuditCopy is the part for --audit-dir. It keeps a copy of the whole audit log in that directory.
//
// One goroutine does all the writing, and others wait for it only for a limited time. A disk that is full or hangs
// therefore never stops a revocation.
type AuditCopy struct {
	part.Base
	copier auditcopy.Copier
	log    *slog.Logger
	wake   chan struct{}
	// heldAt is when the copy's position was last stored.
	heldAt time.Time

	mu sync.Mutex
	// next is the pass that has not begun yet.
	next *copyPass
	// busySince is when the running pass began, or zero.
	busySince time.Time
	// failure is the result of the last pass, and defect is the last defect that the copier has reported.
	failure error
	defect  string
}

// copyPass is one call of the copier. err may be read once done is closed.
type copyPass struct {
	done chan struct{}
	err  error
}

// NewAuditCopy returns the part of the server with the given ID.
func NewAuditCopy(dir string, l *ledger.Ledger, serverID string, log *slog.Logger) *AuditCopy {
	a := &AuditCopy{log: log, wake: make(chan struct{}, 1), next: &copyPass{done: make(chan struct{})}}
	a.copier = auditcopy.Copier{Ledger: l, Dir: dir, Server: serverID, ReportDefect: a.recordDefect}
	return a
}

// Start copies new entries until ctx ends, and then once more.
func (a *AuditCopy) Start(ctx context.Context, running *sync.WaitGroup) {
	job := periodic.Job{
		Interval:   copyAuditEvery,
		Wake:       a.wake,
		Do:         a.runPass,
		Timeout:    copyAuditTimeout,
		OnFailure:  func(err error) { a.log.Warn("cannot copy the audit log", "dir", a.copier.Dir, "error", err) },
		OnRecovery: func() { a.log.Info("the copy of the audit log is up to date again") },
	}

	// The server does not wait for this goroutine without a limit, because a write to a disk cannot be cancelled.
	copying, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		job.Run(copying)
	}()
	running.Go(func() {
		<-ctx.Done()
		_ = a.Await(copying) // The job logs a failure, and the next start catches up.
		stop()
		select {
		case <-stopped:
		case <-time.After(time.Second):
		}
	})
}

func (a *AuditCopy) runPass(ctx context.Context) error {
	a.mu.Lock()
	pass := a.next
	a.next = &copyPass{done: make(chan struct{})}
	a.busySince = time.Now()
	a.mu.Unlock()

	// The hold comes first, so that it exists even if the directory never works.
	if time.Since(a.heldAt) > holdAuditEvery && a.copier.Ledger.HoldAudit(ctx, a.copier.Copied()) == nil {
		a.heldAt = time.Now()
	}
	pass.err = a.copier.CatchUp(ctx)

	a.mu.Lock()
	defer a.mu.Unlock()
	a.busySince = time.Time{}
	a.failure = pass.err
	close(pass.done)
	return pass.err
}

func (a *AuditCopy) recordDefect(description string) {
	a.log.Error("the copy of the audit log is incomplete", "reason", description)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.defect = description
}

// isStuck must be called with the mutex held.
func (a *AuditCopy) isStuck() bool {
	return !a.busySince.IsZero() && time.Since(a.busySince) > copyAuditWait
}

// Await returns nil once every entry that was committed before the call is on the directory's disk.
func (a *AuditCopy) Await(ctx context.Context) error {
	a.mu.Lock()
	pass, isStuck := a.next, a.isStuck()
	a.mu.Unlock()
	if isStuck {
		return errCopyIsSlow
	}

	select {
	case a.wake <- struct{}{}:
	default: // a pass is already due
	}
	select {
	case <-pass.done:
		return pass.err
	case <-time.After(copyAuditWait):
		return errCopyIsSlow
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AfterRevoke warns the administrator if the revocation is not in the copy.
func (a *AuditCopy) AfterRevoke(ctx context.Context, revocation *part.Revocation) {
	if err := a.Await(ctx); err != nil {
		revocation.Warn("the revocation is not in %s yet, so a restore could undo it: %v; "+
			"fix that directory, or make a backup now", a.copier.Dir, err)
	}
}

// Examine checks that the copy is complete.
func (a *AuditCopy) Examine(ctx context.Context, exam *part.Exam) {
	const name = "audit-copy"
	err := a.Await(ctx)
	a.mu.Lock()
	defect := a.defect
	a.mu.Unlock()

	switch {
	case err != nil:
		exam.Server.Fail(name, fmt.Errorf("the audit log cannot be copied to %s: %w", a.copier.Dir, err),
			"make room in that directory, or mount it again; the server then catches up by itself")
	case defect != "":
		exam.Server.Warn(name, "the copy in "+a.copier.Dir+" is incomplete: "+defect,
			"make a new backup, and see docs/reference/audit-log.md#a-copy-outside-the-store")
	default:
		exam.Server.Pass(name, "%s has every entry of the audit log", a.copier.Dir)
	}
}

// ReportGauges reports whether the copy keeps up.
func (a *AuditCopy) ReportGauges(_ context.Context, report metrics.Report) {
	a.mu.Lock()
	isUp := a.failure == nil && !a.isStuck()
	a.mu.Unlock()
	report("audit_copy_up", "Whether the server can copy the audit log to --audit-dir.", metrics.Bit(isUp))
}
