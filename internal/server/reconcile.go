package server

import (
	"context"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/roster"
)

const (
	// A reconciler that is not told of a change looks again after restFactor
	// times what its last pass took, within these bounds.
	leastRest, mostRest = 5 * time.Second, 5 * time.Minute
	restFactor          = 100
	passTimeout         = 10 * time.Minute
)

// reconcile runs pass at the start, whenever a member's standing or a grant
// changes, and now and then, until ctx ends.
func (s *Server) reconcile(ctx context.Context, what string, pass func(context.Context) error) {
	changed := make(chan struct{}, 1)
	note := func() {
		select {
		case changed <- struct{}{}:
		default: // a pass is due already
		}
	}
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { s.roster.FollowMembers(ctx, func(roster.Standing) { note() }) })
	following.Go(func() { s.roster.FollowGrants(ctx, func(string) { note() }) })

	for said := ""; ; {
		began := time.Now()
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
		select {
		case <-changed:
		case <-time.After(rest):
		case <-ctx.Done():
			return
		}
	}
}
