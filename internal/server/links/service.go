// Package links is the server's end of the links that running agents keep open.
//
// A link carries two things. A notification tells the agent to sync, because something that concerns it has changed. A
// stream is a TCP connection, from a member to a service or from the server to a port that the agent exposes.
//
// The [Registry] lists the open links. The [Service] accepts links, decides on their streams, and watches the store to
// notify and close them. The code that changes the store therefore knows nothing about links, and a change that was
// made through another server has the same effect as a local change.
//
// A link that comes through a relay can move to a direct path. The [Puncher] does the server's part of that.
package links

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/rollout"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/lib/proxyenv"
	"github.com/muster-k8s/muster/internal/server/jobs"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/link"
)

const (
	// lapseCheckEvery is how often the links are checked against maxOffline and reattest.
	lapseCheckEvery = time.Second
	// closeTimeout is how long a link may last after the server has ended it, whatever the agent does.
	closeTimeout = 200 * time.Millisecond
	// unlinkTimeout limits recording that a link has ended.
	unlinkTimeout = 30 * time.Second
)

// Config is what a [Service] works with.
type Config struct {
	Registry *Registry
	Puncher  *Puncher
	Roster   *roster.Roster
	Access   *view.Access
	Rollouts *rollout.Coordinator
	Ledger   *ledger.Ledger
	Secrets  *secret.Keeper
	// SharedStore is set if other servers must be told when a member's link to this server has ended.
	SharedStore bool

	// Services come from --service. They take precedence over LocateService, which asks the optional parts.
	Services      []api.Service
	LocateService func(service, endpoint string) (address string, found bool)
	// DialVault is nil without --vault-addr.
	DialVault func(ctx context.Context, address string) (proxyenv.Conn, error)
	// MaxUnreadBytes limits the data that has arrived over all links, and that no service has read yet.
	MaxUnreadBytes int64

	// Lifetime ends when the server stops, and all links end with it.
	Lifetime context.Context
	Log      *slog.Logger
}

// Service serves the links of one server.
type Service struct {
	config   Config
	registry *Registry
	access   *view.Access
	backlog  link.Backlog
	// serving has a goroutine for each open link.
	serving sync.WaitGroup
	// stopping is set by [Service.HandOver].
	stopping atomic.Bool
}

// NewService returns a service whose registry must still be empty.
func NewService(config Config) *Service {
	s := &Service{config: config, registry: config.Registry, access: config.Access}
	s.backlog.Limit = config.MaxUnreadBytes
	s.backlog.OnLinkClosed = func(member string) {
		config.Log.Warn("closing the link that holds the most data which no service has read", "member", member)
	}
	if config.SharedStore {
		s.registry.onGone = s.recordUnlinked
	}
	return s
}

// Open starts a link in the background, if the caller may hold one. It calls upgrade to take over the connection.
func (s *Service) Open(ctx context.Context, caller authz.Caller, upgrade func() (net.Conn, error)) error {
	if err := s.CheckRunning(); err != nil {
		return err
	}
	standing, err := s.config.Roster.Link(ctx, caller)
	if err != nil {
		return err
	}

	lifetime, end := context.WithCancel(s.config.Lifetime)
	held := &heldLink{name: standing.Name, caller: caller, standing: standing, end: end}
	held.caller.HasLink = true
	held.recheck = func() { s.recheck(lifetime, held) }
	s.registry.add(held)

	// Check again, because a revocation just before the link was registered would have missed it.
	var conn net.Conn
	if _, err = s.config.Roster.Link(ctx, caller); err == nil {
		conn, err = upgrade()
	}
	if err != nil {
		end()
		s.registry.remove(held)
		return err
	}

	s.serving.Go(func() {
		defer end()
		defer s.registry.remove(held)
		if err := s.serve(lifetime, held, conn); err != nil {
			s.config.Log.Debug("a link failed", "member", standing.Name, "error", err)
		}
	})
	return nil
}

