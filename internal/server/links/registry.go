package links

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/secret"
)

const (
	// MaxPerKey is how many links one key may hold. It allows for dead links that have not been noticed yet.
	MaxPerKey = 4

	// reconnectAfterRestart is how long agents may take to find a server that has restarted.
	reconnectAfterRestart = 45 * time.Second
	// reconnectAfterDrop is how long an agent takes to link again after it restarts or loses its link.
	reconnectAfterDrop = 5 * time.Second

	// An agent that has a link is notified when something changes, so it can sync rarely. Its interval is
	// syncIntervalPerLink times the number of links, which keeps the cost of an idle fleet the same at any size.
	syncIntervalPerLink = 200 * time.Millisecond
	maxSyncInterval     = time.Hour
)

// Registry lists the links of this server. It is safe for concurrent use.
type Registry struct {
	// onGone, if set, is called with the member's name reconnectAfterDrop after each link has ended.
	onGone func(name string)

	mu     sync.Mutex
	byName map[string][]*heldLink
	byKey  map[api.KeyID][]*heldLink
	// seenSinceStart has the keys that have linked since the server started. It becomes nil once all agents have had
	// the time to link.
	seenSinceStart map[api.KeyID]bool
	// recentlyEnded counts the links of each key that ended within the last reconnectAfterDrop.
	recentlyEnded map[api.KeyID]int
}

// NewRegistry returns an empty registry.
func NewRegistry() *Registry {
	return &Registry{
		byName:         map[string][]*heldLink{},
		byKey:          map[api.KeyID][]*heldLink{},
		seenSinceStart: map[api.KeyID]bool{},
		recentlyEnded:  map[api.KeyID]int{},
	}
}

// Count returns how many keys have a link.
func (r *Registry) Count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.byKey)
}

// Statuses returns the status of the newest link of each key.
func (r *Registry) Statuses() []MemberLink {
	r.mu.Lock()
	keys := slices.Collect(maps.Keys(r.byKey))
	r.mu.Unlock()

	var all []MemberLink
	for _, key := range keys {
		if established := r.established(key); established != nil {
			held := established[0]
			all = append(all, MemberLink{Member: held.name, Grant: r.grantOf(held), Key: key, Link: held.status()})
		}
	}
	return all
}

func (r *Registry) grantOf(held *heldLink) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return held.standing.Grant
}

// MemberLink is the status of a member's link.
type MemberLink struct {
	Member, Grant string
	// Key is the key that holds the link. It may be a key that waits to take the member's place.
	Key api.KeyID
	api.Link
}

// SyncWithin returns how long an agent that has a link may go without a sync.
func (r *Registry) SyncWithin() time.Duration {
	return min(time.Duration(r.Count())*syncIntervalPerLink, maxSyncInterval).Truncate(time.Minute)
}

// Presence says whether a key holds a link to this server, or is likely to link again soon.
func (r *Registry) Presence(key api.KeyID) roster.Presence {
	r.mu.Lock()
	defer r.mu.Unlock()

	switch {
	case len(r.byKey[key]) > 0:
		return roster.Present
	case r.recentlyEnded[key] > 0:
		return roster.JustLeft
	case r.seenSinceStart != nil && !r.seenSinceStart[key]:
		return roster.Expected
	}
	return roster.Absent
}

// stopExpecting makes the keys that have not linked since the start count as absent.
func (r *Registry) stopExpecting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seenSinceStart = nil
}

// established returns the key's links that can carry streams, the newest first.
func (r *Registry) established(key api.KeyID) []*heldLink {
	r.mu.Lock()
	defer r.mu.Unlock()

	var found []*heldLink
	for _, held := range slices.Backward(r.byKey[key]) {
		if held.session.Load() != nil {
			found = append(found, held)
		}
	}
	return found
}

// add registers a link. If its key has too many links, it ends the oldest.
func (r *Registry) add(held *heldLink) {
	r.mu.Lock()
	defer r.mu.Unlock()

	key := held.caller.Key
	if others := r.byKey[key]; len(others) >= MaxPerKey {
		others[len(others)-MaxPerKey].end()
	}
	r.byKey[key] = append(r.byKey[key], held)
	r.byName[held.name] = append(r.byName[held.name], held)
	if r.seenSinceStart != nil {
		r.seenSinceStart[key] = true
	}
}

