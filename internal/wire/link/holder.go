package link

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/stagger"
)

const (
	// linkWait is how long [Set.Dial] waits for a link when there is none.
	linkWait = 5 * time.Second
	// headStart is how long [Set.Dial] waits for an answer on one link before it also tries the next link.
	headStart = 500 * time.Millisecond
)

// Set is the set of links that an agent currently has, one to each server. It opens streams over any link that
// works. The zero value is an empty set.
type Set struct {
	mu sync.Mutex
	// links is ordered by age, oldest first. Dial uses the slice without the lock, so its elements are never changed.
	links []*Link
	// added, unless it is nil, is closed by the next call of Hold.
	added chan struct{}
}

// Add adds a link to the set until release is called.
func (h *Set) Add(l *Link) (release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()

	h.links = append(h.links, l)
	if h.added != nil {
		close(h.added)
		h.added = nil
	}
	return func() { h.remove(l) }
}

func (h *Set) remove(l *Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.links = slices.DeleteFunc(slices.Clone(h.links), func(other *Link) bool { return other == l })
}

// Status returns the status of the oldest link that is still open, or nil if there is none.
func (h *Set) Status() *api.Link {
	h.mu.Lock()
	defer h.mu.Unlock()

	for _, l := range h.links {
		if !l.session.IsClosed() {
			return new(l.Status())
		}
	}
	return nil
}

// Dial is like [Link.Dial]. It tries the oldest link first. It goes on to the next link if a server cannot reach the
// service or is slow to answer. If there is no link, Dial waits a few seconds for a link to be added.
func (h *Set) Dial(ctx context.Context, service string) (*Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, linkWait)
	defer cancel()

	for {
		links, added := h.current()
		if len(links) > 0 {
			return dialAny(links, service)
		}

		select {
		case <-added:
		case <-ctx.Done():
			return nil, errors.New("there is no link to the server")
		}
	}
}

// current returns the links, and a channel that is closed when another link is added.
func (h *Set) current() (links []*Link, added <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()

	if h.added == nil {
		h.added = make(chan struct{})
	}
	return h.links, h.added
}

// dialAny returns the first stream that opens, or else the last error.
func dialAny(links []*Link, service string) (*Stream, error) {
	dial := func(l *Link) (*Stream, error) { return l.Dial(service) }
	s, errs := stagger.First(links, headStart, dial, isFinalRefusal)
	if s == nil {
		return nil, errs[len(errs)-1]
	}
	return s, nil
}

// isFinalRefusal reports whether a server has refused a stream for a reason that makes it useless to ask other servers.
func isFinalRefusal(err error) bool {
	code := api.CodeOf(err)
	return code != "" && code != api.CodeUnavailable && code != api.CodeNotFound
}
