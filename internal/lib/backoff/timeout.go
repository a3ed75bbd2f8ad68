package backoff

import (
	"fmt"
	"time"
)

// TimeoutError means that the tries went on until a --timeout passed.
type TimeoutError struct {
	After time.Duration
	// Waiting is what they were still waiting for.
	Waiting error
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("timed out after %s: %v", e.After, e.Waiting)
}
