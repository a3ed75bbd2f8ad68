package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// linkedAgents measures a server that holds a link to each of many agents. The agents run the real loop, with its real
// timers.
func (r *run) linkedAgents(t testing.TB) {
	g := newTarget(t, lab.StartMuster(t))
	dir := t.TempDir()
	ticket := must.Get(api.ParseTicket(g.Admin("ticket", "g").Run(t)))

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	var linked, synced atomic.Int64
	each(t, r.linked, func(i int) error {
		name := fmt.Sprint("node-", i)
		jwt := g.id.JWT(issuer.Claims{"sub": name, "pool": "workers"})
		ready := make(chan error, 2)

		config := fleet.Config(ticket, "", func() { synced.Add(1) })
		config.Join.Sources.JWTFile = lab.WriteFile(t, filepath.Join(dir, name), jwt)
		config.Events.Ready = func() { ready <- nil }
		config.Events.Linked = countWhileLinked(&linked)
		running.Go(func() {
			_, err := agent.Run(ctx, config)
			ready <- err
		})
		return <-ready
	})
	awaitLinks := func(n int) {
		lab.Await(t, "the links", func() error {
			if now := linked.Load(); now != int64(n) {
				return fmt.Errorf("%d are up", now)
			}
			return nil
		})
	}
	awaitLinks(r.linked)

	g.Stop(t, syscall.SIGTERM)
	awaitLinks(0)
	began := time.Now()
	g.Restart(t)
	awaitLinks(r.linked)
	r.note(fmt.Sprintf("%d linked agents: all back after a restart", r.linked), "%.0f s", time.Since(began).Seconds())

	time.Sleep(r.idle / 3) // Each agent syncs once after it has reconnected.
	cpuBefore, syncsBefore := cpuOf(g.Process), synced.Load()
	time.Sleep(r.idle)
	cpuPercent := 100 * float64(cpuOf(g.Process)-cpuBefore) / float64(r.idle)
	r.note(fmt.Sprintf("%d linked agents: the idle server", r.linked),
		"%.0f MiB, of which %.0f anonymous, after a peak of %.0f; %.1f%% of a core, with %d syncs in %.0f s",
		mebibytes(g.Process, "VmRSS"), mebibytes(g.Process, "RssAnon"), mebibytes(g.Process, "VmHWM"),
		cpuPercent, synced.Load()-syncsBefore, r.idle.Seconds())
	must.Equal(t, "links", linked.Load(), int64(r.linked))
}

// countWhileLinked returns a handler for one agent's Linked event. The count includes the agent while it has a link.
func countWhileLinked(count *atomic.Int64) func(*api.Link) {
	wasUp := false
	return func(link *api.Link) {
		isUp := link != nil
		switch {
		case isUp && !wasUp:
			count.Add(1)
		case wasUp && !isUp:
			count.Add(-1)
		}
		wasUp = isUp
	}
}

func (r *run) idleAgent(t testing.TB) {
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	idle := lab.Agent(t.TempDir(), "--name", "a", "--ticket-file", m.TicketFile(t, "g")).Start(t)
	m.AwaitMember(t, "a", "linked", func(a api.Member) bool { return a.Connected })
	time.Sleep(r.idle / 6)
	r.note("an idle agent's anonymous memory", "%.1f MiB", mebibytes(idle, "RssAnon"))
}
