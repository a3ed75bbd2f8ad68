package relay

import (
	"slices"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// maxRegistrations limits the links under one server name. It leaves room for all the servers that share a pin, and for
// as many links that are dead but have not timed out yet.
const maxRegistrations = 2 * api.MaxServers

// registry holds the links of the registered servers by TLS server name. The zero value is empty.
type registry struct {
	mu sync.Mutex
	// links holds the links of each name, oldest first.
	links map[string][]*link.Link
}

// add registers a link under each of the names. If a name is at its limit, add closes the oldest link of that name.
func (r *registry) add(names []string, l *link.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()

	if r.links == nil {
		r.links = map[string][]*link.Link{}
	}
	for _, name := range names {
		if len(r.links[name]) >= maxRegistrations {
			r.links[name][0].Close() // The goroutine that serves the closed link removes it.
		}
		r.links[name] = append(r.links[name], l)
	}
}

// remove reverses add.
func (r *registry) remove(names []string, l *link.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()

	for _, name := range names {
		r.links[name] = slices.DeleteFunc(r.links[name], func(other *link.Link) bool { return other == l })
		if len(r.links[name]) == 0 {
			delete(r.links, name)
		}
	}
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
		if l.Available() {
			available = append(available, l)
		} else {
			unavailable = append(unavailable, l)
		}
	}
	if len(available) == 0 {
		return unavailable
	}
	return available
}

// count returns the number of links with this name.
func (r *registry) count(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.links[name])
}
