package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/muster-k8s/muster/api"
)

// progress tells the log and the caller whether the agent is ready, and what it is waiting for.
type progress struct {
	events Events
	log    *slog.Logger

	ready bool
	// readyDeadline, if set, is a timer that is stopped when the agent becomes ready.
	readyDeadline *time.Timer
	// waitingFor is why the last pass failed, or why the current pass is slow. A timeout reports it.
	waitingFor error
	// warned holds the warnings that have been logged.
	warned map[string]bool
}

func newProgress(events Events, log *slog.Logger) *progress {
	return &progress{events: events, log: log, warned: map[string]bool{}}
}

// signalReady reports that the agent is ready. Only the first call has an effect.
func (p *progress) signalReady(member string) {
	if p.ready {
		return
	}

	p.ready = true
	if p.readyDeadline != nil {
		p.readyDeadline.Stop()
	}
	p.log.Info("ready", "member", member)
	p.events.Ready()
}

// waitFor reports what the agent is waiting for.
func (p *progress) waitFor(reason error, level slog.Level, extra ...slog.Attr) {
	// An approval or a turn may take days, so such a wait is reported only once.
	repeated := p.waitingFor != nil && p.waitingFor.Error() == reason.Error()
	if repeated && level < slog.LevelWarn {
		return
	}
	p.waitingFor = reason

	attrs := []slog.Attr{slog.String("reason", reason.Error())}
	if refusal, ok := errors.AsType[*api.Error](reason); ok && refusal.Hint != "" {
		attrs = append(attrs, slog.String("hint", refusal.Hint))
	}
	attrs = append(attrs, extra...)
	p.log.LogAttrs(context.Background(), level, "waiting", attrs...)
	p.events.Waiting(reason.Error())
}

func (p *progress) stopWaiting() {
	p.waitingFor = nil
	p.events.Waiting("")
}

// warnOnce logs a warning, unless this run has already logged the same text.
func (p *progress) warnOnce(warning string, args ...any) {
	if !p.warned[warning] {
		p.warned[warning] = true
		p.log.Warn(warning, args...)
	}
}
