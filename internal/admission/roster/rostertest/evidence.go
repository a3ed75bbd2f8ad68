package rostertest

import (
	"crypto"
	"encoding/json"
	"errors"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/must"
)

// WithKey gives the machine another member key.
func (m *Machine) WithKey(key crypto.Signer) *Machine {
	m.Signer, m.Key = key, must.Get(pki.KeyID(key.Public()))
	return m
}

// Question returns a challenge in the form in which the machine's agent passes it to a prover.
func (m *Machine) Question(params json.RawMessage) evidence.Question {
	return evidence.Question{Params: params, Key: m.Signer, KeyID: m.Key, Pin: m.f.Pin, Now: m.f.Now()}
}

// Prove answers challenges until the join is decided, and keeps the last answer in Shown.
func (m *Machine) Prove(grant string, prover evidence.Prover) (*api.JoinResponse, error) {
	m.Shown = nil
	for range 4 {
		response, err := m.Join(grant, m.Shown)
		if err != nil || response.Challenge == nil {
			return response, err
		}
		proof, err := prover.Prove(m.f.t.Context(), m.Question(response.Challenge.Params))
		if err != nil {
			return nil, err
		}
		m.Shown = &api.Evidence{Kind: response.Challenge.Kind, Proof: proof}
	}
	return nil, errors.New("the server sent more than three challenges for one join")
}

// MustRefuse takes the results of a join. The function that it returns checks that the refusal is permanent, and
// that the last entry of the audit log is a refusal that contains each part of the reason.
func (f *Fixture) MustRefuse(_ *api.JoinResponse, err error) func(reason ...string) {
	return func(reason ...string) {
		f.t.Helper()
		_, forged := errors.AsType[*evidence.ForgedError](err)
		if code := api.CodeOf(err); !forged && (code == "" || code.Temporary()) {
			f.t.Fatalf("got %v, want a refusal for %s", err, strings.Join(reason, ", "))
		}

		log := must.Get(f.Ledger.AuditLog(f.t.Context()))
		must.Equal(f.t, "the last audit entry", log[len(log)-1].Action, audit.Refuse)
		must.Contain(f.t, log[len(log)-1].Detail, append(reason, err.Error())...)
	}
}
