package rostertest

import (
	"crypto"
	"crypto/rand"
	"encoding/json"
	"net/netip"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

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
func (m *Machine) Caller() authz.Caller {
	if m.Run == "" {
		return authz.Caller{Key: m.Key}
	}
	return authz.Caller{Key: m.Key, Proof: api.SyncProof{Run: m.Run, Nonces: []string{m.Last.Nonce, m.answered}}}
}

// Sync asks for the plan alone.
func (m *Machine) Sync() (*api.SyncResponse, error) { return m.Send(m.Next()) }

// Renew asks for every certificate of the plan.
func (m *Machine) Renew() (*api.SyncResponse, error) { return m.Send(m.Next(m.Plan.Profiles...)) }
