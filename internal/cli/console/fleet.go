package console

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
)

// restFactor is how many times as long as a listing took the server is left
// alone after it, so that a console on a large fleet is no burden.
const restFactor = 4

// fleet is the latest listing of the members. Searching, sorting and paging
// use that, and never wait for the server.
type fleet struct {
	server Server
	latest atomic.Pointer[listing]
	// acts counts the console's own, whose outcome is shown without a rest.
	acts atomic.Uint64
	// refreshing lets one listing run at a time.
	refreshing sync.Mutex
}

// listing never changes.
type listing struct {
	members   []api.Member
	acts      uint64
	goodUntil time.Time
}

// members returns the latest listing, which the caller must not change.
func (f *fleet) members(ctx context.Context) ([]api.Member, error) {
	if l := f.latest.Load(); l != nil {
		return l.members, nil
	}
	return f.refresh(ctx)
}

// refresh is like members, but first asks the server, if that has rested.
func (f *fleet) refresh(ctx context.Context) ([]api.Member, error) {
	f.refreshing.Lock()
	defer f.refreshing.Unlock()
	acts, start := f.acts.Load(), time.Now()
	if l := f.latest.Load(); l != nil && l.acts == acts && start.Before(l.goodUntil) {
		return l.members, nil
	}
	members, err := f.server.Members(ctx)
	if err != nil {
		return nil, err
	}
	const longestRest = 15 * time.Second // one listing that hung must not freeze the page
	rest := min(restFactor*time.Since(start), longestRest)
	f.latest.Store(&listing{members: members, acts: acts, goodUntil: time.Now().Add(rest)})
	return members, nil
}
