package throttle

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// remembered is how many callers' failures are, at most.
const remembered = 16384

// Failures says who keeps failing. Successes are never counted.
type Failures struct {
	burst int
	every time.Duration

	mu         sync.Mutex
	allowances map[string]*rate.Limiter
}

// NewFailures allows each caller a burst of failures, and then one at an interval.
func NewFailures(burst int, every time.Duration) *Failures {
	return &Failures{burst: burst, every: every, allowances: map[string]*rate.Limiter{}}
}

// Add counts a failure, and reports whether it was within the allowance.
func (f *Failures) Add(caller string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.allowances[caller] == nil {
		for other := range f.allowances { // the order is random, so nobody can choose who is forgiven
			if len(f.allowances) < remembered {
				break
			}
			delete(f.allowances, other)
		}
		f.allowances[caller] = rate.NewLimiter(rate.Every(f.every), f.burst)
	}
	return f.allowances[caller].Allow()
}

// Spent reports whether the caller has no allowance left.
func (f *Failures) Spent(caller string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	allowance := f.allowances[caller]
	return allowance != nil && allowance.Tokens() < 1
}
