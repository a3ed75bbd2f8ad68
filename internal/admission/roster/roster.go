// Package roster holds the grants and the members, and every rule of
// admission. It decides and commits. Whatever needs a network is passed in,
// and whatever follows from a decision is done by those who watch the store.
//
// Two functions hold the security rules, and every path goes through them:
//
//   - [Roster.checkAdmission] decides whether a key may become, or become again,
//     a member. [Roster.activate] is the only code that makes a key active, and
//     it always asks.
//   - [Standing.mayGet] decides whether a member may be given something now: a
//     certificate, its secrets, a token, the control-plane bundle or a link.
package roster

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Config is what a roster works with.
type Config struct {
	Ledger      *ledger.Ledger
	Keysets     *keyset.Ring
	Secrets     *secret.Keeper
	NewVerifier evidence.NewVerifier
	DataKey     *seal.Key
	Pin         api.Pin
	// CallBack returns a refusal unless the holder of key answers at HOST:PORT.
	// It dials only an IP address for which mayDial returns nil.
	CallBack func(ctx context.Context, address string, key api.KeyID, mayDial func(netip.Addr) error) error
	// WaitOutside calls wait, which verifies a join under the grant, and may wait
	// long for a system that does not answer.
	WaitOutside func(ctx context.Context, grant string, wait func(context.Context) error) error
	// Cluster and Hub are nil for a server that has no kubeconfig.
	Cluster Cluster
	Hub     Hub
	// APIServer is the URL at which nodes reach the API server, if known.
	APIServer string
	// ServerCA is the file of the API server's own CA, if known.
	ServerCA string
	// ClientCAs returns those CAs of the cluster's keyset and its bundle which the
	// API server accepts client certificates from.
	ClientCAs func(context.Context, *keyset.Keyset) ([]*x509.Certificate, error)
	// Reserved returns the servers' own addresses, and those of APIServer.
	Reserved func() names.Reserved
	// Server is this one's ID. Servers returns all that share the store, if any do.
	Server  string
	Servers func() []api.Server
	// ReadBundle returns what a member of role controlplane gets.
	ReadBundle func() (*api.Bundle, error)
	// TicketFor adds the way to this server to a ticket, and encodes it.
	TicketFor func(api.Ticket) string
	// AliveEvery, unless zero, is how often [Roster.NoteAlive] is called. Two missed notes are then an outage.
	AliveEvery time.Duration
	// Compute waits until heavy work that does not block may begin.
	Compute func() (done func())
	// SyncWithin returns how long an agent that has a link may go without a sync.
	SyncWithin func() time.Duration
	// MaxRestarts is how many kubelets may restart at a time.
	MaxRestarts int
	// Presence says whether a key holds a link to this server.
	Presence func(api.KeyID) Presence
	Now      func() time.Time
}

// Cluster is the Kubernetes cluster that members join. Its errors have
// [api.CodeUnavailable].
type Cluster interface {
	// Reserved returns the API servers' names and addresses, and the cluster's
	// domain. NodesAt and KubeletConfig are valid once it has succeeded.
	Reserved(ctx context.Context) (names.Reserved, error)
	// NodesAt names the Nodes that list the address.
	NodesAt(ip netip.Addr) []string
	// APIServers returns the addresses that they advertise.
	APIServers() []netip.AddrPort
	// NodeUID returns the UID of the named Node from a cache, or "" if there is
	// no such Node. known is false until the cache has been filled.
	NodeUID(name string) (uid string, known bool)
	// KubeletConfig returns the YAML for the cluster's kubelets, or "".
	KubeletConfig() string
	// LookUpNode asks the API server itself for the UID of the named Node. It
	// returns "" if there is no such Node.
	LookUpNode(ctx context.Context, name string) (uid string, err error)
	// DeleteStaleNode deletes the Node, unless it was made for the member with this ID.
	DeleteStaleNode(ctx context.Context, name, member string) error
	// SetNode replaces old settings with new ones, and returns the Node's UID,
	// or "" if there is none and create is false.
	SetNode(ctx context.Context, name, member string, old, next api.NodeSettings, create bool) (string, error)
	// Sign has the cluster's CSR API sign a request, and returns the chain.
	Sign(ctx context.Context, profile api.Profile, csr *x509.CertificateRequest) ([]*x509.Certificate, error)
	// Try connects as the holder of a client certificate who trusts only the
	// bundle, and fails unless each side accepts the other.
	Try(ctx context.Context, chain []*x509.Certificate, key crypto.Signer, bundle string) error
}

