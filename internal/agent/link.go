package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Tunnel carries services over the agent's links. Package tunnel says what the methods do.
type Tunnel interface {
	Serve(context.Context, *link.Link)
	Follow(ctx context.Context, plan api.Plan, server string) (warnings []string, err error)
	Renewed()
}

// reportEvery is how often Config.Linked hears of a link that stays up.
const reportEvery = time.Minute

// keeper keeps a link to one server open in the background.
type keeper struct {
	server api.Server
	up     atomic.Bool
	end    func()
}

// holdLinks keeps a link open to each server, until dropLinks. Each of their
// nudges cuts the loop's pause short.
func (a *agent) holdLinks(ctx context.Context) {
	servers := a.state.Servers
	if len(servers) == 0 {
		servers = []api.Server{{}}
	}
	for id, k := range a.keepers {
		i := slices.IndexFunc(servers, func(s api.Server) bool { return s.ID == id })
		// A link that is up stays, whatever has become of the address that it came by.
		if i < 0 || !slices.Equal(servers[i].Addresses, k.server.Addresses) && !k.up.Load() {
			k.end()
			delete(a.keepers, id)
		}
	}
	for _, server := range servers {
		if a.keepers[server.ID] == nil {
			a.keepers[server.ID] = a.keep(ctx, server)
		}
	}
}

// usableServers leaves out what no server of this version would send.
func usableServers(servers []api.Server) []api.Server {
	servers = slices.DeleteFunc(servers, func(s api.Server) bool {
		return names.CheckLabel(s.ID) != nil || slices.ContainsFunc(s.Addresses, func(address string) bool { return names.CheckAddress(address) != nil })
	})
	return servers[:min(len(servers), api.MaxServers)]
}

func (a *agent) keep(ctx context.Context, server api.Server) *keeper {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	k, via := &keeper{server: server}, a.server
	running.Go(func() { backoff.Keep(ctx, func() time.Duration { return a.useLink(ctx, via, k) }) })
	k.end = func() {
		cancel()
		running.Wait()
	}
	return k
}

func (a *agent) dropLinks() {
	for _, k := range a.keepers {
		k.end()
	}
	clear(a.keepers)
}

// linked returns the IDs of the servers, of several, that a link is up to.
func (a *agent) linked() (ids []string) {
	for id, k := range a.keepers {
		if id != "" && k.up.Load() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (a *agent) nudge() {
	select {
	case a.nudges <- struct{}{}:
	default: // one is waiting
	}
}

// useLink opens one link, and returns how long it lasted.
func (a *agent) useLink(ctx context.Context, via Server, k *keeper) time.Duration {
	log := a.Log
	if k.server.ID != "" {
		log = log.With("server", k.server.ID)
	}
	l, err := via.Link(ctx, k.server, *a.proof.Load())
	if err != nil {
		// A sync finds out what a refusal means, or who the servers are now.
		_, stranger := errors.AsType[*transport.OtherServerError](err)
		if isFinalAnswer(err) && api.CodeOf(err) != api.CodeNotFound || stranger && a.Links.Status() == nil {
			a.nudge()
		}
		if ctx.Err() == nil {
			log.Info("no link to the server", "reason", err)
		}
		return 0
	}
	up := time.Now()
	k.up.Store(true)
	defer k.up.Store(false)
	defer context.AfterFunc(ctx, l.Close)()
	defer a.Links.Hold(l)()
	var serving sync.WaitGroup
	if a.Tunnel != nil {
		serving.Go(func() { a.Tunnel.Serve(ctx, l) })
	}
	if a.Linked != nil {
		serving.Go(func() { a.reportLink(l) })
	}
	for l.AwaitNudge() == nil {
		a.nudge()
	}
	l.Close()
	serving.Wait()
	if ctx.Err() == nil {
		log.Info("the link to the server is down")
	}
	return time.Since(up)
}

func (a *agent) reportLink(l *link.Link) {
	report := func() {
		a.reporting.Lock()
		defer a.reporting.Unlock()
		a.Linked(a.Links.Status())
	}
	defer report()
	// The first round trip takes a moment to measure.
	for pause := 50 * time.Millisecond; ; pause = min(4*pause, reportEvery) {
		select {
		case <-time.After(pause):
			report()
		case <-l.Done():
			return
		}
	}
}

// openTunnel has the listeners match the plan. Nothing may be told that the
// agent is ready before they do.
func (a *agent) openTunnel(ctx context.Context) error {
	if a.Tunnel == nil {
		return nil
	}
	warnings, err := a.Tunnel.Follow(ctx, a.state.Plan, a.state.Reached)
	for _, warning := range warnings {
		a.warnOnce(warning)
	}
	return err
}
