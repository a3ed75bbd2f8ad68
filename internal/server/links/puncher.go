package links

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/punch"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

const (
	// A member may make attemptBurst attempts in a row, and after those one in each attemptInterval.
	attemptBurst    = 8
	attemptInterval = time.Minute
	// maxRunningAttempts limits the attempts of all members together. Each attempt has three sockets.
	maxRunningAttempts = 256

	// checkTimeout limits the read from the store that comes before each attempt.
	checkTimeout = 10 * time.Second

	// oldAgentAfter is how soon an agent that knows hole punching says something about a relayed link.
	oldAgentAfter = 5 * time.Second

	// ResultConnected is the result of an attempt that has made a connection. Other results are an [api.RelayReason].
	ResultConnected = "connected"

	// linkNetwork is the network of the addresses of a stream to [punch.APIService].
	linkNetwork = "link"
)

// PuncherConfig is what a [Puncher] works with.
type PuncherConfig struct {
	// Disabled is --no-hole-punching.
	Disabled bool
	// CheckLink asks the store whether the caller may have a link, and returns the standing of its member.
	CheckLink func(context.Context, authz.Caller) (*authz.Standing, error)
	// CountAttempt is called with the result of each attempt that an agent has asked for.
	CountAttempt func(result string)
	Log          *slog.Logger
}

// Puncher is the server's part in moving relayed links to direct paths. The agent decides when to make an attempt, and
// the puncher decides whether it may.
//
// A connection that an attempt has made is served like any other: the server accepts it from [Puncher.Listener], and
// learns the client's key from the TLS handshake. The agent then calls the route that leads to [Service.Move].
type Puncher struct {
	config    PuncherConfig
	listener  *link.Listener
	perMember *throttle.Failures
	running   *semaphore.Weighted
}

// NewPuncher returns a puncher whose listener the caller must serve if the server uses a relay.
func NewPuncher(config PuncherConfig) *Puncher {
	return &Puncher{
		config:    config,
		listener:  link.NewListener(link.Addr{Net: linkNetwork, Text: "direct links"}),
		perMember: throttle.NewFailures(attemptBurst, attemptInterval),
		running:   semaphore.NewWeighted(maxRunningAttempts),
	}
}

// Listener accepts the connections that attempts have made, and the streams to the API on links that have moved.
func (p *Puncher) Listener() net.Listener { return p.listener }

// relayedLink is what the server knows about a link that was opened through a relay.
type relayedLink struct {
	client *relay.Client
	opened time.Time
	// obstacle, if set, is why this server makes no attempt for the link.
	obstacle api.RelayReason

	// agentSpoke is set once the agent has asked for an attempt, or has reported a reason.
	agentSpoke atomic.Bool
	// punched is the remote address of the latest connection that an attempt has made, until the agent claims it.
	punched atomic.Pointer[string]
	// direct is the remote address of the connection to which the link is moving or has moved.
	direct atomic.Pointer[string]
}

// track returns nil unless the connection has come through a relay.
func (p *Puncher) track(conn net.Conn) *relayedLink {
	client := relay.ClientOf(conn)
	if client == nil {
		return nil
	}

	obstacle := punch.Obstacle(client)
	if p.config.Disabled {
		obstacle = api.RelayServerDisabled
	}
	return &relayedLink{client: client, opened: time.Now(), obstacle: obstacle}
}

// explain returns why the link is still relayed, given the reason that the agent has last reported.
func (r *relayedLink) explain(reported api.RelayReason) api.RelayReason {
	switch {
	case r.obstacle != "":
		return r.obstacle
	case !r.agentSpoke.Load() && time.Since(r.opened) > oldAgentAfter:
		return api.RelayOldAgent
	default:
		return reported
	}
}

// claimPunched reports whether an attempt for this link has made a connection with the remote address. It reports true
// only once for each connection, and never on a nil link.
func (r *relayedLink) claimPunched(remoteAddress string) bool {
	if r == nil {
		return false
	}
	punched := r.punched.Load()
	return punched != nil && *punched == remoteAddress && r.punched.CompareAndSwap(punched, nil)
}

// acceptStream returns the function that serves a stream to one of the services of package punch. It returns nil for
// any other service, and for a link on which those services make no sense.
func (p *Puncher) acceptStream(ctx context.Context, held *heldLink, asked string) func(*link.Stream) {
	if held.relayed == nil {
		return nil
	}

	service, reason, _ := strings.Cut(asked, "/")
	direct := held.relayed.direct.Load()
	switch {
	case service == punch.APIService && direct != nil:
		remote := link.Addr{Net: linkNetwork, Text: *direct + " over its link"}
		return func(stream *link.Stream) { p.listener.Deliver(stream.WithAddrs(p.listener.Addr(), remote)) }

	case service == punch.ReportService:
		held.relayed.agentSpoke.Store(true)
		if punch.IsKnown(api.RelayReason(reason)) {
			held.session.Load().SetRelayReason(api.RelayReason(reason))
		}
		return func(stream *link.Stream) { _ = stream.Close() }

	case service == punch.Service:
		held.relayed.agentSpoke.Store(true)
		return func(stream *link.Stream) {
			defer stream.Close()
			p.config.CountAttempt(p.attempt(ctx, held, stream))
		}
	}
	return nil
}

// attempt answers an agent's request for an attempt, and returns the result.
func (p *Puncher) attempt(ctx context.Context, held *heldLink, stream *link.Stream) string {
	if refusal := p.admit(ctx, held); refusal != "" {
		punch.Refuse(stream, refusal)
		return string(refusal)
	}
	defer p.running.Release(1)

	conn, err := punch.Answer(ctx, stream, held.relayed.client)
	if err != nil {
		p.config.Log.Debug("hole punching failed", "member", held.name, "reason", err)
		return string(punch.ReasonOf(err))
	}

	held.relayed.punched.Store(new(conn.RemoteAddr().String()))
	p.listener.Deliver(conn)
	return ResultConnected
}

// admit returns the reason for refusing an attempt. If it returns "", the caller must release a place in p.running.
func (p *Puncher) admit(ctx context.Context, held *heldLink) api.RelayReason {
	if held.relayed.obstacle != "" {
		return held.relayed.obstacle
	}

	// Anyone who has a ticket can hold a link while pending, and must not be able to make the server dial.
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	standing, err := p.config.CheckLink(ctx, held.caller)
	if code := api.CodeOf(err); err != nil && (code == "" || code.Temporary()) {
		return api.RelayServerUnavailable
	}
	if err != nil || standing.State != api.StateActive || standing.Key != held.caller.Key {
		return api.RelayNotActive
	}

	if !p.running.TryAcquire(1) {
		return api.RelayRateLimited
	}
	if !p.perMember.Add(held.name) {
		p.running.Release(1)
		return api.RelayRateLimited
	}
	return ""
}

// move moves a link to a connection on which the link's key has been proved.
func (p *Puncher) move(held *heldLink, conn net.Conn) {
	// The agent may open a stream to the API before AcceptMove has returned.
	held.relayed.direct.Store(new(conn.RemoteAddr().String()))

	if err := held.session.Load().AcceptMove(conn); err != nil {
		p.config.Log.Debug("a link could not be moved to its direct path", "member", held.name, "reason", err)
		return
	}
	held.conn.Store(&conn)
	p.config.Log.Info("a link is now direct", "member", held.name, "from", conn.RemoteAddr())
}
