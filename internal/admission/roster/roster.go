// Package roster decides who is a member, and records each decision. A join is decided here.
//
// Every path goes through the same three functions:
//
//   - admitter.check (admission.go) decides whether a key may become, or become again, a member. admitter.activate
//     is the only code that makes a member active, and it always calls that check. An active member can replace its
//     key in a rotation (keyrotation.go).
//   - authorizer.authorize (authorize.go) applies [authz.Standing.MayGet] to a member's later requests, and
//     locks or suspends the member if a request shows a reason. Checks that change nothing call MayGet directly.
//   - registry.save (registry.go) stores every change of who has a name, together with the indexes, the limits and
//     the audit entry.
//
// [Roster.Join] and [Roster.Sync] are the two calls of an agent, and are good places to start reading.
//
// The roster only decides and commits. Whatever follows from a decision, such as closing a revoked member's link, is
// done by code that watches the store.
//
// A transaction may run several times, so it never waits for anything but the store. The roster reaches other systems
// through the interfaces in [Config], and only between transactions: it looks up facts first (facts.go), and it has
// an [issuer.Issuer] sign between the transaction that checks a request and the one that records the certificates.
package roster

import (
	"context"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/rollout"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/admission/secretaccess"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Config has what a roster works with.
type Config struct {
	Ledger   *ledger.Ledger
	Grants   *catalog.Catalog
	Keysets  *keyset.Ring
	Secrets  *secretaccess.Service
	Rollouts *rollout.Coordinator
	Issuer   issuer.Issuer
	Now      func() time.Time
	// NextSteps is [rotation.Rotator.NextSteps].
	NextSteps func(*ledger.Tx) (rotation.NextSteps, error)

	Environment
}

// Environment describes the server in which a roster runs, and the cluster that its members join.
type Environment struct {
	// Cluster and Hub are nil for a server that has no kubeconfig.
	Cluster Cluster
	Hub     Hub
	// APIServer is the URL at which nodes reach the API server, and ServerCA is the PEM of the API server's own CA.
	// Each is empty if it is not known.
	APIServer, ServerCA string
	// TLSServerName is [api.Node.TLSServerName].
	TLSServerName string
	// Reserved returns the addresses of the muster servers and of APIServer. It must not block.
	Reserved func() names.Reserved
	// ReadBundle returns the files that a member of role controlplane gets.
	ReadBundle func() (*api.Bundle, error)

	// CallBack returns a refusal unless the holder of the key answers at the address, which is HOST:PORT. It dials
	// only an IP address for which mayDial returns nil.
	CallBack func(ctx context.Context, address string, key api.KeyID, mayDial func(netip.Addr) error) error
	// WaitOutside calls wait, which may have to wait for another system: a grant's verifier, or a keyset's signer. The
	// group names that system. WaitOutside lets the server serve other requests meanwhile.
	WaitOutside func(ctx context.Context, group string, wait func(context.Context) error) error
	// AcquireCPU waits until CPU-intensive work may start, and returns the function to call when the work is done.
	AcquireCPU func() (release func())

	// Server is this server's ID.
	Server string
	// Servers returns all servers that share the store, or nil if this server has the store to itself. It must not
	// block.
	Servers func() []api.Server
	// Presence says whether a key has a link to this server.
	Presence func(api.KeyID) Presence
	// Heartbeat is the interval at which [Roster.RecordHeartbeat] is called, or zero if it is not called regularly.
	Heartbeat time.Duration
	// SyncWithin returns how long an agent that has a link may go without a sync.
	SyncWithin func() time.Duration
	// MaxRestarts is how many kubelets may restart at the same time.
	MaxRestarts int
}

// Roster is safe for concurrent use, and any number of rosters may share a store.
type Roster struct {
	// KeyRotations has the calls that replace the key of an active member.
	KeyRotations KeyRotations
	// AuditRefusal audits a refusal of some other request from an unknown key, within the limits for refused joins. It
	// returns the refusal.
	AuditRefusal func(ctx context.Context, actor, object string, refusal error) error
	// JoinChecks says how a join would be answered.
	JoinChecks JoinChecks
	// CRLEnforcer revokes the members that a CRL lists.
	CRLEnforcer CRLEnforcer

	config Config

	cluster    *clusterFacts
	presence   *presenceTracker
	registry   *registry
	admitter   *admitter
	authorizer *authorizer
	planner    *planner
	refusals   *refusalLog
	joinLocks  *joinLocks
}

// New returns the roster that is in the ledger's store.
func New(config Config) *Roster {
	r := &Roster{config: config, joinLocks: newJoinLocks(), refusals: newRefusalLog(config.Ledger, config.Now)}
	r.KeyRotations = KeyRotations{roster: r}
	r.AuditRefusal = r.refusals.record
	r.JoinChecks = JoinChecks{roster: r}
	r.CRLEnforcer = CRLEnforcer{roster: r}
	r.cluster = &clusterFacts{api: config.Cluster, cache: config.Cluster, hub: config.Hub, ownNames: config.Reserved}
	r.presence = &presenceTracker{self: config.Server, servers: config.Servers, local: config.Presence}
	r.registry = &registry{grants: config.Grants, secrets: config.Secrets, cluster: r.cluster}
	r.admitter = &admitter{
		grants:    config.Grants,
		registry:  r.registry,
		presence:  r.presence,
		heartbeat: config.Heartbeat,
	}
	r.authorizer = &authorizer{
		ledger:    config.Ledger,
		grants:    config.Grants,
		registry:  r.registry,
		cluster:   r.cluster,
		refusals:  r.refusals,
		heartbeat: config.Heartbeat,
	}
	r.planner = &planner{
		grants:        config.Grants,
		keysets:       config.Keysets,
		rollouts:      config.Rollouts,
		cluster:       config.Cluster,
		apiServer:     config.APIServer,
		tlsServerName: config.TLSServerName,
		serverCA:      config.ServerCA,
	}
	return r
}
