package server

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
)

const (
	// maxLinksPerKey allows for links whose death is not noticed yet.
	maxLinksPerKey = 4
	// comeback is how long agents may take to find a server that has restarted.
	comeback = 45 * time.Second
	// blip is how long an agent that is restarted, or loses its link, takes to link again.
	blip = 5 * time.Second
	// An agent that has a link is told of what matters, so it may go without a sync
	// for restPerLink times the number of links. That keeps an idle fleet's cost flat.
	restPerLink, longestRest = 200 * time.Millisecond, time.Hour
	// lapseEvery is how often the links are checked against maxOffline and reattest.
	lapseEvery = time.Second
)

// links holds the links of this server, and follows the store to nudge and
// close them. Nothing that changes the store knows of it.
type links struct {
	mu     sync.Mutex
	byName map[string][]*heldLink
	byKey  map[api.KeyID][]*heldLink
	// returned are the keys that have linked since the start. It is nil once
	// all have had the time to.
	returned map[api.KeyID]bool
	// left counts the links of each key that ended within the last blip.
	left map[api.KeyID]int
	// gone, if set, is told a member's name once a link of its has ended for more than a blip.
	gone    func(name string)
	running sync.WaitGroup
}

type heldLink struct {
	name string
	roster.Caller
	// standing and lapse are the last that were seen, and are guarded by links.mu.
	standing *roster.Standing
	lapse    roster.Lapse
	// nudged is set while the agent has yet to be told, and telling is held by whoever tells it.
	nudged  atomic.Bool
	telling sync.Mutex
	// waitsToTell keeps goroutines from piling up behind an agent that does not read.
	waitsToTell atomic.Bool
	// recheck ends the link, or closes the streams, that its member may no longer have.
	// recheckDue is set from a nudge until the next recheck begins.
	recheck    func()
	recheckDue atomic.Bool
	// dialled is set once the server has tried to open a stream to the member.
	dialled atomic.Bool
	end     context.CancelFunc
	// link is nil until it is up.
	link atomic.Pointer[link.Link]
	// streams has the service of each [*link.Stream] that the member has open.
	streams sync.Map
}

func newLinks() *links {
	return &links{byName: map[string][]*heldLink{}, byKey: map[api.KeyID][]*heldLink{}, returned: map[api.KeyID]bool{}, left: map[api.KeyID]int{}}
}

// nudge tells the agent in the background. No goroutine waits for that, since there may be 100,000 links.
func (h *heldLink) nudge() {
	h.nudged.Store(true)
	if h.recheckDue.Swap(true) {
		return
	}
	go func() {
		h.recheckDue.Store(false)
		h.recheck() // its grant or its standing may have changed
		if !h.waitsToTell.Swap(true) {
			h.tell()
		}
	}()
}

func (h *heldLink) tell() {
	h.telling.Lock()
	defer h.telling.Unlock()
	h.waitsToTell.Store(false)
	if l := h.link.Load(); l != nil && h.nudged.Swap(false) && l.Nudge() != nil {
		l.Close()
	}
}

// count returns how many keys have a link.
func (ls *links) count() int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.byKey)
}

func (ls *links) syncWithin() time.Duration {
	return min(time.Duration(ls.count())*restPerLink, longestRest).Truncate(time.Minute)
}

func (ls *links) presence(key api.KeyID) roster.Presence {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	switch {
	case len(ls.byKey[key]) > 0:
		return roster.Present
	case ls.left[key] > 0:
		return roster.JustLeft
	case ls.returned != nil && !ls.returned[key]:
		return roster.Expected
	}
	return roster.Absent
}

// of returns the key's links that are up, the newest first.
func (ls *links) of(key api.KeyID) (up []*heldLink) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, h := range slices.Backward(ls.byKey[key]) {
		if h.link.Load() != nil {
			up = append(up, h)
		}
	}
	return up
}

func (ls *links) add(h *heldLink) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if others := ls.byKey[h.Key]; len(others) >= maxLinksPerKey {
		others[len(others)-maxLinksPerKey].end()
	}
	ls.byKey[h.Key] = append(ls.byKey[h.Key], h)
	ls.byName[h.name] = append(ls.byName[h.name], h)
	if ls.returned != nil {
		ls.returned[h.Key] = true
	}
}

func (ls *links) remove(h *heldLink) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	unlist(ls.byKey, h.Key, h)
	unlist(ls.byName, h.name, h)
	ls.left[h.Key]++
	time.AfterFunc(blip, func() {
		if ls.gone != nil {
			defer ls.gone(h.name)
		}
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if ls.left[h.Key]--; ls.left[h.Key] == 0 {
			delete(ls.left, h.Key)
		}
		for _, other := range ls.byName[h.name] {
			if other.Key != other.standing.Key {
				other.nudge() // a replacement may have waited for this
			}
		}
	})
}

func unlist[K comparable](index map[K][]*heldLink, key K, h *heldLink) {
	if index[key] = slices.DeleteFunc(index[key], func(other *heldLink) bool { return other == h }); len(index[key]) == 0 {
		delete(index, key)
	}
}

