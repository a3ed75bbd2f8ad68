// Package moment reads the moments that limit a search of the audit log, as people type them.
package moment

import (
	"fmt"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Forms describes the values of a [Value] in help texts and errors.
const Forms = "an age such as 2h or 7d, a date such as 2026-03-03 (00:00 UTC), or 2026-03-03T12:00:00Z"

// Value is a moment in the past, and can be the value of a flag. The zero value means that no moment is set.
type Value struct{ time.Time }

// Type names the value in a flag's help.
func (t *Value) Type() string { return "time" }

func (t *Value) String() string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

// Set reads one of the [Forms]. An age of zero means that no moment is set.
func (t *Value) Set(s string) error {
	s = strings.TrimSpace(s)
	if IsZeroDuration(s) {
		t.Time = time.Time{}
		return nil
	}
	if age, err := api.ParseDuration(s); err == nil {
		t.Time = time.Now().Add(-time.Duration(age))
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if parsed, err := time.Parse(layout, s); err == nil {
			t.Time = parsed
			return nil
		}
	}
	return fmt.Errorf("%.70q is not a time: write %s", s, Forms)
}

// IsZeroDuration reports whether s is a duration of zero, which [api.ParseDuration] refuses.
func IsZeroDuration(s string) bool {
	parsed, err := time.ParseDuration(s)
	return (err == nil && parsed == 0) || s == "0d"
}

// End returns the value as an upper bound. Tables show whole seconds, so a whole second includes its fractions.
func (t *Value) End() time.Time {
	if t.Nanosecond() == 0 {
		return t.Add(time.Second - time.Nanosecond)
	}
	return t.Time
}
