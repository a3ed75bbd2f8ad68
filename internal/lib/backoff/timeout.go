package backoff

import (
	"fmt"
	"time"
)

// TimeoutError means that a command kept retrying until its --timeout passed.
type TimeoutError struct {
	// After is the timeout.
	After time.Duration
	// Waiting says what the command was still waiting for.
	Waiting error
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("timed out after %s: %v", e.After, e.Waiting)
}
