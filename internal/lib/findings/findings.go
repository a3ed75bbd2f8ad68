// Package findings collects the results of the checks that `muster doctor` reports. The command and the server both
// run checks, and both record them in a [List].
package findings

import (
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// List collects the results of one group of checks, in the order in which they ran. It removes secrets from their text.
// It is not safe for concurrent use.
type List struct {
	// Group is the heading under which the checks are shown, such as "server" or "node".
	Group  string
	Checks []api.Check
}

// Pass records a check that passed.
func (l *List) Pass(name, format string, args ...any) {
	l.add(name, api.VerdictOK, fmt.Sprintf(format, args...), "")
}

// Warn records something that may be intended, or that is not a problem yet but will become one.
func (l *List) Warn(name, detail, fix string) {
	l.add(name, api.VerdictWarn, detail, fix)
}

// Fail records a check that failed. If err has a hint, the hint replaces fix, because it is more specific.
func (l *List) Fail(name string, err error, fix string) {
	if apiErr, ok := errors.AsType[*api.Error](err); ok && apiErr.Hint != "" {
		fix = apiErr.Hint
	}
	l.add(name, api.VerdictFail, err.Error(), fix)
}

func (l *List) add(name string, verdict api.Verdict, detail, fix string) {
	l.Checks = append(l.Checks, api.Check{
		Group:   l.Group,
		Name:    name,
		Verdict: verdict,
		Detail:  display.Redact(detail),
		Fix:     display.Redact(fix),
	})
}
