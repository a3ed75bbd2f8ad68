package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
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
	// noHolePunching is [NetworkConfig.NoHolePunching].
	noHolePunching bool

	// workers is indexed by the ID of the server, which is "" if there is only one server. Only the loop uses the map.
	workers map[string]*linkWorker
	// replaced has the workers of the previous member key, whose links may still carry streams.
	replaced []*linkWorker
	// syncRequests receives a value when a worker wants the loop to sync now.
	syncRequests chan struct{}
	// revoked is set once a server has said over a link that the member is revoked.
	revoked atomic.Bool
	// retryNow ends the pauses of the workers that have no link.
	retryNow backoff.Alarm
	// statusMu ensures that onStatus is called by one worker at a time.
	statusMu sync.Mutex
}

// linkWorker is the goroutine that keeps the link to one server open.
type linkWorker struct {
	// server has the addresses for the next link. The loop replaces it when the server's addresses change.
	server atomic.Pointer[linkTarget]
	// client is the agent's client at the time when the worker started. A new member key needs new workers.
	client Server
	log    *slog.Logger
	// localIP is this machine's address on the link's current path. It is nil while no link is up.
	localIP atomic.Pointer[netip.Addr]
	// listedIP is the last localIP that was among the machine's addresses. Those leave out some addresses that a link
	// may use, such as loopback addresses. Only the loop uses this field.
	listedIP netip.Addr
	punching *punchScheduler

	// After a rotation of the member key, successor receives the worker that has the new key, and isReplaced is set.
	successor  chan *linkWorker
	isReplaced atomic.Bool

	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (w *linkWorker) isUp() bool { return w.localIP.Load() != nil }

func (w *linkWorker) setLocalAddr(addr net.Addr) {
	local, _ := netip.ParseAddrPort(addr.String())
	w.localIP.Store(new(names.CanonicalIP(local.Addr())))
}

// stop closes the link, and waits for the goroutine to end.
func (w *linkWorker) stop() {
	w.cancel()
	w.running.Wait()
}

func newLinkSet(config Config, state *savedState, conn *connection) *linkSet {
	return &linkSet{
		holder:   config.Network.Links,
		tunnel:   config.Network.Tunnel,
		onStatus: config.Events.Linked,
		log:      config.Log,
		state:    state,
		conn:     conn,

		noHolePunching: config.Network.NoHolePunching,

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
		target := newLinkTarget(server, servers)
		if worker := s.workers[server.ID]; worker != nil {
			worker.server.Store(target)
		} else {
			s.workers[server.ID] = s.startWorker(ctx, target)
		}
	}
}

// addressesChanged stops the workers that should start afresh on a new IP address of the machine, so that the next call
// of maintain opens their links at once. A link from a removed address is dead, but would be noticed only after it had
// been silent for a while. A worker without a link may be in a long pause.
//
// The loss of an address alone stops nothing. The address may come back in a moment, and its links then work again.
func (s *linkSet) addressesChanged(before, now []netip.Addr) {
	hasNew := slices.ContainsFunc(now, func(ip netip.Addr) bool { return !slices.Contains(before, ip) })

	for id, worker := range s.workers {
		local := worker.localIP.Load()
		if local != nil && slices.Contains(before, *local) {
			worker.listedIP = *local
		}

		addressIsGone := local != nil && *local == worker.listedIP && !slices.Contains(now, *local)
		if hasNew && (local == nil || addressIsGone) {
			worker.stop()
			delete(s.workers, id)
		}
	}
}

// isOutdated reports whether the worker's server has been removed or has new addresses. A link that is up is kept even
// if the addresses have changed.
func (w *linkWorker) isOutdated(servers []api.Server) bool {
	own := w.server.Load()
	i := slices.IndexFunc(servers, func(server api.Server) bool { return server.ID == own.ID })
	if i < 0 {
		return true
	}
	return !slices.Equal(servers[i].Addresses, own.Addresses) && !w.isUp()
}

func (s *linkSet) startWorker(ctx context.Context, server *linkTarget) *linkWorker {
	ctx, cancel := context.WithCancel(ctx)
	worker := &linkWorker{client: s.conn.server, log: s.log, cancel: cancel, successor: make(chan *linkWorker, 1)}
	worker.server.Store(server)
	if server.ID != "" {
		worker.log = s.log.With("server", server.ID)
	}
	worker.punching = s.newPunchScheduler(worker)

	worker.running.Go(func() {
		s.retryNow.Reconnect(ctx, func() time.Duration { return s.runLink(ctx, worker) })
	})
	return worker
}

func (s *linkSet) newPunchScheduler(worker *linkWorker) *punchScheduler {
	attempt := func(ctx context.Context, l *ServerLink) error {
		local, err := punchAndMove(ctx, l, s.state.syncProof)
		if err == nil {
			worker.setLocalAddr(local)
		}
		return err
	}
	return &punchScheduler{
		disabled: s.noHolePunching,
		log:      worker.log,
		attempt:  attempt,
		onChange: s.reportStatus,
		retry:    backoff.Backoff{Max: maxPunchPause},
	}
}

// closeAll stops every worker, and returns when all links are closed.
func (s *linkSet) closeAll() {
	for _, worker := range s.workers {
		worker.stop()
	}
	clear(s.workers)
	s.stopReplaced()
}

// anyUp reports whether a link can carry new streams.
func (s *linkSet) anyUp() bool { return s.holder.Status() != nil }

// linkedServerIDs returns the sorted IDs of the servers to which a link is up. It is empty if there is only one server.
func (s *linkSet) linkedServerIDs() []string {
	var ids []string
	for id, worker := range s.workers {
		if id != "" && worker.isUp() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// requestSync ends the loop's current pause, or its next pause if it is busy.
func (s *linkSet) requestSync() { signal(s.syncRequests) }

// signal sends a value on a channel with a buffer, unless a value is already waiting there.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// runLink opens one link and serves it until it closes. It returns the uptime that [backoff.Reconnect] should count.
func (s *linkSet) runLink(ctx context.Context, worker *linkWorker) time.Duration {
	if worker.isReplaced.Load() {
		worker.cancel()
		return 0
	}

	l, err := worker.client.Link(ctx, worker.server.Load().Server, s.state.syncProof())
	if err != nil {
		if s.syncMayHelp(err) {
			s.requestSync()
		}
		if ctx.Err() == nil {
			worker.log.Info("no link to the server", "reason", err)
		}
		return 0
	}

	opened := time.Now()
	worker.setLocalAddr(l.LocalAddr)
	defer worker.localIP.Store(nil)

	handedOver := s.serve(ctx, worker, l)
	if ctx.Err() == nil {
		worker.log.Info("the link to the server is down")
	}

	// The failure of a direct path says nothing about the relay, so the agent returns there without a long pause. A
	// server that has stopped in good order is probably restarting.
	if l.Status().Punched || handedOver {
		return backoff.HealthyAfter
	}
	return time.Since(opened)
}

// syncMayHelp reports whether the loop should sync after a link has failed to open. A sync finds out what a refusal
// means for the member. It also updates the list of servers, which matters if an unexpected server has answered and no
// other link is up.
func (s *linkSet) syncMayHelp(err error) bool {
	code := api.CodeOf(err)
	if (isPermanentRefusal(err) && code != api.CodeNotFound) || code == api.CodeBootRefused {
		return true
	}
	_, wrongServer := errors.AsType[*transport.OtherServerError](err)
	return wrongServer && !s.anyUp()
}

// serve makes a link available to the tunnel, passes on the server's requests to sync, and tries to make a relayed link
// direct. It returns when the link has closed, and closes the link when ctx ends. The result says whether the server
// had announced that it was stopping.
func (s *linkSet) serve(ctx context.Context, worker *linkWorker, l *ServerLink) (handedOver bool) {
	ctx, closeLink := context.WithCancel(ctx)
	defer closeLink()
	context.AfterFunc(ctx, l.Close)
	release := s.holder.Add(l.Link)
	defer release()

	var serving sync.WaitGroup
	if s.tunnel != nil {
		serving.Go(func() { s.tunnel.Serve(ctx, l.Link) })
	}
	if s.onStatus != nil {
		serving.Go(func() { s.reportStatusUntilClosed(l.Link) })
	}
	serving.Go(func() { worker.drainWhenReplaced(ctx, l, release) })
	syncRequested := make(chan struct{}, 1)
	serving.Go(func() { worker.punching.run(ctx, l, syncRequested) })
	serving.Go(func() { handedOver = s.handOver(ctx, worker, l) })

	ended := l.AwaitSyncRequest()
	for ended == nil {
		s.requestSync()
		signal(syncRequested)
		ended = l.AwaitSyncRequest()
	}
	if l.Revoked() {
		s.revoked.Store(true)
		s.requestSync()
	}

	closeLink()
	l.Close()
	serving.Wait()
	worker.punching.linkEnded(ended)
	return handedOver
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
	if s.onStatus == nil {
		return
	}
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	s.onStatus(s.holder.Status())
}
