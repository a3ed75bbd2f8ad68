package agent

import (
	"context"
	"time"
)

// replacementCheckInterval is how often the link of a replaced member key checks whether it is still needed.
const replacementCheckInterval = 500 * time.Millisecond

// replaceAll opens new links with the connection's key. Each link that is up carries new streams until its replacement
// is up too, and then stays open until its streams have ended. The server limits how long that may take.
func (s *linkSet) replaceAll(ctx context.Context) {
	old := s.workers
	if len(old) == 0 {
		return
	}
	s.workers = map[string]*linkWorker{}
	s.maintain(ctx)

	// The server ends the links from before an earlier rotation, so their workers have nothing left to do.
	s.stopReplaced()
	for id, worker := range old {
		if successor := s.workers[id]; successor != nil && worker.isUp() {
			worker.successor <- successor
			worker.isReplaced.Store(true)
			s.replaced = append(s.replaced, worker)
		} else {
			worker.stop()
		}
	}
}

// stopReplaced closes the links of an earlier member key.
func (s *linkSet) stopReplaced() {
	for _, worker := range s.replaced {
		worker.stop()
	}
	s.replaced = nil
}

// drainWhenReplaced stops a replaced worker once its link is no longer needed. It calls release to keep new streams off
// the link. It also returns when ctx ends.
func (w *linkWorker) drainWhenReplaced(ctx context.Context, l *ServerLink, release func()) {
	var successor *linkWorker
	select {
	case successor = <-w.successor:
	case <-ctx.Done():
		return
	}

	if !pollUntil(ctx, successor.isUp) {
		return
	}
	release()
	if pollUntil(ctx, l.IsIdle) {
		w.log.Info("closed the link of the old member key")
		w.cancel()
	}
}

// pollUntil reports whether the condition became true before ctx ended. It pauses before the first check, which leaves
// time for a stream that is just being opened.
func pollUntil(ctx context.Context, condition func() bool) bool {
	for ticks := time.Tick(replacementCheckInterval); ; {
		select {
		case <-ticks:
			if condition() {
				return true
			}
		case <-ctx.Done():
			return false
		}
	}
}
