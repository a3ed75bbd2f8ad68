package ha

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// anchors has one record, whose name is empty.
const anchors ledger.Table[string] = replicas.AnchorKey

// Replicated is the [Group] of a server whose store is in etcd.
type Replicated struct {
	self  replicas.Config
	peers *replicas.Group
	// datastoreURLs are shown in the status.
	datastoreURLs []string
	now           func() time.Time
}

// NewReplicated returns the group of the described server. It writes nothing until [Replicated.Register].
func NewReplicated(self replicas.Config, datastoreURLs []string, now func() time.Time) *Replicated {
	return &Replicated{self: self, peers: replicas.New(self), datastoreURLs: datastoreURLs, now: now}
}

// CheckNotDeleted implements [Group].
func (r *Replicated) CheckNotDeleted(ctx context.Context) error {
	return r.self.Ledger.View(ctx, func(tx *ledger.Tx) error { return replicas.CheckNotDeleted(tx, r.self.ID) })
}

// AwaitDeletion implements [Group].
func (r *Replicated) AwaitDeletion(ctx context.Context) error { return r.peers.AwaitDeletion(ctx) }

// Register ties the ledger to the store as it is now, and announces this server.
func (r *Replicated) Register(ctx context.Context) error {
	err := r.self.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if anchors.Get(tx, "") == nil {
			anchors.Put(tx, "", &r.self.ID)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := anchors.Anchor(ctx, r.self.Ledger, ""); err != nil {
		return err
	}
	return r.peers.Register(ctx)
}

// Run implements [Group].
func (r *Replicated) Run(ctx context.Context, changed func(), lead func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { r.peers.Run(ctx, changed) })
	running.Go(func() { r.peers.Lead(ctx, lead) })
	running.Wait()
}

// Sweep implements [Group].
func (r *Replicated) Sweep(ctx context.Context) error { return r.peers.Sweep(ctx) }

// AnnounceStopping implements [Group].
func (r *Replicated) AnnounceStopping(ctx context.Context) { r.peers.AnnounceStopping(ctx) }

// HasSuccessor implements [Group].
func (r *Replicated) HasSuccessor() bool { return r.peers.HasSuccessor() }

// Servers implements [Group].
func (r *Replicated) Servers() []api.Server { return r.peers.Servers() }

// AllAddresses implements [Group].
func (r *Replicated) AllAddresses() []string { return r.peers.AllAddresses() }

// SetPins implements [Group].
func (r *Replicated) SetPins(pins []api.Pin) { r.peers.SetPins(pins) }

// SetRelays implements [Group].
func (r *Replicated) SetRelays(relays []api.RelayStatus) { r.peers.SetRelays(relays) }

// LastAsked implements [Group].
func (r *Replicated) LastAsked() time.Time { return r.peers.LastAsked() }

// HeartbeatInterval is short, because the heartbeat is also how a server notices that etcd was restored.
func (r *Replicated) HeartbeatInterval() time.Duration { return 5 * time.Second }

// OthersRun implements [Group]. If the store cannot be read, it assumes that other servers run.
func (r *Replicated) OthersRun(ctx context.Context) bool {
	all, err := r.peers.Status(ctx)
	if err != nil {
		return true
	}
	return slices.ContainsFunc(all, func(other api.ServerStatus) bool {
		return other.ID != r.self.ID && !r.isSilent(other)
	})
}

// IgnoringGrantFields implements [Group].
func (r *Replicated) IgnoringGrantFields(ctx context.Context) ([]api.ServerStatus, error) {
	return replicas.IgnoringGrantFields(ctx, r.self.Ledger)
}

// OlderServers implements [Group].
func (r *Replicated) OlderServers(ctx context.Context) ([]api.ServerStatus, error) {
	return replicas.Older(ctx, r.self.Ledger)
}

func (r *Replicated) isSilent(other api.ServerStatus) bool {
	return r.now().Sub(other.SeenAt) > replicas.UnreachableAfter
}

// AddStatus implements [Group].
func (r *Replicated) AddStatus(ctx context.Context, status *api.Status) (err error) {
	status.Datastore = r.datastoreURLs
	status.Servers, err = r.peers.Status(ctx)

	for _, other := range status.Servers {
		if warning := r.warningAbout(other); warning != "" {
			status.Warnings = append(status.Warnings, warning)
		}
	}
	return err
}

func (r *Replicated) warningAbout(other api.ServerStatus) string {
	if r.isSilent(other) {
		return fmt.Sprintf("server %s has been silent since %s; if it is gone, run `muster delete server %[1]s`",
			other.ID, other.SeenAt.Format(time.RFC3339))
	}
	if other.Trust != r.self.TrustDigest {
		return fmt.Sprintf("the --kube flags of server %s name other CAs or another signer than this server's flags, "+
			"and nodes follow the server that started last", other.ID)
	}
	return ""
}
