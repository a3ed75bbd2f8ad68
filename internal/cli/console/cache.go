package console

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Listing a large fleet is expensive for the server. So a list stays fresh for freshnessFactor times as long as it took
// to fetch, which keeps the server busy with the console for at most a fifth of the time.
const (
	freshnessFactor = 4
	// maxFreshness stops one very slow call from freezing the page.
	maxFreshness = 15 * time.Second
)

// memberCache holds the latest list of members. Searching, sorting and paging use that list, so they do not wait for
// the server. Callers must not modify the members that the cache returns.
type memberCache struct {
	server Server
	latest atomic.Pointer[memberList]
	// generation increases at each invalidate. A list is stale if its fetch started in an earlier generation.
	generation atomic.Uint64
	// refreshMu allows one fetch at a time.
	refreshMu sync.Mutex
}

// memberList is the result of one fetch. It is never modified.
type memberList struct {
	members    []api.Member
	generation uint64
	freshUntil time.Time
}

// get returns the latest list, however old it is. It calls the server only if there is no list yet.
func (c *memberCache) get(ctx context.Context) ([]api.Member, error) {
	if list := c.latest.Load(); list != nil {
		return list.members, nil
	}
	return c.refresh(ctx)
}

// refresh returns the latest list if it is still fresh. Otherwise it fetches a new list.
func (c *memberCache) refresh(ctx context.Context) ([]api.Member, error) {
	c.refreshMu.Lock()
	defer c.refreshMu.Unlock()

	generation := c.generation.Load()
	start := time.Now()
	if list := c.latest.Load(); list != nil && list.generation == generation && start.Before(list.freshUntil) {
		return list.members, nil
	}

	members, err := c.server.Members(ctx)
	if err != nil {
		return nil, err
	}

	freshness := min(freshnessFactor*time.Since(start), maxFreshness)
	c.latest.Store(&memberList{members: members, generation: generation, freshUntil: time.Now().Add(freshness)})
	return members, nil
}

// invalidate makes the next refresh call the server, so that the user sees the result of their own action at once.
func (c *memberCache) invalidate() { c.generation.Add(1) }