// Roster is safe for concurrent use, and any number may share a store.
type Roster struct {
	Config
	grants ledger.Cache[grantRecord, liveGrant]
	turns  *turns
	// These limit what is audited. Neither impostors nor copies may crowd out the others, or be crowded out.
	refusals, impostors, copies *rate.Limiter
}

// New returns the roster that is in the ledger's store.
func New(config Config) *Roster {
	limiter := func() *rate.Limiter { return rate.NewLimiter(rate.Every(time.Minute), 100) }
	r := &Roster{Config: config, turns: newTurns(), refusals: limiter(), impostors: limiter(), copies: limiter()}
	r.grants.Table, r.grants.Build = grants, r.compileStored
	return r
}

// reserved returns every name and address that no member may have.
func (r *Roster) reserved(ctx context.Context) (names.Reserved, error) {
	if r.Cluster == nil {
		return r.reservedHere(), nil
	}
	reserved, err := r.Cluster.Reserved(ctx)
	return append(reserved, r.reservedHere()...), err
}

// reservedHere is the part of that which takes no cluster to know.
func (r *Roster) reservedHere() names.Reserved { return append(names.Always(), r.Reserved()...) }

// auditRefusal records err if it is a refusal, and returns it. A public issuer
// signs for anyone, and anyone can pose as a device, so beyond a burst only one
// a minute is recorded; the server logs them all.
func (r *Roster) auditRefusal(ctx context.Context, actor, object string, err error) error {
	var detail string
	if refusal, ok := errors.AsType[*api.Error](err); ok && r.mayAudit(refusal.Code) {
		detail = strings.TrimSuffix(string(refusal.Code)+": "+refusal.Message+"; "+refusal.Private, "; ")
	} else if forged, ok := errors.AsType[*evidence.ForgedError](err); ok && forged.Audited && r.impostors.AllowN(r.Now(), 1) {
		detail = string(api.CodeNotGenuine) + ": " + forged.Reason
	} else {
		return err
	}
	// The refusal stands even if the store cannot record it.
	_ = r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		tx.Audit(actor, audit.Refuse, object, fmt.Sprintf("%.2000s", detail))
		return nil
	})
	return err
}

func (r *Roster) mayAudit(code api.Code) bool {
	if code == api.CodeStale {
		return r.copies.AllowN(r.Now(), 1)
	}
	return !code.Temporary() && r.refusals.AllowN(r.Now(), 1)
}

// Page selects part of a collection.
type Page struct {
	// After is the last name of the page before.
	After string
	Limit int
	// Members selects among members.
	Members api.MemberFilter
}

// list returns a page of a table, as show presents each record. Records for
// which it returns nil are left out.
func list[T, V any](ctx context.Context, l *ledger.Ledger, table ledger.Table[T], page Page, show func(*ledger.Tx, *T) *V) (api.List[V], error) {
	result := api.List[V]{Items: []V{}}
	err := l.View(ctx, func(tx *ledger.Tx) error {
		last := ""
		for name, record := range table.Scan(tx, page.After) {
			if len(result.Items) == page.Limit {
				result.Next = last
				break
			}
			if item := show(tx, record); item != nil {
				result.Items = append(result.Items, *item)
			}
			last = name
		}
		return nil
	})
	return result, err
}

// get is [list] for one record.
func get[T, V any](ctx context.Context, l *ledger.Ledger, table ledger.Table[T], kind, name string, show func(*ledger.Tx, *T) *V) (item *V, err error) {
	err = l.View(ctx, func(tx *ledger.Tx) error {
		if record := table.Get(tx, name); record != nil {
			item = show(tx, record)
		}
		if item == nil {
			return notFound(kind, name)
		}
		return nil
	})
	return item, err
}

func notFound(kind, name string) error {
	return api.Errorf(api.CodeNotFound, "there is no %s %.70q", kind, name).WithHint("list them with `muster get %ss`", kind)
}
