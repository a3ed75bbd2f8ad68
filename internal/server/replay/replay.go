// Package replay repeats, during a restore, the changes since the backup that took access away.
//
// [Prepare] reads the audit log, and refuses a log that cannot be trusted to be complete. It needs no store, so a bad
// input is found before anything is written. [Plan.Run] then repeats the entries in order. It runs after the backup's
// records are in the store and before the store has its header, so no server can use a store that is half replayed.
// A restore that is run again starts from an empty store, so no entry is applied twice.
//
// Each entry that is repeated gets a "replay" entry that quotes it (quote.go). The restored store's own log is
// therefore enough for a second restore from the same backup.
//
// Package roster repeats the entries about members. steps.go has the other actions, and warnings.go has those that
// cannot be repeated.
package replay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/auditcopy"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// endsPerCommit stays well within the store's limit on the writes of one transaction.
const endsPerCommit = 50

// Input names the audit log to replay.
type Input struct {
	// Paths are directories that --audit-dir has filled, and files with the output of `muster audit log -o json`.
	Paths []string
	// AllowGaps accepts a log from which entries after the backup are missing.
	AllowGaps bool
}

// Report says what a replay has done.
type Report struct {
	// Entries is the number of entries that are newer than the backup, and Until is the time of the newest.
	Entries int       `json:"entries"`
	Until   time.Time `json:"until,omitzero"`
	Changes []Change  `json:"changes"`
	// UnknownMembers were admitted after the backup. The restored store does not have them.
	UnknownMembers []string `json:"unknownMembers"`
	// Warnings name the changes that cannot be repeated, and the reasons why the log may be incomplete.
	Warnings []string `json:"warnings"`
}

// Change is one effect of a replay. Time and Actor are those of the original entry.
type Change struct {
	Time   time.Time `json:"time"`
	Actor  string    `json:"actor"`
	Object string    `json:"object"`
	Result string    `json:"result"`
}

// Plan is a replay whose input has been read and checked. It can be run once.
type Plan struct {
	baseline *auditcopy.Baseline
	events   []auditcopy.Event
	ends     []string
	members  *roster.Replay
	report   Report

	// These fields are set by Run.
	ledger   *ledger.Ledger
	services *admission.Services
}

// Prepare reads the entries that are newer than a backup.
func Prepare(baseline *auditcopy.Baseline, input Input) (*Plan, error) {
	excerpt, err := auditcopy.Since(baseline, input.Paths)
	if err != nil {
		return nil, err
	}

	p := &Plan{baseline: baseline}
	// An empty list is [] in JSON, and not null.
	p.report = Report{Changes: []Change{}, UnknownMembers: []string{}, Warnings: []string{}}
	p.report.Warnings = append(p.report.Warnings, excerpt.Warnings...)
	if len(excerpt.Gaps) > 0 {
		problem := "the audit log has a gap after the backup: it lacks " + display.ShortList(excerpt.Gaps)
		if !input.AllowGaps {
			return nil, api.Errorf(api.CodeInvalid, "%s", problem).
				WithHint("use the complete log, without filters; or, to repeat what this log has, add --allow-gaps")
		}
		p.warn("%s; a revocation in a gap was not repeated", problem)
	}

	var quoted []string
	if p.events, quoted, err = originals(excerpt); err != nil {
		return nil, err
	}
	// A later restore may be given a log that has the quoted entries themselves.
	p.ends = slices.Concat(excerpt.Ends, quoted)

	var entries []audit.Entry
	for _, event := range p.events {
		entries = append(entries, event.Entry)
	}
	p.members = roster.NewReplay(entries, baseline.LastRestore)

	p.report.Entries = len(excerpt.Events)
	if len(excerpt.Events) > 0 {
		p.report.Until = excerpt.Events[len(excerpt.Events)-1].Time
	}
	p.warnOfLostChanges()
	return p, p.check()
}

func (p *Plan) warn(format string, args ...any) {
	p.report.Warnings = append(p.report.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) check() error {
	for _, event := range p.events {
		err := checkKey(event)
		if p.members.Concerns(event.Entry) {
			err = p.members.Check(event.Entry)
		}
		if err != nil {
			return api.Errorf(api.CodeInvalid, "%s cannot be repeated: %v", describe(event), err).
				WithHint("use the muster that wrote the log, or a newer one")
		}
	}
	return nil
}

func describe(event auditcopy.Event) string {
	return fmt.Sprintf("the entry %.40q about %.300q at %s", event.Action, event.Object, display.Timestamp(event.Time))
}

// Run repeats the entries. Nothing else may write to the ledger's store meanwhile.
func (p *Plan) Run(ctx context.Context, l *ledger.Ledger, services *admission.Services) (*Report, error) {
	p.ledger, p.services = l, services
	for _, event := range p.events {
		if err := p.repeat(ctx, event); err != nil {
			return nil, fmt.Errorf("cannot repeat %s: %w", describe(event), err)
		}
	}

	for ends := range slices.Chunk(p.ends, endsPerCommit) {
		err := l.Update(ctx, func(tx *ledger.Tx) error {
			for _, hash := range ends {
				auditcopy.RecordReplayed(tx, hash)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}

	p.report.UnknownMembers = append(p.report.UnknownMembers, p.members.UnknownMembers()...)
	return &p.report, nil
}

func (p *Plan) repeat(ctx context.Context, event auditcopy.Event) error {
	if event.Action == audit.Restore {
		p.members.PassRestore()
	}
	step := p.stepFor(event)
	if step == nil {
		return nil
	}

	result, err := step(ctx, event)
	if result != "" {
		change := Change{Time: event.Time, Actor: event.Actor, Object: event.Object, Result: result}
		p.report.Changes = append(p.report.Changes, change)
	}
	return err
}
