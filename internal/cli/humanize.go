package cli

import (
	"fmt"
	"strings"
	"time"
)

// age returns the time between now and t in one or two units, as in "5m" or "6d23h". It returns "" for the zero time.
func age(t time.Time) string {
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

// relativeTime returns t relative to now, as in "in 6d23h" or "5m ago". It returns "" for the zero time.
func relativeTime(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case time.Until(t) > 0:
		return "in " + age(t)
	default:
		return age(t) + " ago"
	}
}

// timestamp returns t as a timestamp followed by the [relativeTime] time. It returns "" for the zero time.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339) + " (" + relativeTime(t) + ")"
}

// commaList returns the items separated by commas.
func commaList[T any](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = fmt.Sprint(item)
	}
	return strings.Join(words, ", ")
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

// dryRunSuffix returns the text that ends each line of a result that was only a dry run.
func dryRunSuffix(dryRun bool) string {
	if dryRun {
		return " (dry run)"
	}
	return ""
}
