package display

import (
	"fmt"
	"time"
)

// Timestamp formats a time for a message or an audit entry, in UTC and to the second.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Age returns the time between now and t in one or two units, as in "5m" or "6d23h". It returns "" for the zero time.
func Age(t time.Time) string {
	if t.IsZero() {
		return ""
	}

	const day = 24 * time.Hour
	d := time.Since(t).Abs().Round(time.Second)
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d < 10*day && d%day >= time.Hour:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

// RelativeTime returns t relative to now, as in "in 6d23h" or "5m ago". It returns "" for the zero time.
func RelativeTime(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case time.Until(t) > 0:
		return "in " + Age(t)
	default:
		return Age(t) + " ago"
	}
}

// TimeWithAge returns the [Timestamp] of t followed by its [RelativeTime]. It returns "" for the zero time.
func TimeWithAge(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return Timestamp(t) + " (" + RelativeTime(t) + ")"
}
