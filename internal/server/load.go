package server

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

// The lanes of the queue, in the order in which they are served.
const (
	// renewals is for members that are past their join.
	renewals = iota
	newcomers
	// suspects is for newcomers at an address that keeps failing. Honest ones may share it, so they are served too.
	suspects
)

// limits are those that docs/limits.md states.
type limits struct {
	// door is the room for connections that are not being served, on each listener.
	door int
	// unread is the room for what has come over links and waits to be passed on.
	unread int64
	// relay is the room for each relay's streams: their unread data, and those that wait for the relay.
	relay int64
	lanes [3]throttle.Lane
	// places is the room for joins that wait for a verifier or a callback.
	places int
	// patience is how long a request waits for its turn.
	patience time.Duration
	// A key and an address may each fail so often at once, and then once in failEvery.
	keyFailures, sourceFailures int
	failEvery                   time.Duration
	// penalty is how long the answer to a failure is held back after that.
	penalty time.Duration
}

var defaultLimits = limits{
	door: 256 << 20, unread: 1 << 30, relay: 512 << 20,
	lanes: [...]throttle.Lane{
		renewals:  {Ceiling: 512, Share: 8, Waiting: 4096},
		newcomers: {Ceiling: 256, Share: 128, Waiting: 2048},
		suspects:  {Ceiling: 192, Share: 96, Waiting: 2048},
	},
	places:      1024,
	patience:    5 * time.Second,
	keyFailures: 100, sourceFailures: 1000, failEvery: time.Second,
	penalty: time.Second,
}

// usher decides which callers are served now. Administrators pass it by, so
// that they can revoke during a flood.
type usher struct {
	limits
	queue         *throttle.Queue
	keys, sources *throttle.Failures
	backlog       link.Backlog
	// These limit what callers can have written to the log. Refusals must not crowd out the server's own faults.
	refusalLines, faultLines             *rate.Limiter
	crowded, overloaded, failing, putOff rate.Sometimes
}

func newUsher(l limits, log *slog.Logger) *usher {
	u := &usher{
		limits: l, queue: throttle.NewQueue(l.patience, l.places, l.lanes[:]...),
		refusalLines: rate.NewLimiter(100, 10_000), faultLines: rate.NewLimiter(100, 10_000),
		keys: throttle.NewFailures(l.keyFailures, l.failEvery), sources: throttle.NewFailures(l.sourceFailures, l.failEvery),
	}
	u.backlog.Limit, u.backlog.Cut = l.unread, func(member string) {
		log.Warn("closing the link that holds the most data which no service has read", "member", member)
	}
	for _, warning := range []*rate.Sometimes{&u.crowded, &u.overloaded, &u.failing, &u.putOff} {
		warning.Interval = 10 * time.Second
	}
	return u
}

// door returns a listener for the API. Each has its own room, since a relay could claim any source.
func (s *Server) door(listener net.Listener) net.Listener {
	return tls.NewListener(throttle.NewDoor(listener, s.usher.door, func(source string) {
		s.counters.crowdedOut.Inc()
		s.usher.crowded.Do(func() {
			s.log.Warn("closing the oldest of too many connections that are not being served", "from", source)
		})
	}), s.tls)
}

// listenAtRelay registers at a relay. Each relay has its own room, so it takes none from direct links or other relays.
func (s *Server) listenAtRelay(ctx context.Context, address string) net.Listener {
	warning := rate.Sometimes{Interval: 10 * time.Second}
	backlog := &link.Backlog{
		Limit: s.usher.relay,
		Cut: func(string) {
			s.log.Warn("closing the link to a relay that keeps too many streams waiting", "relay", address)
		},
		Shed: func(string) {
			s.counters.crowdedOut.Inc()
			warning.Do(func() {
				s.log.Warn("closing relayed connections that have sent too much unread data", "relay", address)
			})
		},
	}
	return s.door(relay.Listen(ctx, address, s.tls.Certificates[0], backlog, s.log))
}

// source is the address that a caller's failures count against. Only the relay vouches
// for a relayed caller's address, so that address is counted apart for each relay.
func (c *call) source() string {
	if local := c.conn.LocalAddr(); local.Network() == relay.Network {
		return c.conn.Source() + " via " + local.String()
	}
	return c.conn.Source()
}

// checkFailures refuses a key that keeps failing, before any work is done for it.
func (s *Server) checkFailures(c *call) error {
	if !s.usher.keys.Spent(string(c.key)) {
		return nil
	}
	c.quiet = true
	return api.Errorf(api.CodeRateLimited, "this key's requests keep failing, and it may send only one in %s", s.usher.failEvery).
		WithHint("mend what the earlier answers named").WithRetryAfter(s.usher.failEvery)
}

// takeTurn waits until a caller who is no administrator may be served.
func (s *Server) takeTurn(c *call) (err error) {
	lane, party := newcomers, string(c.key)
	switch renews := s.access.Renews(c.key); {
	case renews && c.URL.Path == api.PathLink:
		return nil // it is little work, and how the member hears of a change
	case renews:
		lane = renewals
	case s.usher.sources.Spent(c.source()):
		lane = suspects
	}
	// Keys cost nothing, and what can be slow in a join is its grant's issuer.
	if lane != renewals && c.URL.Path == api.PathJoin {
		var join struct{ Grant string }
		_ = json.Unmarshal(c.body, &join) // the route refuses what is malformed
		party = "grant/" + join.Grant
	}
	c.turn, err = s.usher.queue.Take(c.Context(), lane, party)
	if err != nil {
		return s.overloaded(c)
	}
	return nil
}

// overloaded returns the refusal of a call that the queue has no room for.
func (s *Server) overloaded(c *call) error {
	c.quiet = true
	s.usher.overloaded.Do(func() {
		s.log.Warn("overloaded: callers are told to try again later, new machines first",
			"waiting", s.usher.queue.Waiting(), "verifying", s.usher.queue.Paused())
	})
	return api.Errorf(api.CodeUnavailable, "the server is overloaded").
		WithHint("try again in %s", s.usher.patience).WithRetryAfter(s.usher.patience)
}

// countFailure holds back a refusal if its address keeps failing. The address
// is never refused for that: a whole fleet may be behind it.
func (s *Server) countFailure(c *call, code api.Code) {
	if c.key != "" {
		s.usher.keys.Add(string(c.key))
	}
	// Honest members meet these on their way, and a whole fleet may at once.
	if code == api.CodeReattest || code == api.CodePlanMismatch || s.usher.sources.Add(c.source()) {
		return
	}
	c.quiet = true
	s.usher.failing.Do(func() {
		s.log.Warn("an address keeps failing: its refusals are delayed, and few are logged", "from", c.source())
	})
	select {
	case <-time.After(s.usher.penalty):
	case <-c.Context().Done():
	}
}

// mayLog reports whether the log has room for the error of a caller who is no administrator.
func (u *usher) mayLog(err error) (may bool) {
	switch told := publicError(err); {
	case errors.Is(err, context.Canceled): // the caller has hung up
		return false
	case told.Code == api.CodePending: // it is only for debugging
		return true
	case told.RetryAfter > 0: // it is one of a crowd
		u.putOff.Do(func() { may = true })
		return may
	case api.CodeOf(err) == "" && told.Code.Temporary():
		return u.faultLines.Allow()
	}
	return u.refusalLines.Allow()
}
