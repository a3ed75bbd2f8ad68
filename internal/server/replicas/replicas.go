// Package replicas coordinates the servers that share a store. The servers never connect to each other. They only read
// and write records in the store.
//
// Each server regularly writes a heartbeat: a record with its addresses, its version and the time. Each server also
// watches the records of all servers, so that it can tell agents which servers exist ([Group.Servers]).
//
// The servers also elect a leader to run the background jobs ([Group.Lead]). The election works like a Kubernetes
// Lease, and does not need synchronized clocks.
package replicas

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/lib/version"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// Prefix starts the keys of this package's records. They describe running processes, so a backup leaves them out.
const Prefix = "peers/"

// AnchorKey is the key of a record that never changes, so a new revision of it shows that the store was restored or
// replaced. See [ledger.Table.Anchor].
const AnchorKey = "meta/anchor"

// records holds the latest heartbeat of each server, by the server's ID.
const records ledger.Table[record] = Prefix + "servers/"

const (
	heartbeatInterval = 10 * time.Second
	// UnreachableAfter is the time without a heartbeat after which a server is considered unreachable.
	UnreachableAfter = 3 * heartbeatInterval
	// removeAfter is the time without a heartbeat after which a server's record is removed. Agents then stop trying to
	// link to that server.
	removeAfter = 15 * time.Minute
)

var errDuplicateID = errors.New("another running server has the same ID as this server, " +
	"probably because a data directory was copied: remove the file server-id from one of the two, and restart it")

// record is a server's heartbeat.
type record struct {
	api.ServerStatus
	// Own lists the addresses at which the server listens, including those that it does not advertise.
	Own []string `json:"own"`
	// RunID identifies the process that wrote the record.
	RunID     string    `json:"run"`
	StartedAt time.Time `json:"startedAt"`
}

// Config describes this server.
type Config struct {
	Ledger *ledger.Ledger
	// Server holds this server's ID and its advertised addresses.
	api.Server
	// ListenAddresses lists the addresses at which this server listens, including those that it does not advertise.
	ListenAddresses []string
	// TrustDigest is a digest of the flags that affect the cluster's keyset. All servers should have the same digest.
	TrustDigest string
	// ClusterCredential says how this server authenticates to the cluster.
	ClusterCredential api.ClusterCredential
	// LastWebhookCall returns when an API server last called this server's webhook.
	LastWebhookCall func() time.Time
	Log             *slog.Logger
}

// Group is one server's view of all the servers, including itself. It is safe for concurrent use.
type Group struct {
	Config
	// runID is random. It distinguishes this process from other processes with the same server ID.
	runID string
	// registered is set once this process has written a heartbeat.
	registered atomic.Bool
	// relays and pins are set by [Group.SetRelays] and [Group.SetPins], which also send a value on heartbeatDue.
	pins         atomic.Pointer[[]api.Pin]
	relays       atomic.Pointer[[]api.RelayStatus]
	heartbeatDue chan struct{}
	// stopping is set by [Group.AnnounceStopping].
	stopping atomic.Bool
	// deleted receives the error of a heartbeat which has found that this server was deleted.
	deleted chan error

	mu sync.Mutex
	// known is a copy of the table of records.
	known map[string]record
}

// New returns a view that is empty until [Group.Register] is called.
func New(config Config) *Group {
	return &Group{
		Config:       config,
		runID:        rand.Text(),
		heartbeatDue: make(chan struct{}, 1),
		deleted:      make(chan error, 1),
		known:        map[string]record{},
	}
}

// Register writes this server's first heartbeat, and reads the records of the other servers. If the store is
// full, the heartbeat is left to [Group.Run], so that the server can still start and serve reads.
func (p *Group) Register(ctx context.Context) error {
	if err := p.writeHeartbeat(ctx); err != nil && !errors.Is(err, store.ErrFull) {
		return err
	}

	return p.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for id, r := range records.Scan(tx, "") {
			p.updateView(id, r)
		}
		return nil
	})
}

// Run writes heartbeats and keeps the view up to date, until ctx ends. It calls onChange whenever the result of
// [Group.Servers] may have changed. Before it returns, it records that the server has stopped.
func (p *Group) Run(ctx context.Context, onChange func()) {
	defer p.announce(context.WithoutCancel(ctx), api.ServerStopped)

	follower := ledger.Follower[record]{Changed: func(id string, r *record) {
		if p.updateView(id, r) {
			onChange()
		}
	}}
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { records.Follow(ctx, p.Ledger, follower) })

	// Only a duplicate ID is logged, and only once. The server reports a failure of the store elsewhere.
	warned := false
	periodic.Job{
		Interval:   heartbeatInterval,
		FirstDelay: heartbeatInterval,
		Wake:       p.heartbeatDue,
		MinPause:   minHeartbeatPause,
		Do:         p.writeHeartbeat,
		OnFailure: func(err error) {
			if api.CodeOf(err) == api.CodeRevoked && len(p.deleted) == 0 {
				p.deleted <- err
			}
			if errors.Is(err, errDuplicateID) && !warned {
				warned = true
				p.Log.Error(err.Error())
			}
		},
	}.Run(ctx)
}

