package roster

import (
	"slices"
	"time"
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

// hearsay is a little longer than a staying agent goes without a sync.
const hearsay = 6 * time.Minute

// presenceOf takes the member's word for links that this server cannot see.
// Otherwise a rival could take its place by asking a server that it cannot reach.
func (r *Roster) presenceOf(m *member, now time.Time) Presence {
	if len(m.Links) > 0 && !slices.Contains(m.Links, r.Server) && now.Sub(m.SyncedAt) < hearsay && r.knownServers(m.Links) != nil {
		return Present
	}
	return r.Presence(m.Key)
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
