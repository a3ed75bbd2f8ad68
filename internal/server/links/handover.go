package links

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// HandOver refuses new links and the agents' new streams from now on, and tells each linked agent to use the other
// servers. It then waits until ctx ends, or until every agent has another link and has finished its streams.
//
// HandOver closes no link. An API server that uses this server's egress socket has no other way to the nodes, so it can
// open streams for as long as the server runs.
func (s *Service) HandOver(ctx context.Context) {
	s.stopping.Store(true)

	sessions := s.registry.sessions()
	for _, session := range sessions {
		go announceStop(session) // An agent that does not read must not delay the others.
	}
	for _, session := range sessions {
		session.AwaitHandover(ctx)
	}
}

// announceStop closes a link on which it cannot send, because the agent then looks for another server too.
func announceStop(session *link.Link) {
	if err := session.AnnounceStop(); err != nil {
		session.Close()
	}
}

// CheckRunning returns an error once [Service.HandOver] has been called. The error asks the caller to try again, which
// it does at another server.
func (s *Service) CheckRunning() error {
	if !s.stopping.Load() {
		return nil
	}
	return api.Errorf(api.CodeUnavailable, "the server is stopping").WithRetryAfter(time.Second)
}

// sessions returns all links that are established.
func (r *Registry) sessions() []*link.Link {
	r.mu.Lock()
	all := slices.Concat(slices.Collect(maps.Values(r.byKey))...)
	r.mu.Unlock()

	var sessions []*link.Link
	for _, held := range all {
		if session := held.session.Load(); session != nil {
			sessions = append(sessions, session)
		}
	}
	return sessions
}
