package display

import "time"

// Timestamp formats a time for a message or an audit entry, in UTC and to the second.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
