package roster_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// This test compares the roster with a simple model of it. The model has two names under a grant with manual
// approval, and machines that are installed and reinstalled under those names. No machine is ever copied, so lost,
// delayed and repeated requests must never lock a member.

// modelName is the expected state of one member name.
type modelName struct {
	state   api.State // "" while the name is free
	holder  *modelMachine
	waiting []*modelMachine
	// generation changes whenever the certificates issued so far must no longer be accepted.
	generation int
}

type modelMachine struct {
	*rostertest.Machine
	name string
	// refusal is the permanent refusal that the machine must get, if any.
	refusal api.Code
	// unanswered is the request that the machine must send again.
	unanswered *api.SyncRequest
}

type modelCert struct {
	api.Issued
	name       string
	generation int
}

type model struct {
	fleet
	*rand.Rand
	names    map[string]*modelName
	machines []*modelMachine
	certs    []modelCert
	delayed  []func()
}

func TestRandomHistoriesAgreeWithTheModel(t *testing.T) {
	count, issued := lab.ByTier[uint64](6, 25), uint64(0)
	for seed := range count {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			m := newModel(t, seed)
			m.install()
			steps := []func(){
				m.install, m.joinAgain, m.joinAgain, m.approveOne, m.approveOne, m.approveOne,
				m.revokeOne, m.forgetOne, m.Restart, m.deliverDelayed, m.deliverDelayed,
			}
			steps = append(steps, slices.Repeat([]func(){m.sync}, 12)...)
			for range 80 {
				pick(m, steps)()
				m.check()
			}
			must.Get(m.Ledger.AuditLog(t.Context()))
			issued += uint64(len(m.certs))
		})
	}
	if issued < 4*count {
		t.Errorf("only %d certificates were issued, so the histories show little", issued)
	}
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{fleet: newFleet(t), Rand: seededRand(seed), names: map[string]*modelName{"a": {}, "b": {}}}
	m.SetGrant("g",
		fmt.Sprintf("evidence: {oidc: {issuer: %q, audience: muster, jwks: %q}}", m.issuer.URL, m.issuer.JWKS()),
		"when: true", "memberName: claims.host", "approval: manual", "maxMembers: 2",
		"certificates: [kubelet, kube-proxy]")
	return m
}

func seededRand(seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // A history must be repeatable from its seed.
}

func pick[T any](m *model, items []T) T { return items[m.IntN(len(items))] }

func (m *model) anyName() string { return pick(m, []string{"a", "b"}) }

// anyMachine favours the newest machines, because older ones have usually been replaced.
func (m *model) anyMachine() *modelMachine { return pick(m, m.machines[max(len(m.machines)-4, 0):]) }

func (m *model) expect(what string, err error, want api.Code) {
	m.t.Helper()
	if api.CodeOf(err) != want || (err == nil) != (want == "") {
		m.t.Fatalf("%s: got %v, want %q", what, err, want)
	}
}

func (m *model) install() {
	machine := &modelMachine{Machine: m.Machine(""), name: m.anyName()}
	m.machines = append(m.machines, machine)
	m.joinWith(machine)
}

func (m *model) joinAgain() { m.joinWith(m.anyMachine()) }

func (m *model) joinWith(machine *modelMachine) {
	expected, want := m.names[machine.name], machine.refusal
	switch {
	case want != "":
	case expected.state == api.StateRevoked:
		want = api.CodeRevoked
	case expected.state == "":
		expected.state, expected.holder = api.StatePending, machine
	case expected.holder == machine || slices.Contains(expected.waiting, machine):
	case len(expected.waiting) == 8:
		want = api.CodeRateLimited
	default:
		expected.waiting = append(expected.waiting, machine)
	}
	m.expect("join", errOf(machine.Join("g", m.jwt(machine.name, machine.name))), want)
}

func (m *model) sync() {
	machine := m.anyMachine()
	if machine.unanswered == nil {
		machine.unanswered = new(machine.Next(machine.Plan.Profiles...))
	}
	request, expected := *machine.unanswered, m.names[machine.name]
	outcome := m.IntN(6)
	if outcome <= 1 { // The network delivers a copy of the request later.
		m.delayed = append(m.delayed, func() { _, _ = m.Sync(m.t.Context(), machine.Key, request) })
	}
	if outcome == 0 { // The request is not delivered now.
		return
	}

	want := machine.refusal
	switch {
	case want != "":
	case slices.Contains(expected.waiting, machine),
		expected.holder == machine && expected.state == api.StatePending:
		want = api.CodePending
	case expected.holder != machine:
		want = api.CodeUnknownMember
	case expected.state == api.StateRevoked:
		want = api.CodeRevoked
	}
	response, err := machine.Send(request)
	m.expect("sync", err, want)
	if outcome == 2 || want.Temporary() { // The reply is lost, or tells the agent to retry.
		return
	}
	machine.unanswered = nil
	if err == nil {
		for _, issued := range response.Certificates {
			m.certs = append(m.certs, modelCert{issued, machine.name, expected.generation})
		}
	}
}

func (m *model) deliverDelayed() {
	if len(m.delayed) > 0 {
		pick(m, m.delayed)()
	}
}

func (m *model) approveOne() {
	machine := m.anyMachine()
	expected, want := m.names[machine.name], api.Code("")
	switch {
	case expected.state == "":
		want = api.CodeNotFound
	case expected.state == api.StateRevoked:
		want = api.CodeRevoked
	case expected.holder == machine && expected.state == api.StateActive:
	case expected.holder == machine || slices.Contains(expected.waiting, machine):
		for _, loser := range append(expected.waiting, expected.holder) {
			if loser != machine {
				loser.refusal = api.CodeReplaced
			}
		}
		*expected = modelName{state: api.StateActive, holder: machine, generation: expected.generation + 1}
	default:
		want = api.CodeBlocked
	}
	m.expect("approve", m.approve(machine.name, machine.Key.Short()), want)
}

func (m *model) revokeOne() {
	name := m.anyName()
	expected := m.names[name]
	if expected.state == "" {
		m.expect("revoke", m.revoke(name), api.CodeNotFound)
		return
	}
	for _, machine := range expected.waiting {
		machine.refusal = api.CodeRevoked
	}
	*expected = modelName{state: api.StateRevoked, holder: expected.holder, generation: expected.generation + 1}
	m.expect("revoke", m.revoke(name), "")
}

func (m *model) forgetOne() {
	name, want := m.anyName(), api.Code("")
	if m.names[name].state == "" {
		want = api.CodeNotFound
	}
	*m.names[name] = modelName{generation: m.names[name].generation + 1}
	m.expect("forget", m.forget(name), want)
}

func (m *model) check() {
	var got, want []string
	for _, member := range m.AllMembers() {
		got = append(got, fmt.Sprint(member.Name, member.State, member.Key, len(member.Candidates)))
	}
	for _, name := range []string{"a", "b"} {
		if expected := m.names[name]; expected.state != "" {
			want = append(want, fmt.Sprint(name, expected.state, expected.holder.Key, len(expected.waiting)))
		}
	}
	must.Equal(m.t, "members", fmt.Sprint(got), fmt.Sprint(want))
	m.withGate(func(gate *view.Certificates) {
		for _, cert := range m.certs {
			accepted := judge(m.t, gate, cert.Issued) == ""
			current := cert.generation == m.names[cert.name].generation
			must.Equal(m.t, "a certificate of "+cert.name+" is accepted", accepted, current)
		}
	})
}
