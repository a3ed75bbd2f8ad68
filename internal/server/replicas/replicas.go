// Package replicas is how the servers that share a store know of each other, and
// agree on the one that does the background work. They meet only in the store.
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
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/version"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Prefix starts the keys of this package's records, which are of no use in a backup.
const Prefix = "peers/"

const records ledger.Table[record] = Prefix + "servers/" // by ID

const (
	announceEvery = 10 * time.Second
	// A server that is silent for AwayAfter is taken to be away, and after
	// goneAfter agents are no longer sent to it.
	AwayAfter = 3 * announceEvery
	goneAfter = 15 * time.Minute
)

type record struct {
	api.ServerStatus
	// Own are the addresses at which it listens, advertised or not.
	Own []string `json:"own"`
	// Run tells the server's processes apart.
	Run       string    `json:"run"`
	StartedAt time.Time `json:"startedAt"`
}

// Config describes this server.
type Config struct {
	Ledger *ledger.Ledger
	api.Server
	Own   []string
	Trust string
	// AskedAt returns when an API server last asked its webhook.
	AskedAt func() time.Time
	Log     *slog.Logger
}

// Peers is one server's view of all, itself included.
type Peers struct {
	Config
	run string

	mu    sync.Mutex
	known map[string]record
}

// New returns a view that is empty until [Peers.Enter].
func New(config Config) *Peers {
	return &Peers{Config: config, run: rand.Text(), known: map[string]record{}}
}

// Status returns each server as the store has it.
func (p *Peers) Status(ctx context.Context) (all []api.ServerStatus, err error) {
	err = p.Ledger.View(ctx, func(tx *ledger.Tx) error {
		leader := terms.Get(tx, termName)
		for _, r := range records.Scan(tx, "") {
			r.Leader = leader != nil && leader.Run == r.Run
			all = append(all, r.ServerStatus)
		}
		return nil
	})
	return all, err
}

// Enter tells the others of this server, and learns of them.
func (p *Peers) Enter(ctx context.Context) error {
	if err := p.announce(ctx, true); err != nil {
		return err
	}
	return p.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for id, r := range records.Scan(tx, "") {
			p.learn(id, r)
		}
		return nil
	})
}

var errTwin = errors.New("another running server has this one's ID, as when a data directory is copied: remove server-id from one of them, and restart it")

func (p *Peers) announce(ctx context.Context, starting bool) error {
	return p.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		r := &record{Own: p.Own, Run: p.run, StartedAt: tx.Now()}
		r.ServerStatus = api.ServerStatus{Server: p.Server, Version: version.String(), SeenAt: tx.Now(), AskedAt: p.AskedAt(), Trust: p.Trust}
		switch old := records.Get(tx, p.ID); {
		case old == nil || starting:
		case old.Run == p.run:
			r.StartedAt = old.StartedAt
		case tx.Now().Sub(old.SeenAt) < AwayAfter:
			return errTwin // taking turns at the record would have every agent sync each time
		}
		records.Put(tx, p.ID, r)
		return nil
	})
}

// Run keeps the view and this server's record current until ctx ends. It calls
// changed whenever [Peers.Servers] may have.
func (p *Peers) Run(ctx context.Context, changed func()) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() {
		records.Follow(ctx, p.Ledger, ledger.Follower[record]{Changed: func(id string, r *record) {
			if p.learn(id, r) {
				changed()
			}
		}})
	})
	for warned, ticks := false, time.Tick(announceEvery); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		// A store that is away is for the server to report.
		if err := p.announce(ctx, false); errors.Is(err, errTwin) && !warned {
			warned = true
			p.Log.Error(err.Error())
		}
	}
}

func (p *Peers) learn(id string, r *record) (changed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, was := p.known[id]
	if r == nil {
		delete(p.known, id)
		return was
	}
	p.known[id] = *r
	return !was || !slices.Equal(old.Addresses, r.Addresses)
}

func (p *Peers) all() []record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Values(p.known), func(a, b record) int { return cmp.Or(b.StartedAt.Compare(a.StartedAt), cmp.Compare(a.ID, b.ID)) })
}

// Servers returns those that agents are to link to, in order of ID. Of too
// many, as when each start has a new data directory, it takes the newest.
func (p *Peers) Servers() (servers []api.Server) {
	all := p.all()
	for _, r := range all[:min(len(all), api.MaxServers)] {
		servers = append(servers, r.Server)
	}
	slices.SortFunc(servers, func(a, b api.Server) int { return cmp.Compare(a.ID, b.ID) })
	return servers
}

// AllAddresses returns every HOST:PORT that is some server's.
func (p *Peers) AllAddresses() (addresses []string) {
	for _, r := range p.all() {
		addresses = slices.Concat(addresses, r.Addresses, r.Own)
	}
	return addresses
}

// LastAsked returns when an API server last asked any server's webhook.
func (p *Peers) LastAsked() (last time.Time) {
	for _, r := range p.all() {
		if r.AskedAt.After(last) {
			last = r.AskedAt
		}
	}
	return last
}

// Sweep forgets the servers that have long been silent. One that comes back enters anew.
func (p *Peers) Sweep(ctx context.Context) (err error) {
	for _, known := range p.all() {
		err = errors.Join(err, p.Ledger.Update(ctx, func(tx *ledger.Tx) error {
			if r := records.Get(tx, known.ID); r != nil && tx.Now().Sub(r.SeenAt) > goneAfter {
				records.Delete(tx, known.ID)
			}
			return nil
		}))
	}
	return err
}
