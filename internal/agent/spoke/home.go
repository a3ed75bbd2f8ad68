package spoke

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// The keys of the state's Secret.
const (
	stateKey = "state.json"
	// previousKey has the state under the last name, so that a change of --name can be undone.
	previousKey = "previous.json"
	// uidKey has the UID of kube-system, by which a copy in another cluster is known.
	uidKey = "cluster-uid"
	// writerKey differs for each run, so that a save shuts earlier runs out even if the state is the same.
	writerKey = "writer"
)

// home implements [agent.Home].
type home struct {
	*run
	secret *secret
	writer string
	// loaded is the state that this run starts from, or nil.
	loaded *state.State
	// previous is written back with each save.
	previous []byte
	// skew is the saved [state.State.Skew].
	skew atomic.Int64
}

// openHome finds the state that belongs to the name, which may be "" for any.
func (r *run) openHome(ctx context.Context, name string) (*home, error) {
	secret, err := r.readSecret(ctx, StateSecret)
	if err != nil {
		return nil, err
	}
	h := &home{run: r, secret: secret, writer: names.Random()}
	content, _ := secret.content()
	if len(content) == 0 {
		return h, nil
	}
	const untouched = "; nothing was changed"
	if content[stateKey] == nil {
		return nil, invalid("%s is not muster's, or is damaged: it has no key %s", secret, stateKey).WithHint("delete it, or use another --namespace" + untouched)
	} else if uid := string(content[uidKey]); uid != "" && r.uid != "" && uid != r.uid {
		return nil, invalid("%s was made in another cluster, whose kube-system has the UID %.40q", secret, uid).
			WithHint("delete it and %s to join as a new cluster; or, if this cluster replaces that one, remove its key %s"+untouched, api.HubSecret, uidKey)
	}
	current, err := state.Decode(content[stateKey], secret.String())
	if err == nil && !whole(current) {
		err = state.Damaged(secret.String())
	}
	if err != nil {
		return nil, invalid("%v", err).WithHint("the cluster keeps its name if you delete only that Secret" + untouched)
	}
	previous, _ := state.Decode(content[previousKey], "") // nil if there is none
	currentIsWorse := worth(previous) > worth(current)
	fits := func(s *state.State) bool {
		// A name that the grant gave is not the flag's to change.
		return s != nil && (name == "" || s.Name == name || s.Member.Name == name || len(s.Held) > 0 && s.Name != s.Member.Name)
	}
	switch {
	case fits(previous) && (currentIsWorse || !fits(current)):
		h.loaded, h.previous = previous, content[stateKey]
	case fits(current):
		h.loaded, h.previous = current, content[previousKey]
	case currentIsWorse:
		h.previous = content[previousKey]
	default:
		h.previous = content[stateKey]
	}
	if h.loaded == nil && current.Joined() {
		r.log.Warn("--name has changed, so the cluster registers anew; the old member stays until it is forgotten", "old", current.Member.Name, "new", name)
	}
	if h.loaded != nil {
		h.skew.Store(int64(h.loaded.Skew))
	}
	return h, nil
}

// worth orders states by what would be lost with them.
func worth(s *state.State) int {
	switch {
	case s == nil:
		return 0
	case len(s.Held) > 0:
		return 3
	case s.Joined():
		return 2
	}
	return 1 // its key may be a member's all the same, if an answer was lost
}

// whole reports whether the state's key, if it is in the state, is the one that it says.
func whole(s *state.State) bool {
	key, err := agent.SoftwareKeys{}.Open(s.Key)
	if err != nil {
		return tpm.DeviceOf(s.Key) != ""
	}
	id, err := pki.KeyID(key.Public())
	return err == nil && id == s.KeyID
}

// Load implements [agent.Home].
func (h *home) Load() (*state.State, error) { return h.loaded, nil }

// Save implements [agent.Home].
func (h *home) Save(s *state.State) error {
	encoded, err := s.Encode()
	if err != nil {
		return err
	}
	content := data{stateKey: encoded, writerKey: []byte(h.writer)}
	if h.previous != nil {
		content[previousKey] = h.previous
	}
	if h.uid != "" {
		content[uidKey] = []byte(h.uid)
	}
	h.skew.Store(int64(s.Skew))
	_, err = h.write(h.secret, content)
	return err
}

// serverNow returns the time by the muster server's clock.
func (h *home) serverNow() time.Time { return time.Now().Add(time.Duration(h.skew.Load())) }

// write ends the run if the Secret has changed under it.
func (r *run) write(s *secret, content data) (changed bool, err error) {
	changed, err = s.write(r.ctx, content, r.pin.String())
	if errors.Is(err, errChanged) {
		r.end(err)
	}
	return changed, err
}
