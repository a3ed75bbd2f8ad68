// Package rostertest sets up a real roster on a real store, without a network.
//
// A [Fixture] is the server's side. It has a clock that a test can move and a store that a test can make fail. A
// [Machine] is the agent's side. It calls the roster's methods directly, with the requests that an agent would send.
package rostertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/apply"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/rollout"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/admission/secretaccess"
	"github.com/muster-k8s/muster/internal/admission/tickets"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/evidence/callback"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// Admin is the actor that the audit log records for a test's administrative requests.
const Admin = "admin/test"

// Services has the methods of all the services of one server.
type Services struct {
	*roster.Roster
	*catalog.Catalog
	*tickets.Manager
	*secretaccess.Service
	*apply.Applier
	*rotation.Rotator
	Rollouts *rollout.Coordinator
	access   *view.Access
}

func newServices(config admission.Config) *Services {
	s := admission.New(config)
	return &Services{s.Roster, s.Grants, s.Tickets, s.Secrets, s.Applier, s.Rotator, s.Rollouts, s.Access}
}

// Fixture is the admission layer together with its store, its data key and its clock.
type Fixture struct {
	*Services
	// Config is for reading. Use [Fixture.Configure] to change it.
	admission.Config
	Store *storetest.Faulty
	// Pin is the pin that machines bind their evidence to. It is random until [Fixture.CreateRoot] is called.
	Pin api.Pin

	t           testing.TB
	clockOffset atomic.Int64
	present     sync.Map
}

// New returns an empty roster that signs with a generated CA.
func New(t testing.TB) *Fixture {
	db := must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))
	f := &Fixture{t: t, Store: &storetest.Faulty{Store: db}, Pin: api.PinOf([]byte(rand.Text()))}
	f.Config = f.defaultConfig()
	f.start()
	t.Cleanup(func() {
		f.Ledger.Close()
		must.Do(f.Store.Close())
	})

	f.SetKubernetes(keyset.Source{Signer: api.SignerGenerated})
	return f
}

func (f *Fixture) defaultConfig() admission.Config {
	return admission.Config{
		DataKey:     seal.NewKey(),
		Pins:        f.pins,
		Now:         f.now,
		NewVerifier: kinds.NewVerifier,
		ClientCAs: func(_ context.Context, k *keyset.Keyset) ([]*x509.Certificate, error) {
			return pki.ParseCerts(k.Bundle)
		},
		Issuer:    f.newIssuer(nil),
		TicketFor: func(t api.Ticket) string { return t.Token },
		Environment: roster.Environment{
			APIServer:   "https://api.example:6443",
			Reserved:    func() names.Reserved { return nil },
			ReadBundle:  readBundle,
			CallBack:    callback.Check,
			WaitOutside: waitOutside,
			AcquireCPU:  unlimitedCPU,
			Servers:     func() []api.Server { return nil },
			Presence:    f.presence,
			SyncWithin:  func() time.Duration { return 0 },
			MaxRestarts: 2,
		},
	}
}

func readBundle() (*api.Bundle, error) {
	MustBeOutsideTransaction()
	return &api.Bundle{Layout: "kubeadm"}, nil
}

func waitOutside(ctx context.Context, _ string, wait func(context.Context) error) error {
	MustBeOutsideTransaction()
	return wait(ctx)
}

func unlimitedCPU() (release func()) {
	MustBeOutsideTransaction()
	return func() {}
}

// MustBeOutsideTransaction panics if its goroutine is running a transaction. Stand-ins for other systems call it, so
// that every test also checks that no transaction waits for such a system.
func MustBeOutsideTransaction() {
	if bytes.Contains(debug.Stack(), []byte("/ledger.(*Ledger).")) {
		panic("another system was called from inside a transaction")
	}
}

func (f *Fixture) newIssuer(cluster issuer.CSRAPI) issuer.Issuer {
	return issuer.New(issuer.Local{Now: f.now, AcquireCPU: unlimitedCPU}, issuer.Cluster{API: cluster})
}

// start opens the ledger, and makes services that have nothing in memory.
func (f *Fixture) start() {
	f.Configure(func(config *admission.Config) {
		config.Ledger = ledger.Open(f.Store, "test", f.now)
		config.Keysets = keyset.NewRing(config.DataKey)
		config.Secrets = &secret.Keeper{Ledger: config.Ledger, DataKey: config.DataKey}
	})
}

