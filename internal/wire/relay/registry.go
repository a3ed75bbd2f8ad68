package relay

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

const (
	// maxRegistrations limits the links under one server name. It leaves room for all the servers that share a pin, and
	// for as many links that are dead but have not timed out yet.
	maxRegistrations = 2 * api.MaxServers
	// maxRetired limits the retired pins that a relay remembers. The pins in --allow-server are remembered regardless.
	maxRetired = 4096
	// drainTime is how long a registration stays open after its root was dropped, so that requests can finish.
	drainTime = 30 * time.Second
)

// registry holds the links of the registered servers by TLS server name. The zero value is empty.
type registry struct {
	mu sync.Mutex
	// links holds the links of each name, oldest first.
	links map[string][]*link.Link
	// pins has the pin of each link.
	pins    map[*link.Link]api.Pin
	retired map[api.Pin]bool
}

// namesOf returns the names of a registration. A client asks either for any server with the pin, or for one server.
func namesOf(pin api.Pin, serverID string) []string {
	return []string{transport.ServerName(pin), transport.ServerNameOf(pin, serverID)}
}

// add registers a link, and reports false if the pin is retired. If a name is at its limit, add closes the oldest link
// of that name.
func (r *registry) add(pin api.Pin, serverID string, l *link.Link) bool {
	r.mu.Lock()
	defer r.mu.Unlock()

	if r.retired[pin] {
		return false
	}
	if r.links == nil {
		r.links = map[string][]*link.Link{}
		r.pins = map[*link.Link]api.Pin{}
	}
	r.pins[l] = pin
	for _, name := range namesOf(pin, serverID) {
		if len(r.links[name]) >= maxRegistrations {
			r.links[name][0].Close() // The goroutine that serves the closed link removes it.
		}
		r.links[name] = append(r.links[name], l)
	}
	return true
}

// remove reverses add.
func (r *registry) remove(pin api.Pin, serverID string, l *link.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()

	delete(r.pins, l)
	for _, name := range namesOf(pin, serverID) {
		r.links[name] = slices.DeleteFunc(r.links[name], func(other *link.Link) bool { return other == l })
		if len(r.links[name]) == 0 {
			delete(r.links, name)
		}
	}
}

// retire gives the links under a pin no more clients, closes them after drainTime, and refuses new links under the pin.
// It reports false if the pin was retired already, or if it is not listed and there is no room to remember it.
func (r *registry) retire(pin api.Pin, isListed bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()

	if r.retired[pin] || (!isListed && len(r.retired) >= maxRetired) {
		return false
	}
	if r.retired == nil {
		r.retired = map[api.Pin]bool{}
	}
	r.retired[pin] = true

	for _, l := range r.links[transport.ServerName(pin)] {
		time.AfterFunc(drainTime, l.Close)
	}
	return true
}

func (r *registry) isRetired(pin api.Pin) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.retired[pin]
}

// candidates returns the links with this name that a client should be given to. The newest link is first, because it
// is the most likely to be alive.
//
// A server that has said that it is unavailable is a candidate only if all servers have said so. It can then at least
// tell the client what is wrong.
func (r *registry) candidates(name string) []*link.Link {
	r.mu.Lock()
	defer r.mu.Unlock()

	var available, unavailable []*link.Link
	for _, l := range slices.Backward(r.links[name]) {
		switch {
		case r.retired[r.pins[l]]:
			return nil // All links with one name have the same pin.
		case l.Available():
			available = append(available, l)
		default:
			unavailable = append(unavailable, l)
		}
	}
	if len(available) == 0 {
		return unavailable
	}
	return available
}

// counts returns the number of links under each pin that has any, and that is not retired.
func (r *registry) counts() map[api.Pin]int {
	r.mu.Lock()
	defer r.mu.Unlock()

	counts := map[api.Pin]int{}
	for _, pin := range r.pins {
		counts[pin]++
	}
	maps.DeleteFunc(counts, func(pin api.Pin, _ int) bool { return r.retired[pin] })
	return counts
}