func (r *Registry) remove(held *heldLink) {
	r.mu.Lock()
	defer r.mu.Unlock()

	removeFromIndex(r.byKey, held.caller.Key, held)
	removeFromIndex(r.byName, held.name, held)
	r.recentlyEnded[held.caller.Key]++

	time.AfterFunc(reconnectAfterDrop, func() {
		r.expireEnded(held)
		if r.onGone != nil {
			r.onGone(held.name)
		}
	})
}

func removeFromIndex[K comparable](index map[K][]*heldLink, key K, held *heldLink) {
	remaining := slices.DeleteFunc(index[key], func(other *heldLink) bool { return other == held })
	if len(remaining) == 0 {
		delete(index, key)
	} else {
		index[key] = remaining
	}
}

// expireEnded stops counting a link as recently ended.
func (r *Registry) expireEnded(held *heldLink) {
	r.mu.Lock()
	defer r.mu.Unlock()

	key := held.caller.Key
	r.recentlyEnded[key]--
	if r.recentlyEnded[key] == 0 {
		delete(r.recentlyEnded, key)
	}

	// A machine that wants to replace the member may have been waiting for the member to be absent.
	for _, other := range r.byName[held.name] {
		if other.caller.Key != other.standing.Key {
			other.notify()
		}
	}
}

// update notifies the links that a member's new standing concerns, and ends the links of keys that have lost their
// place.
func (r *Registry) update(standing *authz.Standing) {
	r.mu.Lock()
	defer r.mu.Unlock()

	for _, held := range r.byName[standing.Name] {
		now := time.Now()
		key := standing.KeyOfLink(held.caller, now)
		oldState, _ := held.standing.Of(held.standing.KeyOfLink(held.caller, now))
		newState, hasPlace := standing.Of(key)
		switch {
		case !hasPlace:
			held.revoked.Store(standing.State == api.StateRevoked && key == standing.Key)
			held.notify() // so that the agent learns why
			held.end()
		case key != held.caller.Key && standing.Key != held.standing.Key:
			time.AfterFunc(standing.Overlap.Until.Sub(now), held.end) // the agent replaces this link of its old key
		case newState != oldState, !standing.SameInvitedNode(held.standing), !standing.HasSameBoot(held.standing):
			held.notify()
		case standing.RotationRequested && !held.standing.RotationRequested:
			held.notify()
		case standing.Run != held.standing.Run:
			held.notify() // another process has synced; if it runs on a copy of the machine, only a sync reveals that
		case key == standing.Key && !standing.Accepts(held.caller.Proof):
			held.notify() // another machine has synced, so this link belongs to a copy
		}
		held.standing = standing
	}
}

// updateLapses notifies each link whose member has lost its services, or must show evidence to keep them.
func (r *Registry) updateLapses(lapseOf func(member string) authz.Lapse) {
	r.mu.Lock()
	defer r.mu.Unlock()

	for name, all := range r.byName {
		lapse := lapseOf(name)
		for _, held := range all {
			if lapse > held.lapse {
				held.notify()
			}
			held.lapse = lapse
		}
	}
}

// NotifyAll tells every linked agent to sync.
func (r *Registry) NotifyAll() {
	r.notifyMatching(func(*authz.Standing) bool { return true })
}

func (r *Registry) notifyGrant(name string) {
	r.notifyMatching(func(standing *authz.Standing) bool { return standing.Grant == name })
}

func (r *Registry) notifyMatching(matches func(*authz.Standing) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()

	for _, all := range r.byName {
		for _, held := range all {
			if matches(held.standing) {
				held.notify()
			}
		}
	}
}

// notifyOwner notifies the members that receive an owner's secrets.
func (r *Registry) notifyOwner(owner secret.Owner) {
	if owner.Kind == secret.Grant {
		r.notifyGrant(owner.Name)
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, held := range r.byName[owner.Name] {
		held.notify()
	}
}
