package server

import (
	"context"
	"sync"
	"time"
)

const (
	// A reconciler that is not told of a change looks again after restFactor
	// times what its last pass took, within these bounds.
	leastRest, mostRest = 5 * time.Second, 5 * time.Minute
	restFactor          = 100
	passGap             = 100 * time.Millisecond
	passTimeout         = 10 * time.Minute
)

// reconcile runs pass at the start, whenever a member's standing or a grant
// changes, and now and then, until ctx ends.
func (s *Server) reconcile(ctx context.Context, what string, pass func(context.Context) error) {
	for said := ""; ; {
		began, changed := time.Now(), s.changes.next()
		bounded, cancel := context.WithTimeout(ctx, passTimeout)
		err := pass(bounded)
		cancel()
		rest := min(max(restFactor*time.Since(began), leastRest), mostRest)
		switch {
		case err == nil && said != "":
			said = ""
			s.log.Info(what + " is in step again")
		case err != nil && ctx.Err() == nil:
			if rest = leastRest; err.Error() != said {
				said = err.Error()
				s.log.Warn("cannot bring "+what+" in step yet", "error", err)
			}
		}
		// A burst of joins must not have passes follow each other without a pause.
		time.Sleep(passGap)
		select {
		case <-changed:
		case <-time.After(rest):
		case <-ctx.Done():
			return
		}
	}
}

// signal wakes all who wait for it.
type signal struct {
	mu sync.Mutex
	// waiting is nil while nobody does.
	waiting chan struct{}
}

// next returns a channel that the next announcement closes.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}
