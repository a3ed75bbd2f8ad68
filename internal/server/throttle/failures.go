package throttle

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// maxCallers is the largest number of callers whose failures are remembered.
const maxCallers = 16384

// Failures identifies the callers that keep failing. Each caller has an allowance of failures, which is a token bucket.
// Successes are never counted, so a busy caller that does not fail is never limited.
//
// A caller is any string, such as a key ID or an address. Failures is safe for concurrent use.
type Failures struct {
	burst    int
	interval time.Duration

	mu         sync.Mutex
	allowances map[string]*rate.Limiter
}

// NewFailures allows each caller burst failures at once, and after those one failure in each interval.
func NewFailures(burst int, interval time.Duration) *Failures {
	return &Failures{burst: burst, interval: interval, allowances: map[string]*rate.Limiter{}}
}

// Add counts a failure, and reports whether the failure was within the caller's allowance.
func (f *Failures) Add(caller string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()

	if f.allowances[caller] == nil {
		f.makeRoom()
		f.allowances[caller] = rate.NewLimiter(rate.Every(f.interval), f.burst)
	}
	return f.allowances[caller].Allow()
}

// makeRoom forgets callers until there is room for one more. Go iterates over a map in random order, so an attacker
// cannot choose which caller is forgotten.
func (f *Failures) makeRoom() {
	for caller := range f.allowances {
		if len(f.allowances) < maxCallers {
			return
		}
		delete(f.allowances, caller)
	}
}

// Exhausted reports whether the caller has no allowance left.
func (f *Failures) Exhausted(caller string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()

	allowance := f.allowances[caller]
	return allowance != nil && allowance.Tokens() < 1
}