// Restart simulates a restart of the server.
func (f *Fixture) Restart() {
	f.Ledger.Close()
	f.start()
}

// Configure changes the configuration, and replaces the services with ones that use it.
func (f *Fixture) Configure(change func(*admission.Config)) {
	change(&f.Config)
	f.Services = newServices(f.Config)
}

// Cluster is all that the admission layer needs from Kubernetes.
type Cluster interface {
	roster.Cluster
	issuer.CSRAPI
	rotation.Prober
}

// SetCluster gives the server a cluster, as its --kubeconfig flag does.
func (f *Fixture) SetCluster(cluster Cluster) {
	f.Configure(func(config *admission.Config) {
		config.Cluster = cluster
		config.Issuer = f.newIssuer(cluster)
		config.Prober = cluster
	})
}

// Second returns the services of another server on the same store. That server's ID is "second".
func (f *Fixture) Second() *Services {
	config := f.Config
	config.Server = "second"
	config.Ledger = ledger.Open(f.Store.Store, config.Server, f.now)
	config.Secrets = &secret.Keeper{Ledger: config.Ledger, DataKey: config.DataKey}
	f.t.Cleanup(config.Ledger.Close)
	return newServices(config)
}

// NewAccess returns an in-memory copy of the members that has not been loaded yet.
func (f *Fixture) NewAccess() *view.Access {
	return view.New(view.Config{Ledger: f.Ledger, Authorizer: f.Roster, Heartbeat: f.Heartbeat, Now: f.Now})
}

// FollowMembers keeps the services' own copy of the members current, as a running server does. Rollouts need the copy.
func (f *Fixture) FollowMembers() {
	ctx, stop := context.WithCancel(f.t.Context())
	var following sync.WaitGroup
	access := f.access
	following.Go(func() { access.Follow(ctx, func(*authz.Standing, bool) {}, func(string) {}) })
	f.t.Cleanup(func() {
		stop()
		following.Wait()
	})
}

func (f *Fixture) now() time.Time { return time.Now().Add(time.Duration(f.clockOffset.Load())) }

func (f *Fixture) presence(key api.KeyID) roster.Presence {
	stored, _ := f.present.Load(key)
	presence, _ := stored.(roster.Presence)
	return presence
}

// SetPresence sets whether a key holds a link.
func (f *Fixture) SetPresence(key api.KeyID, presence roster.Presence) {
	f.present.Store(key, presence)
}

// Advance moves the roster's clock.
func (f *Fixture) Advance(d time.Duration) { f.clockOffset.Add(int64(d)) }

// SetKubernetes sets the signer of the kubernetes keyset, as a server's flags do.
func (f *Fixture) SetKubernetes(source keyset.Source) {
	must.Do(f.Ledger.Update(f.t.Context(), func(tx *ledger.Tx) error {
		return f.Keysets.Ensure(tx, api.KeysetKubernetes, source, func() bool { return false })
	}))
}

// Document returns a grant, given the lines of its spec.
func Document(name string, spec ...string) (grant api.Grant) {
	must.Do(manifest.Decode(must.Get(manifest.Parse("test", lab.Grant(name, spec...)))[0], &grant))
	return grant
}

// SetGrant applies a grant, given the lines of its spec.
func (f *Fixture) SetGrant(name string, spec ...string) {
	f.t.Helper()
	request := api.ApplyRequest{Grants: []api.Grant{Document(name, spec...)}}
	if _, err := f.Apply(f.t.Context(), Admin, request); err != nil {
		f.t.Fatalf("%s", must.Get(json.Marshal(err)))
	}
}

// Token mints a token that can be used the given number of times.
func (f *Fixture) Token(grant string, uses int) string {
	return must.Get(f.MintTicket(f.t.Context(), Admin, api.TicketRequest{Grant: grant, Uses: uses})).Token
}

// AllMembers returns every member.
func (f *Fixture) AllMembers() []api.Member {
	return must.Get(f.Members(f.t.Context(), records.Page{Limit: 1 << 20})).Items
}

// Get returns a member.
func (f *Fixture) Get(name string) *api.Member { return must.Get(f.Member(f.t.Context(), name)) }
