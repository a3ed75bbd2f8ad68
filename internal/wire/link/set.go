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
	// links is ordered by age, oldest first.
	links []*Link
	// added, unless it is nil, is closed by the next call of Add.
	added chan struct{}
}

// Add adds a link to the set until release is called.
func (s *Set) Add(l *Link) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()

	s.links = append(s.links, l)
	if s.added != nil {
		close(s.added)
		s.added = nil
	}
	return func() { s.remove(l) }
}

func (s *Set) remove(l *Link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.links = slices.DeleteFunc(s.links, func(other *Link) bool { return other == l })
}

// Status returns the status of the link that [Set.Dial] tries first, or nil if no link is usable.
func (s *Set) Status() *api.Link {
	all := s.Statuses()
	if len(all) == 0 {
		return nil
	}
	return &all[0]
}

// Statuses returns the status of each link that can carry new streams.
func (s *Set) Statuses() []api.Link {
	links, _ := s.current()

	var all []api.Link
	for _, l := range links {
		all = append(all, l.Status())
	}
	return all
}

// Dial is like [Link.Dial]. It tries direct links before relayed links, and otherwise the oldest link first. It goes on
// to the next link if a server cannot reach the service or is slow to answer. It skips the links to servers that are
// stopping. If there is no other link, Dial waits a few seconds for a link to be added.
func (s *Set) Dial(ctx context.Context, service string) (*Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, linkWait)
	defer cancel()

	for {
		links, added := s.current()
		if len(links) > 0 {
			stream, err := DialAny(links, service)
			// A link that has just closed, or whose server has begun to stop, may have been replaced in the meantime.
			lostLink := slices.ContainsFunc(links, func(l *Link) bool { return !l.usable() })
			if err == nil || isFinalRefusal(err) || !lostLink || ctx.Err() != nil {
				return stream, err
			}
			continue
		}

		select {
		case <-added:
		case <-ctx.Done():
			return nil, errors.New("there is no link to the server")
		}
	}
}

// current returns the usable links in order of preference, and a channel that is closed when another link is added.
func (s *Set) current() (links []*Link, added <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()

	if s.added == nil {
		s.added = make(chan struct{})
	}

	var direct, relayed []*Link
	for _, l := range s.links {
		switch {
		case !l.usable():
			continue
		case l.Status().Relayed:
			relayed = append(relayed, l)
		default:
			direct = append(direct, l)
		}
	}
	return append(direct, relayed...), s.added
}

// DialAny tries the links in order, and returns the first stream that opens, or else the last error. A link that is
// slow to answer delays the next link only briefly. There must be at least one link.
func DialAny(links []*Link, service string) (*Stream, error) {
	dial := func(l *Link) (*Stream, error) { return l.Dial(service) }
	stream, errs := stagger.First(links, headStart, dial, isFinalRefusal)
	if stream == nil {
		return nil, errs[len(errs)-1]
	}
	return stream, nil
}

// isFinalRefusal reports whether a server has refused a stream for a reason that makes it useless to ask other servers.
func isFinalRefusal(err error) bool {
	code := api.CodeOf(err)
	return code != "" && code != api.CodeUnavailable && code != api.CodeNotFound
}
