// Package ha hides whether a server runs alone or shares its store with other servers for high availability.
//
// The rest of the server uses a [Group]. On the embedded store the group is [Standalone]. On etcd it is [Replicated],
// which builds on the list of servers and the leader election of package replicas.
package ha

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Group is the servers that use one store, as one of them sees it.
type Group interface {
	// CheckNotDeleted returns an error if an administrator has deleted this server. It writes nothing.
	CheckNotDeleted(ctx context.Context) error
	// AwaitDeletion returns an error once Run has found that this server was deleted, and nil when ctx ends.
	AwaitDeletion(ctx context.Context) error
	// Register announces this server to the others. It must be called before Run.
	Register(ctx context.Context) error
	// Run keeps the list of servers current, and calls changed when the list may have changed. It calls lead each time
	// this server becomes the leader, with a context that ends when the leadership does. Run returns once ctx has
	// ended and lead has returned.
	Run(ctx context.Context, changed func(), lead func(context.Context))
	// Sweep forgets the servers that have long been silent.
	Sweep(ctx context.Context) error
	// AnnounceStopping tells the others that they cannot hand their links over to this server.
	AnnounceStopping(ctx context.Context)
	// HasSuccessor reports whether another server can take over this server's links.
	HasSuccessor() bool

	// Servers returns the servers that agents must link to. It returns none for a standalone server.
	Servers() []api.Server
	// AllAddresses returns every HOST:PORT that a server has announced.
	AllAddresses() []string
	// OthersRun reports whether another server may be using the store now.
	OthersRun(ctx context.Context) bool
	// OlderServers returns the running servers that know only format 1 of the store. Those servers cannot follow a
	// rotation of the root, and cannot sign with a key outside the store.
	OlderServers(ctx context.Context) ([]api.ServerStatus, error)
	// IgnoringGrantFields returns the running servers that would ignore a grant's quote and its CRLs.
	IgnoringGrantFields(ctx context.Context) ([]api.ServerStatus, error)
	// SetPins announces the roots under which this server has its certificates. It does not block.
	SetPins(pins []api.Pin)
	// SetRelays announces the status of this server's relays to the other servers. It does not block.
	SetRelays(relays []api.RelayStatus)
	// LastAsked returns the last time that any server has announced for a request to its webhook.
	LastAsked() time.Time
	// AddStatus adds the servers, and warnings about them.
	AddStatus(ctx context.Context, status *api.Status) error
	// HeartbeatInterval is how often the server must record that its store works.
	HeartbeatInterval() time.Duration
}

// Standalone is the [Group] of a server that has its store to itself.
type Standalone struct{}

// CheckNotDeleted returns nil, because a server cannot delete itself.
func (Standalone) CheckNotDeleted(context.Context) error { return nil }

// AwaitDeletion waits until ctx ends.
func (Standalone) AwaitDeletion(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Register has nobody to tell.
func (Standalone) Register(context.Context) error { return nil }

// Run makes this server the leader at once.
func (Standalone) Run(ctx context.Context, _ func(), lead func(context.Context)) { lead(ctx) }

// Sweep has nothing to forget.
func (Standalone) Sweep(context.Context) error { return nil }

// AnnounceStopping has nobody to tell.
func (Standalone) AnnounceStopping(context.Context) {}

// HasSuccessor returns false.
func (Standalone) HasSuccessor() bool { return false }

// Servers returns none.
func (Standalone) Servers() []api.Server { return nil }

// AllAddresses returns none.
func (Standalone) AllAddresses() []string { return nil }

// OthersRun returns false.
func (Standalone) OthersRun(context.Context) bool { return false }

// IgnoringGrantFields returns none.
func (Standalone) IgnoringGrantFields(context.Context) ([]api.ServerStatus, error) { return nil, nil }

// OlderServers returns none.
func (Standalone) OlderServers(context.Context) ([]api.ServerStatus, error) { return nil, nil }

// SetPins has nobody to tell.
func (Standalone) SetPins([]api.Pin) {}

// SetRelays has nobody to tell.
func (Standalone) SetRelays([]api.RelayStatus) {}

// LastAsked returns the zero time.
func (Standalone) LastAsked() time.Time { return time.Time{} }

// AddStatus adds nothing.
func (Standalone) AddStatus(context.Context, *api.Status) error { return nil }

// HeartbeatInterval is long, because an embedded store may be on flash memory, and cannot be replaced while it is open.
func (Standalone) HeartbeatInterval() time.Duration { return time.Minute }
