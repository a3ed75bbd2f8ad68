// Package rostertest sets up a real roster on a real store, without a network.
//
// A [Fixture] is the server's side. It has a clock that a test can move and a store that a test can make fail. A
// [Machine] is the agent's side. It calls the roster's methods directly, with the requests that an agent would send.
package rostertest

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/secret"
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

// Fixture is a roster together with its store, its data key and its clock.
type Fixture struct {
	*roster.Roster
	Store *storetest.Faulty

	t           testing.TB
	dataKey     *seal.Key
	clockOffset atomic.Int64
	present     sync.Map
}

// New returns an empty roster that signs with a generated CA.
func New(t testing.TB) *Fixture {
	db := must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))
	f := &Fixture{t: t, dataKey: seal.NewKey(), Store: &storetest.Faulty{Store: db}}
	f.Restart()
	t.Cleanup(func() {
		f.Ledger.Close()
		must.Do(f.Store.Close())
	})
	f.SetKubernetes(keyset.Source{Signer: api.SignerGenerated})
	return f
}

// Restart replaces the roster with one that has nothing in memory.
func (f *Fixture) Restart() {
	config := roster.Config{
		NewVerifier: kinds.NewVerifier, APIServer: "https://api.example:6443", Presence: f.presence, Now: f.now,
		Compute: func() func() { return func() {} }, SyncWithin: func() time.Duration { return 0 },
		Reserved: func() names.Reserved { return nil }, Servers: func() []api.Server { return nil },
		ClientCAs: func(_ context.Context, k *keyset.Keyset) ([]*x509.Certificate, error) {
			return pki.ParseCerts(k.Bundle)
		},
		WaitOutside: func(ctx context.Context, _ string, wait func(context.Context) error) error { return wait(ctx) },
		ReadBundle:  func() (*api.Bundle, error) { return &api.Bundle{Layout: "kubeadm"}, nil },
		DataKey:     f.dataKey, Pin: api.PinOf([]byte(rand.Text())), CallBack: callback.Check,
		MaxRestarts: 2, TicketFor: func(t api.Ticket) string { return t.Token },
	}
	if f.Roster != nil {
		f.Ledger.Close()
		config = f.Config
	}
	config.Ledger, config.Keysets = ledger.Open(f.Store, "test", f.now), keyset.NewRing(f.dataKey)
	config.Secrets = &secret.Keeper{Ledger: config.Ledger, DataKey: f.dataKey}
	f.Roster = roster.New(config)
}

// Second returns the roster of another server on the same store.
func (f *Fixture) Second() *roster.Roster {
	config := f.Config
	config.Ledger = ledger.Open(f.Store.Store, "second", f.now)
	config.Secrets = &secret.Keeper{Ledger: config.Ledger, DataKey: f.dataKey}
	f.t.Cleanup(config.Ledger.Close)
	return roster.New(config)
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
	return must.Get(f.Members(f.t.Context(), roster.Page{Limit: 1 << 20})).Items
}

// Get returns a member.
func (f *Fixture) Get(name string) *api.Member { return must.Get(f.Member(f.t.Context(), name)) }

// Machine sends an agent's requests to a roster, one at a time. Copying the struct
// is like copying the machine's disk.
type Machine struct {
	Name      string
	Signer    crypto.Signer
	Key       api.KeyID
	Addresses []netip.Addr
	Plan      api.Plan
	// Last is the latest sync request.
	Last api.SyncRequest
	// Run identifies the agent's process. If Run is set, the machine sends proofs, as the stock agent does.
	Run string
	// answered is the nonce of the latest sync that succeeded.
	answered string
	// Shown is the latest evidence of [Machine.Prove].
	Shown *api.Evidence

	f *Fixture
}

// Machine returns a machine with a new key.
func (f *Fixture) Machine(name string, addresses ...string) *Machine {
	m := (&Machine{Name: name, f: f}).WithKey(must.Get(pki.NewKey()))
	for _, address := range addresses {
		m.Addresses = append(m.Addresses, netip.MustParseAddr(address))
	}
	return m
}

// Token wraps a token as evidence.
func Token(token string) *api.Evidence {
	return &api.Evidence{Kind: api.EvidenceToken, Proof: must.Get(json.Marshal(map[string]string{"token": token}))}
}

// JWT wraps a JWT as evidence.
func JWT(jwt string) *api.Evidence {
	return &api.Evidence{Kind: api.EvidenceOIDC, Proof: must.Get(json.Marshal(map[string]string{"jwt": jwt}))}
}

// Join asks for admission.
func (m *Machine) Join(grant string, evidence *api.Evidence) (*api.JoinResponse, error) {
	response, err := m.f.Join(m.f.t.Context(), m.Key,
		api.JoinRequest{Grant: grant, Name: m.Name, Addresses: m.Addresses, Evidence: evidence, Run: m.Run})
	if err == nil {
		m.Plan = response.Plan
	}
	return response, err
}

// Joined returns a machine that has joined a token grant.
func (f *Fixture) Joined(grant, name string, addresses ...string) *Machine {
	m := f.Machine(name, addresses...)
	must.Get(m.Join(grant, Token(f.Token(grant, 1))))
	return m
}

// Next returns the machine's next request, with a CSR for each profile.
func (m *Machine) Next(profiles ...api.Profile) api.SyncRequest {
	m.Last = api.SyncRequest{
		Counter:   m.Last.Counter + 1,
		Nonce:     rand.Text(),
		Previous:  m.Last.Nonce,
		Addresses: m.Addresses,
	}
	for _, p := range profiles {
		csr := must.Get(pki.NewCSR(p, must.Get(pki.NewKey())))
		m.Last.CSRs = append(m.Last.CSRs, api.CSR{Profile: p.Name, DER: csr})
	}
	return m.Last
}

// Send sends a sync request.
func (m *Machine) Send(request api.SyncRequest) (*api.SyncResponse, error) {
	if m.Run != "" {
		request.Run, request.SendsProof = m.Run, true
	}
	response, err := m.f.Sync(m.f.t.Context(), m.Key, request)
	if err == nil {
		m.Plan, m.answered = response.Plan, request.Nonce
	}
	return response, err
}

// Start begins a new process of the machine's agent.
func (m *Machine) Start() *Machine {
	m.Run = names.Random()
	return m
}

// Copy returns a machine that runs an agent on a copy of this one's disk.
func (m *Machine) Copy() *Machine { return new(*m).Start() }

// Caller describes the machine's request for a link or for the bundle.
func (m *Machine) Caller() roster.Caller {
	if m.Run == "" {
		return roster.Caller{Key: m.Key}
	}
	return roster.Caller{Key: m.Key, Proof: api.SyncProof{Run: m.Run, Nonces: []string{m.Last.Nonce, m.answered}}}
}

// Sync asks for the plan alone.
func (m *Machine) Sync() (*api.SyncResponse, error) { return m.Send(m.Next()) }

// Renew asks for every certificate of the plan.
func (m *Machine) Renew() (*api.SyncResponse, error) { return m.Send(m.Next(m.Plan.Profiles...)) }
