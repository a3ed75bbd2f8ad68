package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Presence is whether a key holds a link.
type Presence int

// The values of [Presence].
const (
	Absent Presence = iota
	Present
	// Expected is a key that has not come back yet to a server that has just started.
	Expected
	// JustLeft is a key whose link ended so recently that it may be a mere restart.
	JustLeft
)

// hearsay is a little longer than the member's agent, if it stays, goes without a sync.
func (m *member) hearsay() time.Duration {
	return max(time.Duration(m.SyncWithin), api.SyncEvery) + time.Minute
}

// presenceOf counts links to other servers too, or a rival could take a member's
// place by asking one that the member cannot reach. A sync lists them, and each
// server strikes itself off; hearsay is for one that died.
func (r *Roster) presenceOf(m *member, now time.Time) Presence {
	if now.Sub(m.SyncedAt).Abs() < m.hearsay() && slices.ContainsFunc(r.knownServers(m.Links), func(id string) bool { return id != r.Server }) {
		return Present
	}
	return r.Presence(m.Key)
}

// Unlink records that the member has no link to this server, if that is so.
func (r *Roster) Unlink(ctx context.Context, name string) error {
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, name)
		if i := slices.Index(m.Links, r.Server); i >= 0 && r.Presence(m.Key) != Present {
			m.Links = slices.Delete(m.Links, i, i+1)
			members.Put(tx, name, m)
		}
		return nil
	})
}

// knownServers returns those of the IDs that are servers' now.
func (r *Roster) knownServers(ids []string) (known []string) {
	for _, server := range r.Servers() {
		if slices.Contains(ids, server.ID) {
			known = append(known, server.ID)
		}
	}
	return known
}