// update nudges the links whose standing has changed, and ends those that have none.
func (ls *links) update(standing *roster.Standing) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, h := range ls.byName[standing.Name] {
		before, _ := h.standing.Of(h.Key)
		now, stands := standing.Of(h.Key)
		switch {
		case !stands:
			h.nudge() // so that the agent learns why
			h.end()
		case now != before:
			h.nudge()
		case standing.Run != h.standing.Run:
			h.nudge() // another run may be a copy, which only a sync reveals
		case h.Key == standing.Key && !standing.Accepts(h.Proof):
			h.nudge() // another machine has synced, so this link is a copy's
		}
		h.standing = standing
	}
}

// noteLapses nudges each link whose member has lost its services, or must show evidence to keep them.
func (ls *links) noteLapses(lapseOf func(member string) roster.Lapse) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for name, held := range ls.byName {
		lapse := lapseOf(name)
		for _, h := range held {
			if lapse > h.lapse {
				h.nudge()
			}
			h.lapse = lapse
		}
	}
}

func (ls *links) nudgeAll(match func(*roster.Standing) bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, held := range ls.byName {
		for _, h := range held {
			if match(h.standing) {
				h.nudge()
			}
		}
	}
}

func (ls *links) nudgeEveryone() { ls.nudgeAll(func(*roster.Standing) bool { return true }) }

func (ls *links) nudgeOwner(o secret.Owner) {
	if o.Kind == secret.Grant {
		ls.nudgeAll(func(s *roster.Standing) bool { return s.Grant == o.Name })
		return
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, h := range ls.byName[o.Name] {
		h.nudge()
	}
}

// followLinks keeps the links, the webhook and the reconcilers in step with the store until ctx ends.
func (s *Server) followLinks(ctx context.Context) {
	ls := s.links
	defer time.AfterFunc(comeback, func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.returned = nil
	}).Stop()
	var following sync.WaitGroup
	following.Go(func() {
		s.access.Follow(ctx, func(standing *roster.Standing, onlySynced bool) {
			ls.update(standing)
			if !onlySynced {
				s.changes.announce()
			}
		}, func(grant string) {
			ls.nudgeAll(func(s *roster.Standing) bool { return s.Grant == grant })
			s.changes.announce()
		})
	})
	following.Go(func() {
		s.every(ctx, lapseEvery, "check the links", func(context.Context) error {
			if s.access.CanLapse() {
				ls.noteLapses(s.access.LapseOf)
			}
			return nil
		})
	})
	following.Go(func() { keyset.Follow(ctx, s.ledger, func(string) { ls.nudgeEveryone() }) })
	following.Go(func() { s.roster.Secrets.Follow(ctx, ls.nudgeOwner) })
	following.Wait()
}

// syncWithin is zero with Vault, where a secret can change without the server hearing of it.
func (s *Server) syncWithin() time.Duration {
	if s.vault != nil {
		return 0
	}
	return s.links.syncWithin()
}

// followCluster tells agents that rest for long of what they would have learned at their next sync.
func (s *Server) followCluster(ctx context.Context) {
	var last string
	s.every(ctx, api.SyncEvery, "follow the cluster", func(context.Context) error {
		now := fmt.Sprint(s.cluster.kube.APIServers(), s.cluster.kube.KubeletConfig())
		if last != "" && now != last && s.syncWithin() > api.SyncEvery {
			s.links.nudgeEveryone()
		}
		last = now
		return nil
	})
}

// openLink takes over the connection of a known key.
func (s *Server) openLink(ctx context.Context, c *call) ([]byte, error) {
	caller := c.caller()
	standing, err := s.roster.Link(ctx, caller)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(s.work)
	h := &heldLink{name: standing.Name, Caller: caller, standing: standing, end: end}
	h.recheck = func() { s.recheck(life, h) }
	s.links.add(h)
	// The key may have been revoked just before it was listed.
	var conn net.Conn
	if _, err = s.roster.Link(ctx, caller); err == nil {
		conn, err = c.upgrade(api.LinkProtocol)
	}
	if err != nil {
		end()
		s.links.remove(h)
		return nil, err
	}
	s.links.running.Go(func() {
		defer end()
		defer s.links.remove(h)
		if err := s.serveLink(life, h, conn); err != nil {
			s.log.Debug("a link failed", "member", standing.Name, "error", err)
		}
	})
	return nil, nil
}

func (s *Server) serveLink(ctx context.Context, h *heldLink, conn net.Conn) error {
	defer conn.Close()
	// Whatever a peer does, its link is gone this long after it was ended.
	const lastWord = 200 * time.Millisecond
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(lastWord)) })()

	l, err := s.usher.backlog.Serve(h.name, conn, conn.LocalAddr().Network() == relay.Network)
	if err != nil {
		return err
	}
	defer l.Close()
	h.link.Store(l)
	// The first nudge makes up for those that the agent missed without a link.
	h.nudged.Store(true)
	h.tell()
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(lastWord, l.Close)
		h.tell()
		l.Dismiss()
	})()
	l.Accept(link.MaxStreams, func(service string) (func(*link.Stream), error) { return s.reach(ctx, h, service) })
	return nil
}
