package replicas

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// announceTimeout bounds the write with which a server says that it is stopping or has stopped. That write delays the
// server's exit.
const announceTimeout = time.Second

// stateAt returns the server's state at the given time. An older server writes no state into its record.
func (r *record) stateAt(now time.Time) api.ServerState {
	switch {
	case r.State == api.ServerStopped:
		return api.ServerStopped
	case now.Sub(r.SeenAt) > UnreachableAfter:
		return api.ServerSilent
	case r.State == api.ServerStopping:
		return api.ServerStopping
	default:
		return api.ServerRunning
	}
}

// mayRun reports whether the server's process may still be using the store.
func (r *record) mayRun(now time.Time) bool {
	state := r.stateAt(now)
	return state == api.ServerRunning || state == api.ServerStopping
}

// AnnounceStopping tells the other servers that they cannot hand their links over to this server.
func (p *Group) AnnounceStopping(ctx context.Context) {
	p.stopping.Store(true)
	p.announce(ctx, api.ServerStopping)
}

// announce changes the state in this process's record. If that fails, the other servers conclude after
// [UnreachableAfter] that this server no longer runs.
func (p *Group) announce(ctx context.Context, state api.ServerState) {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()

	_ = p.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		r := records.Get(tx, p.ID)
		if r != nil && r.RunID == p.runID && r.State != api.ServerStopped {
			r.State = state
			records.Put(tx, p.ID, r)
		}
		return nil
	})
}

// HasSuccessor reports whether another server runs and is not stopping. It does not read the store.
//
// If this server has lost the store, every record in its view is old. So the other records are judged at the time of
// this server's own latest heartbeat.
func (p *Group) HasSuccessor() bool {
	all := p.newestFirst()

	var lastContact time.Time
	for _, r := range all {
		if r.ID == p.ID {
			lastContact = r.SeenAt
		}
	}
	return slices.ContainsFunc(all, func(r record) bool {
		return r.ID != p.ID && r.stateAt(lastContact) == api.ServerRunning
	})
}
