// Package findings collects the results of the checks that `muster doctor` reports. The command and the server both
// run checks, and both record them in a [List].
package findings

import (
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// List collects the checks of one group.
type List struct {
	Group  string
	Checks []api.Check
}

// Pass records a check that holds.
func (f *List) Pass(name, format string, args ...any) {
	f.add(name, api.VerdictOK, fmt.Sprintf(format, args...), "")
}

// Warn records what may be meant, or will be a fault later.
func (f *List) Warn(name, detail, fix string) { f.add(name, api.VerdictWarn, detail, fix) }

// Fail records a fault. An error's own hint comes before the given fix.
func (f *List) Fail(name string, err error, fix string) {
	if e, ok := errors.AsType[*api.Error](err); ok && e.Hint != "" {
		fix = e.Hint
	}
	f.add(name, api.VerdictFail, err.Error(), fix)
}

func (f *List) add(name string, verdict api.Verdict, detail, fix string) {
	f.Checks = append(f.Checks, api.Check{Group: f.Group, Name: name, Verdict: verdict, Detail: display.Redact(detail), Fix: display.Redact(fix)})
}
