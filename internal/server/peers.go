package server

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/peers"
)

// What differs when several servers share the store.

func (s *Server) openPeers() {
	if s.shared() {
		self := api.Server{ID: s.id, Addresses: s.addresses.advertised}
		s.peers = peers.New(peers.Config{Ledger: s.ledger, Server: self, Own: s.addresses.own, AskedAt: s.askedAt, Log: s.log})
	}
}

// enter records the start. The time before it was an outage unless another server ran.
func (s *Server) enter(ctx context.Context) error {
	if s.peers == nil {
		s.noteAlive(ctx, true)
		return nil
	}
	all, err := s.peers.Status(ctx)
	if err != nil {
		return err
	}
	s.noteAlive(ctx, !slices.ContainsFunc(all, func(other api.ServerStatus) bool { return other.ID != s.id && !s.isAway(other) }))
	return s.peers.Enter(ctx)
}

func (s *Server) isAway(other api.ServerStatus) bool {
	return s.config.Now().Sub(other.SeenAt) > peers.AwayAfter
}

// servers returns none for a server that has its store to itself.
func (s *Server) servers() []api.Server {
	if s.peers == nil {
		return nil
	}
	return s.peers.Servers()
}

func (s *Server) reserved() names.Reserved {
	all := slices.Concat(s.addresses.advertised, s.addresses.own)
	if s.peers != nil {
		all = append(all, s.peers.AllAddresses()...)
	}
	return append(reserve(all), s.cluster.reserved...)
}

// ticketAddresses starts with this server's. Each server has its first address
// in before any has its second, so that a full ticket still leads to all.
func (s *Server) ticketAddresses() (addresses []string) {
	servers := append([]api.Server{{Addresses: s.addresses.advertised}}, s.servers()...)
	for i := range maxTicketAddresses {
		for _, server := range servers {
			if i < len(server.Addresses) && !slices.Contains(addresses, server.Addresses[i]) {
				addresses = append(addresses, server.Addresses[i])
			}
		}
	}
	return addresses[:min(len(addresses), maxTicketAddresses)]
}

// askedAt returns when an API server last asked this server's webhook.
func (s *Server) askedAt() time.Time {
	if s.webhook == nil {
		return time.Time{}
	}
	return s.webhook.AskedAt()
}

func (s *Server) addPeerStatus(ctx context.Context, status *api.Status) (err error) {
	if s.peers == nil {
		return nil
	}
	status.Datastore = s.config.Datastore.URLs
	status.Servers, err = s.peers.Status(ctx)
	for _, other := range status.Servers {
		if s.isAway(other) {
			status.Warnings = append(status.Warnings, fmt.Sprintf("server %s has been silent since %s", other.ID, other.SeenAt.Format(time.RFC3339)))
		}
	}
	return err
}
