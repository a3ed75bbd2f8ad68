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

// newest returns the latest link with this name, which is the most likely to be alive. It returns nil if there is none.
func (r *registry) newest(name string) *link.Link {
	r.mu.Lock()
	defer r.mu.Unlock()

	links := r.links[name]
	if len(links) == 0 {
		return nil
	}
	return links[len(links)-1]
}

// count returns the number of links with this name.
func (r *registry) count(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.links[name])
}
