package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// What differs when several servers share the store.

func (s *Server) openPeers() {
	if s.shared() {
		self := api.Server{ID: s.id, Addresses: s.addresses.advertised}
		s.peers = replicas.New(replicas.Config{Ledger: s.ledger, Server: self, Own: s.addresses.own, Trust: s.cluster.digest(), AskedAt: s.askedAt, Log: s.log})
	}
}

// anchors holds a record that never changes. See [ledger.Table.Anchor].
const anchors ledger.Table[string] = "meta/"

const anchorName = "anchor"

// aliveEvery is how often the server notes that its store works. An embedded
// one may be on flash memory, and cannot be replaced under it.
func (s *Server) aliveEvery() time.Duration {
	if s.shared() {
		return 5 * time.Second
	}
	return time.Minute
}

// enter records the start.
func (s *Server) enter(ctx context.Context) error {
	if s.noteAlive(ctx, s.peers == nil); s.peers == nil {
		return nil
	}
	err := s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if anchors.Get(tx, anchorName) == nil {
			anchors.Put(tx, anchorName, &s.id)
		}
		return nil
	})
	if err == nil {
		err = anchors.Anchor(ctx, s.ledger, anchorName)
	}
	if err != nil {
		return err
	}
	if err := s.peers.Enter(ctx); err != nil {
		return err
	}
	return s.writeAdmin()
}

// unlink tells the other servers that a member's link to this one has ended.
// If it fails, they stop counting on that link a few minutes later.
func (s *Server) unlink(name string) {
	ctx, cancel := context.WithTimeout(s.work, requestTimeout)
	defer cancel()
	_ = s.roster.Unlink(ctx, name)
}

// watchStore notes that the store works, until ctx ends. It returns an error if
// that is now another, since all that the server has in memory is of the old one.
func (s *Server) watchStore(ctx context.Context) error {
	for failing, ticks := false, time.Tick(s.aliveEvery()); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
		err := s.ledger.CheckAnchor(ctx)
		if errors.Is(err, ledger.ErrReplaced) {
			return fmt.Errorf("%w; start the server again", ledger.ErrReplaced)
		} else if err == nil {
			err = s.roster.NoteAlive(ctx, false)
		}
		if err != nil && !failing && ctx.Err() == nil {
			s.log.Warn("nothing is issued until the store is back", "error", err)
		}
		if failing = err != nil; s.adminFile.stale.Load() {
			_ = s.writeAdmin() // it was reported when it first failed
		}
	}
}

// peersChanged has agents and administrators learn of the servers that there are now.
func (s *Server) peersChanged() {
	s.links.nudgeEveryone()
	if err := s.writeAdmin(); err != nil {
		s.log.Warn("cannot add the other servers' addresses", "error", err)
	}
}

// othersRun reports whether another server uses the store now.
func (s *Server) othersRun(ctx context.Context) bool {
	if s.peers == nil {
		return false
	}
	all, err := s.peers.Status(ctx)
	return err != nil || slices.ContainsFunc(all, func(other api.ServerStatus) bool { return other.ID != s.id && !s.isAway(other) })
}

func (s *Server) isAway(other api.ServerStatus) bool {
	return s.config.Now().Sub(other.SeenAt) > replicas.AwayAfter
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
		} else if other.Trust != s.peers.Trust {
			status.Warnings = append(status.Warnings, fmt.Sprintf("the --kube flags of server %s name other CAs or another signer than this one's, and nodes go by whichever started last", other.ID))
		}
	}
	return err
}
