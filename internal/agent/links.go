package agent

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// The status of a new link is first reported after firstReportDelay, because its round-trip time takes a moment to
// measure. The delay between two reports then grows to maxReportDelay.
const (
	firstReportDelay = 50 * time.Millisecond
	maxReportDelay   = time.Minute
)

// linkSet keeps one link open to each server. Each server has a worker, which is a goroutine that opens the link again
// whenever it closes.
type linkSet struct {
	holder   *link.Set
	tunnel   Tunnel
	onStatus func(*api.Link)
	log      *slog.Logger
	state    *savedState
	conn     *connection

	// workers is indexed by the ID of the server, which is "" if there is only one server. Only the loop uses the map.
	workers map[string]*linkWorker
	// syncRequests receives a value when a worker wants the loop to sync now.
	syncRequests chan struct{}
	// statusMu ensures that onStatus is called by one worker at a time.
	statusMu sync.Mutex
}

// linkWorker is the goroutine that keeps the link to one server open.
type linkWorker struct {
	server api.Server
	// client is the agent's client at the time when the worker started. A change of the member key stops all workers.
	client Server
	up     atomic.Bool

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// stop closes the link, and waits for the goroutine to end.
func (w *linkWorker) stop() {
	w.cancel()
	w.running.Wait()
}

func newLinkSet(config Config, state *savedState, conn *connection) *linkSet {
	return &linkSet{
		holder:       config.Network.Links,
		tunnel:       config.Network.Tunnel,
		onStatus:     config.Events.Linked,
		log:          config.Log,
		state:        state,
		conn:         conn,
		workers:      map[string]*linkWorker{},
		syncRequests: make(chan struct{}, 1),
	}
}

// maintain starts and stops workers so that there is one for each server in the state. It does not wait for the links
// to open. The workers run until ctx ends or closeAll is called.
func (s *linkSet) maintain(ctx context.Context) {
	servers := s.state.Servers
	if len(servers) == 0 {
		servers = []api.Server{{}} // The zero value stands for the only server.
	}

	for id, worker := range s.workers {
		if worker.isOutdated(servers) {
			worker.stop()
			delete(s.workers, id)
		}
	}
	for _, server := range servers {
		if s.workers[server.ID] == nil {
			s.workers[server.ID] = s.startWorker(ctx, server)
		}
	}
}

// isOutdated reports whether the worker's server has been removed or has new addresses. A link that is up is kept even
// if the addresses have changed.
func (w *linkWorker) isOutdated(servers []api.Server) bool {
	i := slices.IndexFunc(servers, func(server api.Server) bool { return server.ID == w.server.ID })
	if i < 0 {
		return true
	}
	return !slices.Equal(servers[i].Addresses, w.server.Addresses) && !w.up.Load()
}

func (s *linkSet) startWorker(ctx context.Context, server api.Server) *linkWorker {
	ctx, cancel := context.WithCancel(ctx)
	worker := &linkWorker{server: server, client: s.conn.server, cancel: cancel}
	worker.running.Go(func() {
		backoff.Reconnect(ctx, func() time.Duration { return s.runLink(ctx, worker) })
	})
	return worker
}

// closeAll stops every worker, and returns when all links are closed.
func (s *linkSet) closeAll() {
	for _, worker := range s.workers {
		worker.stop()
	}
	clear(s.workers)
}

func (s *linkSet) anyUp() bool { return s.holder.Status() != nil }

// linkedServerIDs returns the sorted IDs of the servers to which a link is up. It is empty if there is only one server.
func (s *linkSet) linkedServerIDs() []string {
	var ids []string
	for id, worker := range s.workers {
		if id != "" && worker.up.Load() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// requestSync ends the loop's current pause, or its next pause if it is busy.
func (s *linkSet) requestSync() {
	select {
	case s.syncRequests <- struct{}{}:
	default: // A request is already waiting.
	}
}

// runLink opens one link and serves it until it closes. It returns how long the link was up.
func (s *linkSet) runLink(ctx context.Context, worker *linkWorker) time.Duration {
	log := s.log
	if worker.server.ID != "" {
		log = log.With("server", worker.server.ID)
	}

	l, err := worker.client.Link(ctx, worker.server, s.state.syncProof())
	if err != nil {
		if s.syncMayHelp(err) {
			s.requestSync()
		}
		if ctx.Err() == nil {
			log.Info("no link to the server", "reason", err)
		}
		return 0
	}

	opened := time.Now()
	worker.up.Store(true)
	defer worker.up.Store(false)

	s.serve(ctx, l)
	if ctx.Err() == nil {
		log.Info("the link to the server is down")
	}
	return time.Since(opened)
}

// syncMayHelp reports whether the loop should sync after a link has failed to open. A sync finds out what a refusal
// means for the member. It also updates the list of servers, which matters if an unexpected server has answered and no
// other link is up.
func (s *linkSet) syncMayHelp(err error) bool {
	if isPermanentRefusal(err) && api.CodeOf(err) != api.CodeNotFound {
		return true
	}
	_, wrongServer := errors.AsType[*transport.OtherServerError](err)
	return wrongServer && !s.anyUp()
}

// serve makes a link available to the tunnel, and passes on the server's requests to sync. It returns when the link has
// closed, and closes the link when ctx ends.
func (s *linkSet) serve(ctx context.Context, l *link.Link) {
	stop := context.AfterFunc(ctx, l.Close)
	defer stop()
	release := s.holder.Add(l)
	defer release()

	var serving sync.WaitGroup
	if s.tunnel != nil {
		serving.Go(func() { s.tunnel.Serve(ctx, l) })
	}
	if s.onStatus != nil {
		serving.Go(func() { s.reportStatusUntilClosed(l) })
	}

	for l.AwaitSyncRequest() == nil {
		s.requestSync()
	}
	l.Close()
	serving.Wait()
}

// reportStatusUntilClosed reports the status at growing intervals, and once more when the link has closed.
func (s *linkSet) reportStatusUntilClosed(l *link.Link) {
	defer s.reportStatus()

	for delay := firstReportDelay; ; delay = min(4*delay, maxReportDelay) {
		select {
		case <-time.After(delay):
			s.reportStatus()
		case <-l.Done():
			return
		}
	}
}

func (s *linkSet) reportStatus() {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	s.onStatus(s.holder.Status())
}
