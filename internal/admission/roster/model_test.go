package roster_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/must"
)

// The model has two names under a grant with manual approval, and machines
// that are installed and reinstalled under them. None is ever copied, so
// nothing that the network does may lock a member.

type modelSeat struct {
	state   api.State // "" while the name is free
	holder  *modelMachine
	waiting []*modelMachine
	// era changes whenever the certificates issued so far lose their worth.
	era int
}

type modelMachine struct {
	*rostertest.Machine
	name string
	// barred is the refusal that it gets for good.
	barred api.Code
	// unanswered is the request that it must send again.
	unanswered *api.SyncRequest
}

type modelCert struct {
	api.Issued
	name string
	era  int
}

type model struct {
	fleet
	*rand.Rand
	seats    map[string]*modelSeat
	machines []*modelMachine
	certs    []modelCert
	delayed  []func()
}

func TestRandomHistoriesAgreeWithTheModel(t *testing.T) {
	issued := 0
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			m := &model{fleet: newFleet(t), Rand: rand.New(rand.NewPCG(seed, 0)), seats: map[string]*modelSeat{"a": {}, "b": {}}} //nolint:gosec // it has to repeat
			m.SetGrant("g", fmt.Sprintf("evidence: {oidc: {issuer: %q, audience: muster, jwks: %q}}", m.issuer.URL, m.issuer.JWKS()),
				"when: true", "memberName: claims.host", "approval: manual", "maxMembers: 2", "certificates: [kubelet, kube-proxy]")
			m.install()
			steps := []func(){m.install, m.joinAgain, m.joinAgain, m.approveOne, m.approveOne, m.approveOne, m.revokeOne, m.forgetOne, m.Restart, m.deliverDelayed, m.deliverDelayed}
			steps = append(steps, slices.Repeat([]func(){m.sync}, 12)...)
			for range 80 {
				pick(m, steps)()
				m.check()
			}
			must.Get(m.Ledger.AuditLog(t.Context()))
			issued += len(m.certs)
		})
	}
	if issued < 100 {
		t.Errorf("only %d certificates were issued, so the histories show little", issued)
	}
}

func pick[T any](m *model, items []T) T { return items[m.IntN(len(items))] }

func (m *model) anyName() string { return pick(m, []string{"a", "b"}) }

// anyMachine favours the newest, which are the ones still in play.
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
	seat, want := m.seats[machine.name], machine.barred
	switch {
	case want != "":
	case seat.state == api.StateRevoked:
		want = api.CodeRevoked
	case seat.state == "":
		seat.state, seat.holder = api.StatePending, machine
	case seat.holder == machine || slices.Contains(seat.waiting, machine):
	case len(seat.waiting) == 8:
		want = api.CodeRateLimited
	default:
		seat.waiting = append(seat.waiting, machine)
	}
	m.expect("join", errOf(machine.Join("g", m.jwt(machine.name, machine.name))), want)
}

func (m *model) sync() {
	machine := m.anyMachine()
	if machine.unanswered == nil {
		machine.unanswered = new(machine.Next(machine.Plan.Profiles...))
	}
	request, seat := *machine.unanswered, m.seats[machine.name]
	fate := m.IntN(6)
	if fate <= 1 { // the network keeps a copy for later
		m.delayed = append(m.delayed, func() { _, _ = m.Sync(m.t.Context(), machine.Key, request) })
	}
	if fate == 0 { // and delivers nothing now
		return
	}

	want := machine.barred
	switch {
	case want != "":
	case slices.Contains(seat.waiting, machine), seat.holder == machine && seat.state == api.StatePending:
		want = api.CodePending
	case seat.holder != machine:
		want = api.CodeUnknownMember
	case seat.state == api.StateRevoked:
		want = api.CodeRevoked
	}
	response, err := machine.Send(request)
	m.expect("sync", err, want)
	if fate == 2 || want.Temporary() { // the reply is lost, or is no answer
		return
	}
	if machine.unanswered = nil; err == nil {
		for _, issued := range response.Certificates {
			m.certs = append(m.certs, modelCert{issued, machine.name, seat.era})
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
	seat, want := m.seats[machine.name], api.Code("")
	switch {
	case seat.state == "":
		want = api.CodeNotFound
	case seat.state == api.StateRevoked:
		want = api.CodeRevoked
	case seat.holder == machine && seat.state == api.StateActive:
	case seat.holder == machine || slices.Contains(seat.waiting, machine):
		for _, loser := range append(seat.waiting, seat.holder) {
			if loser != machine {
				loser.barred = api.CodeReplaced
			}
		}
		*seat = modelSeat{state: api.StateActive, holder: machine, era: seat.era + 1}
	default:
		want = api.CodeBlocked
	}
	m.expect("approve", m.approve(machine.name, machine.Key.Short()), want)
}

func (m *model) revokeOne() {
	name := m.anyName()
	seat := m.seats[name]
	if seat.state == "" {
		m.expect("revoke", m.revoke(name), api.CodeNotFound)
		return
	}
	for _, machine := range seat.waiting {
		machine.barred = api.CodeRevoked
	}
	*seat = modelSeat{state: api.StateRevoked, holder: seat.holder, era: seat.era + 1}
	m.expect("revoke", m.revoke(name), "")
}

func (m *model) forgetOne() {
	name, want := m.anyName(), api.Code("")
	if m.seats[name].state == "" {
		want = api.CodeNotFound
	}
	*m.seats[name] = modelSeat{era: m.seats[name].era + 1}
	m.expect("forget", m.forget(name), want)
}

func (m *model) check() {
	var got, want []string
	for _, member := range m.AllMembers() {
		got = append(got, fmt.Sprint(member.Name, member.State, member.Key, len(member.Candidates)))
	}
	for _, name := range []string{"a", "b"} {
		if seat := m.seats[name]; seat.state != "" {
			want = append(want, fmt.Sprint(name, seat.state, seat.holder.Key, len(seat.waiting)))
		}
	}
	must.Equal(m.t, "members", fmt.Sprint(got), fmt.Sprint(want))
	m.withGate(func(gate *roster.Gate) {
		for _, cert := range m.certs {
			must.Equal(m.t, "a certificate of "+cert.name+" is accepted", judge(m.t, gate, cert.Issued) == "", cert.era == m.seats[cert.name].era)
		}
	})
}
