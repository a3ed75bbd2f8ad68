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
	// linkWait is how long a stream waits for a link that is down.
	linkWait = 5 * time.Second
	// headStart is how long a stream is tried on one link alone.
	headStart = 500 * time.Millisecond
)

// Holder opens streams over whichever of its links is up. The zero value has none.
type Holder struct {
	mu    sync.Mutex
	links []*Link
	// added, unless nil, is closed at the next Hold.
	added chan struct{}
}

// Hold makes a link one to use, until release is called.
func (h *Holder) Hold(l *Link) (release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.links = append(h.links, l); h.added != nil {
		close(h.added)
		h.added = nil
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.links = slices.DeleteFunc(slices.Clone(h.links), func(other *Link) bool { return other == l })
	}
}

// Status is that of the link that has been up longest, or nil.
func (h *Holder) Status() *api.Link {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.links {
		if !l.session.IsClosed() {
			return new(l.Status())
		}
	}
	return nil
}

// dialAny goes on to the next link if one's server cannot reach the service, or
// has not answered within headStart.
func dialAny(links []*Link, service string) (*Stream, error) {
	s, failed := stagger.First(links, headStart, func(l *Link) (*Stream, error) { return l.Dial(service) }, func(err error) bool {
		code := api.CodeOf(err)
		return code != "" && code != api.CodeUnavailable && code != api.CodeNotFound
	})
	if s == nil {
		return nil, failed[len(failed)-1]
	}
	return s, nil
}

// Dial is [Link.Dial] on the link that has been up longest, of those on which it works.
func (h *Holder) Dial(ctx context.Context, service string) (*Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, linkWait)
	defer cancel()
	for {
		h.mu.Lock()
		if h.added == nil {
			h.added = make(chan struct{})
		}
		links, added := h.links, h.added
		h.mu.Unlock()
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
