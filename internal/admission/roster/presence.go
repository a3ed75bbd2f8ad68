package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Presence says whether a key has a link.
type Presence int

const (
	// Absent is a key that has no link.
	Absent Presence = iota
	// Present is a key that has a link.
	Present
	// Expected is a key that has not reconnected yet to a server that has just started.
	Expected
	// JustLeft is a key whose link ended so recently that its agent may only be restarting.
	JustLeft
)

// presenceTracker says whether a member has a link to any server.
//
// The links to other servers must count too. Otherwise a new key could take a member's place by asking a server that
// the member cannot reach. Each sync lists the member's links, and each server removes itself from that list when its
// link ends. A server that has crashed cannot do so, and therefore the list is trusted only until the next sync is due.
type presenceTracker struct {
	self    string
	servers func() []api.Server
	local   func(api.KeyID) Presence
}

func (p *presenceTracker) of(m *records.Member, now time.Time) Presence {
	listIsRecent := now.Sub(m.SyncedAt).Abs() < m.MaxSyncGap()
	if listIsRecent && slices.ContainsFunc(p.knownServers(m.Links), func(id string) bool { return id != p.self }) {
		return Present
	}

	// Just after a rotation, the agent's only link may still be that of its previous key.
	if previous := m.KeyRotation.PreviousKey; previous != "" && now.Before(m.OverlapEnds()) {
		if p.local(previous) == Present {
			return Present
		}
	}
	return p.local(m.Key)
}

// knownServers returns those of the IDs that belong to a server now.
func (p *presenceTracker) knownServers(ids []string) []string {
	var known []string
	for _, server := range p.servers() {
		if slices.Contains(ids, server.ID) {
			known = append(known, server.ID)
		}
	}
	return known
}

// IsConnected reports whether the member has a link to any server.
func (r *Roster) IsConnected(m *records.Member, now time.Time) bool {
	return m.HasValidKey() && r.presence.of(m, now) == Present
}

// Unlink removes this server from the member's list of links, unless the member has a link to it.
func (r *Roster) Unlink(ctx context.Context, name string) error {
	return r.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := records.MemberNamed(tx, name)
		if i := slices.Index(m.Links, r.config.Server); i >= 0 && r.config.Presence(m.Key) != Present {
			m.Links = slices.Delete(m.Links, i, i+1)
			records.Members.Put(tx, name, m)
		}
		return nil
	})
}