// writeHeartbeat writes this server's record.
//
// The first heartbeat always takes over the record, which usually belongs to the server's previous process. Later, a
// recent record from another process means that two running servers have the same ID. This server then leaves the
// record alone. If the two kept overwriting each other's addresses, every agent would have to sync after each write.
func (p *Group) writeHeartbeat(ctx context.Context) error {
	err := p.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if err := CheckNotDeleted(tx, p.ID); err != nil {
			return err
		}
		r := p.newRecord(tx.Now())

		old := records.Get(tx, p.ID)
		if old != nil && p.registered.Load() {
			if old.RunID == p.runID {
				r.StartedAt = old.StartedAt
			} else if old.mayRun(tx.Now()) {
				return errDuplicateID
			}
		}

		records.Put(tx, p.ID, r)
		return nil
	})
	if err == nil {
		p.registered.Store(true)
	}
	return err
}

func (p *Group) newRecord(now time.Time) *record {
	status := api.ServerStatus{
		Server:  p.Server,
		Version: version.String(),
		SeenAt:  now,
		AskedAt: p.LastWebhookCall(),
		Trust:   p.TrustDigest,
		Pins:    p.currentPins(),
		Relays:  p.currentRelays(),

		StoreFormat:       datakey.Format,
		GrantLevel:        grantLevel,
		ClusterCredential: p.ClusterCredential,
	}
	if p.stopping.Load() {
		status.State = api.ServerStopping
	}
	return &record{ServerStatus: status, Own: p.ListenAddresses, RunID: p.runID, StartedAt: now}
}

// updateView stores a record in the view, or removes the server if r is nil. It reports whether a server was added,
// was removed, or has changed its advertised addresses.
func (p *Group) updateView(id string, r *record) (changed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()

	old, existed := p.known[id]
	if r == nil {
		delete(p.known, id)
		return existed
	}
	p.known[id] = *r
	return !existed || !slices.Equal(old.Addresses, r.Addresses)
}

// newestFirst returns the records in the view, beginning with the server that started last.
func (p *Group) newestFirst() []record {
	p.mu.Lock()
	defer p.mu.Unlock()

	return slices.SortedFunc(maps.Values(p.known), func(a, b record) int {
		return cmp.Or(b.StartedAt.Compare(a.StartedAt), cmp.Compare(a.ID, b.ID))
	})
}

// Servers returns the servers to which agents should link, ordered by ID.
//
// There can be more records than [api.MaxServers], for example if every restart uses a new data directory. In that
// case, Servers returns the servers that started last.
func (p *Group) Servers() []api.Server {
	all := p.newestFirst()

	var servers []api.Server
	for _, r := range all[:min(len(all), api.MaxServers)] {
		servers = append(servers, r.Server)
	}
	slices.SortFunc(servers, func(a, b api.Server) int { return cmp.Compare(a.ID, b.ID) })
	return servers
}

// AllAddresses returns every HOST:PORT that any server advertises or listens at.
func (p *Group) AllAddresses() []string {
	var addresses []string
	for _, r := range p.newestFirst() {
		addresses = slices.Concat(addresses, r.Addresses, r.Own)
	}
	return addresses
}

// LastAsked returns when an API server last called the webhook of any server.
func (p *Group) LastAsked() time.Time {
	var last time.Time
	for _, r := range p.newestFirst() {
		if r.AskedAt.After(last) {
			last = r.AskedAt
		}
	}
	return last
}

// Status returns the status of each server. It reads the store, and not the view.
func (p *Group) Status(ctx context.Context) ([]api.ServerStatus, error) {
	var all []api.ServerStatus
	err := p.Ledger.View(ctx, func(tx *ledger.Tx) error {
		all = All(tx)
		return nil
	})
	return all, err
}

// Sweep removes the records of the servers that have not written a heartbeat for a long time. If such a server comes
// back, its next heartbeat adds it again.
func (p *Group) Sweep(ctx context.Context) error {
	var errs []error
	for _, known := range p.newestFirst() {
		err := p.Ledger.Update(ctx, func(tx *ledger.Tx) error {
			r := records.Get(tx, known.ID)
			if r != nil && tx.Now().Sub(r.SeenAt) > removeAfter {
				records.Delete(tx, known.ID)
			}
			return nil
		})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