// serve runs one link until ctx ends or the connection does.
func (s *Service) serve(ctx context.Context, held *heldLink, conn net.Conn) error {
	held.conn.Store(new(conn))
	cancelDeadline := context.AfterFunc(ctx, func() {
		_ = (*held.conn.Load()).SetDeadline(time.Now().Add(closeTimeout))
	})
	defer cancelDeadline()

	held.relayed = s.config.Puncher.track(conn)
	session, err := s.backlog.Serve(held.name, conn, held.relayed != nil)
	if err != nil {
		return err
	}
	defer session.Close()
	held.session.Store(session)
	if s.stopping.Load() { // The handover began while the link was being opened.
		announceStop(session)
	}

	// The first notification makes up for any that the agent missed while it had no link.
	held.notificationDue.Store(true)
	held.sendDueNotification()

	// When the server ends the link, a last notification lets the agent find out why.
	cancelDismissal := context.AfterFunc(ctx, func() {
		time.AfterFunc(closeTimeout, session.Close)
		if held.revoked.Load() && session.Status().Punched {
			_ = session.AnnounceRevocation() // The link is closed whether or not the agent hears of the reason.
		}
		held.sendDueNotification()
		session.RequestClose()
	})
	defer cancelDismissal()

	session.AcceptServices(func(service string) (func(*link.Stream), error) {
		if s.stopping.Load() {
			return nil, link.ErrStopping
		}
		if serve := s.config.Puncher.acceptStream(ctx, held, service); serve != nil {
			return serve, nil
		}
		return s.acceptStream(ctx, held, service)
	})
	return nil
}

// Move moves one of the caller's relayed links to the caller's connection. That must be the connection which hole
// punching has made for that link, and Move recognises it by its remote address. Move calls upgrade to take over the
// connection, and continues in the background.
func (s *Service) Move(
	ctx context.Context, caller authz.Caller, remoteAddress string, upgrade func() (net.Conn, error),
) error {
	// The direct path needs the same right as a new link.
	if _, err := s.config.Roster.Link(ctx, caller); err != nil {
		return err
	}

	for _, held := range s.registry.established(caller.Key) {
		if !held.relayed.claimPunched(remoteAddress) {
			continue
		}
		conn, err := upgrade()
		if err == nil {
			s.serving.Go(func() { s.config.Puncher.move(held, conn) })
		}
		return err
	}
	return api.Errorf(api.CodeInvalid, "hole punching has not made this connection for a link of this key")
}

// Wait returns once all links have closed. Call it after the lifetime has ended.
func (s *Service) Wait() { s.serving.Wait() }

// recordUnlinked tells the other servers that a member's link to this server has ended. If that fails, they stop
// relying on the link a few minutes later.
func (s *Service) recordUnlinked(name string) {
	ctx, cancel := context.WithTimeout(s.config.Lifetime, unlinkTimeout)
	defer cancel()
	_ = s.config.Roster.Unlink(ctx, name)
}

// DescribeLink adds the status of the member's newest link, if it has a link to this server.
func (s *Service) DescribeLink(member *api.Member) {
	if established := s.registry.established(member.Key); established != nil {
		member.Link = new(established[0].status())
	}
}

// Follow watches the store until ctx ends, and notifies or closes the links that each change concerns. It also keeps
// the in-memory copy behind [Config.Access] current. It calls changed when a member's standing or a grant has changed.
func (s *Service) Follow(ctx context.Context, changed func()) {
	reconnecting := time.AfterFunc(reconnectAfterRestart, s.registry.stopExpecting)
	defer reconnecting.Stop()

	memberChanged := func(standing *authz.Standing, onlySynced bool) {
		s.registry.update(standing)
		if !onlySynced {
			changed()
		}
	}
	grantChanged := func(name string) {
		s.registry.notifyGrant(name)
		changed()
	}

	var following sync.WaitGroup
	following.Go(func() { s.access.Follow(ctx, memberChanged, grantChanged) })
	following.Go(func() { keyset.Follow(ctx, s.config.Ledger, func(string) { s.registry.NotifyAll() }) })
	following.Go(func() { s.config.Rollouts.Follow(ctx, s.registry.NotifyAll) })
	following.Go(func() { s.config.Secrets.Follow(ctx, s.registry.notifyOwner) })
	following.Go(func() { jobs.Every(ctx, s.config.Log, lapseCheckEvery, "check the links", s.checkLapses) })
	following.Wait()
}

// checkLapses notices the rights that members lose as time passes, which no change in the store announces.
func (s *Service) checkLapses(context.Context) error {
	if s.access.CanLapse() {
		s.registry.updateLapses(s.access.LapseOf)
	}
	return nil
}
