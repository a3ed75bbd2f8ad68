package roster

import (
	"context"
	"slices"
	"sync"

	"github.com/muster-k8s/muster/api"
)

// maxWaitingSyncs is how many syncs of one member may wait for an outside key. An agent sends one sync at a time, but
// the server may not have noticed yet that the agent has given up on an earlier one.
const maxWaitingSyncs = 2

// waitingSyncs counts each member's syncs that wait for an outside key. Those syncs have left the server's queue of
// requests, and with it the queue's limit for each member. Without another limit, one compromised member could keep a
// slow signer busy, and no other member would be renewed.
type waitingSyncs struct {
	mu    sync.Mutex
	byKey map[api.KeyID]int
}

// enter reports whether the member may have another waiting sync. If so, the caller must call leave.
func (w *waitingSyncs) enter(key api.KeyID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey[key] == maxWaitingSyncs {
		return false
	}
	if w.byKey == nil {
		w.byKey = map[api.KeyID]int{}
	}
	w.byKey[key]++
	return true
}

func (w *waitingSyncs) leave(key api.KeyID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byKey[key]--
	if w.byKey[key] == 0 {
		delete(w.byKey, key)
	}
}

// signOrders has the orders signed. While it waits for a key outside the server, other requests take this one's turn.
func (s *syncing) signOrders(ctx context.Context, orders []*order) error {
	config := s.roster.config
	i := slices.IndexFunc(orders, func(o *order) bool { return o.request.Keyset.Signing().KeyURI() != "" })
	if i < 0 {
		return sign(ctx, config.Issuer, orders)
	}

	if !s.roster.waitingSyncs.enter(s.key) {
		return api.Errorf(api.CodeUnavailable, "earlier syncs of this member are still waiting for the signer")
	}
	defer s.roster.waitingSyncs.leave(s.key)

	return config.WaitOutside(ctx, "keyset/"+orders[i].request.Keyset.Name, func(ctx context.Context) error {
		return sign(ctx, config.Issuer, orders)
	})
}
