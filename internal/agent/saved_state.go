package agent

import (
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// savedState is the agent's current state, together with the store that it is saved in. All parts of the agent share
// one savedState. To change it durably, a part edits a draft and commits the draft.
type savedState struct {
	*state.State

	store   StateStore
	onSaved func(state.State)
	// saveErr is why the last save failed.
	saveErr error

	// runID identifies this run of the agent to the server. It is never saved, so a copy of the disk does not have it.
	runID string
	// proof is derived from the state. It is the only field that the goroutines of the links may read.
	proof atomic.Pointer[api.SyncProof]
}

func newSavedState(current *state.State, store StateStore, onSaved func(state.State)) *savedState {
	return &savedState{State: current, store: store, onSaved: onSaved, runID: names.Random()}
}

// draft returns a shallow copy of the state. The caller may replace its slices, but must not modify their elements.
func (s *savedState) draft() *state.State { return new(*s.State) }

// commit saves the draft, and only then makes it the current state. So the agent never sends a request or uses a key
// that it has failed to save.
func (s *savedState) commit(draft *state.State) error {
	s.saveErr = s.store.Save(draft)
	if s.saveErr != nil {
		return s.saveErr
	}

	*s.State = *draft
	s.publish()
	return nil
}

// publish passes the current state to its readers outside the loop.
func (s *savedState) publish() {
	s.proof.Store(&api.SyncProof{Run: s.runID, Nonces: []string{s.Nonce, s.Answered}})
	if s.onSaved != nil {
		s.onSaved(*s.State)
	}
}

// syncProof returns the proof that this agent made the member's latest sync. Any goroutine may call it.
func (s *savedState) syncProof() api.SyncProof { return *s.proof.Load() }
