package spoke

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// These are the keys of the Secret that holds the state.
const (
	stateKey = "state.json"
	// previousKey holds the state that the cluster had under another name, so that a change of --name can be undone.
	previousKey = "previous.json"
	// uidKey holds the UID of kube-system, which reveals a Secret that was copied from another cluster.
	uidKey = "cluster-uid"
	// writerKey holds a value that is different for each session. So a save changes the Secret even if the state is the
	// same, and earlier sessions can no longer write.
	writerKey = "writer"
)

const nothingChanged = "; nothing was changed"

// stateStore implements [agent.StateStore] with the Secret [StateSecret].
type stateStore struct {
	secret     *secret
	write      writeFunc
	writerID   string
	clusterUID string

	// loaded is the state that the session starts from, or nil.
	loaded *state.State
	// previous is the value of previousKey, which each save writes back.
	previous []byte
	// skew is the latest [state.State.Skew]. The heartbeat reads it from another goroutine.
	skew atomic.Int64
}

// openStateStore reads the Secret, and loads the state that belongs to the name. The name "" matches any state.
func openStateStore(ctx context.Context, spoke *Spoke, name string) (*stateStore, error) {
	secret, err := readSecret(ctx, spoke, StateSecret)
	if err != nil {
		return nil, err
	}
	store := &stateStore{secret: secret, writerID: names.Random(), clusterUID: spoke.uid}

	data := secret.data()
	if len(data) == 0 {
		return store, nil
	}
	current, err := store.decodeCurrent(data)
	if err != nil {
		return nil, err
	}
	previous, _ := state.Decode(data[previousKey], "") // The result is nil if there is no usable previous state.

	var keyToKeep string
	store.loaded, keyToKeep = chooseState(name, current, previous)
	store.previous = data[keyToKeep]

	if store.loaded != nil {
		store.skew.Store(int64(store.loaded.Skew))
	} else if current.Joined() {
		spoke.log.Warn("--name has changed, so the cluster joins as a new member; "+
			"the old member stays until it is forgotten", "old", current.Member.Name, "new", name)
	}
	return store, nil
}

// decodeCurrent returns the state under stateKey. It refuses a Secret that is foreign, copied or damaged.
func (s *stateStore) decodeCurrent(data secretData) (*state.State, error) {
	if data[stateKey] == nil {
		return nil, invalid("%s is not muster's, or is damaged: it has no key %s", s.secret, stateKey).
			WithHint("delete it, or use another --namespace" + nothingChanged)
	}

	if uid := string(data[uidKey]); uid != "" && s.clusterUID != "" && uid != s.clusterUID {
		const hint = "delete it and %s to join as a new cluster; " +
			"or, if this cluster replaces the other cluster, remove its key %s" + nothingChanged
		return nil, invalid("%s was made in another cluster, whose kube-system has the UID %.40q", s.secret, uid).
			WithHint(hint, api.HubSecret, uidKey)
	}

	current, err := state.Decode(data[stateKey], s.secret.String())
	if err == nil && !hasIntactKey(current) {
		err = state.Damaged(s.secret.String())
	}
	if err != nil {
		return nil, invalid("%v", err).
			WithHint("the cluster keeps its name if you delete only that Secret" + nothingChanged)
	}
	return current, nil
}

// hasIntactKey reports whether the member key matches the state's KeyID. A key in a TPM is assumed to match.
func hasIntactKey(s *state.State) bool {
	key, err := agent.SoftwareKeys{}.Open(s.Key)
	if err != nil {
		return tpm.DeviceOf(s.Key) != ""
	}

	id, err := pki.KeyID(key.Public())
	return err == nil && id == s.KeyID
}

// chooseState decides which of the Secret's two states to run with. The previous state may be nil.
//
// It returns nil if the name matches neither state, and the cluster then joins as a new member. It also returns the key
// of the state to keep as the previous one. There is room for only one, so the state that has come further is kept. A
// few mistyped names in a row therefore do not lose the key of a working member.
func chooseState(name string, current, previous *state.State) (chosen *state.State, keyToKeep string) {
	previousIsFurther := joinStageOf(previous) > joinStageOf(current)

	switch {
	case matchesName(previous, name) && (previousIsFurther || !matchesName(current, name)):
		return previous, stateKey
	case matchesName(current, name):
		return current, previousKey
	case previousIsFurther:
		return nil, previousKey
	default:
		return nil, stateKey
	}
}

// matchesName reports whether an agent with this --name may use the state.
func matchesName(s *state.State, name string) bool {
	if s == nil {
		return false
	}

	// If the grant chose the member's name, --name has no effect, and so any value matches.
	namedByGrant := len(s.Held) > 0 && s.Name != s.Member.Name
	return name == "" || name == s.Name || name == s.Member.Name || namedByGrant
}

// joinStage says how far a state has come, and so how much would be lost with it.
type joinStage int

const (
	noState joinStage = iota
	// hasKey still has value: the key may be a member's, if the answer to its join was lost.
	hasKey
	hasJoined
	hasCertificate
)

func joinStageOf(s *state.State) joinStage {
	switch {
	case s == nil:
		return noState
	case len(s.Held) > 0:
		return hasCertificate
	case s.Joined():
		return hasJoined
	default:
		return hasKey
	}
}

// checkBelongsTo refuses a Secret that holds a member of another hub under any name, or the state of a machine.
func (s *stateStore) checkBelongsTo(hub *hubPins) error {
	data := s.secret.data()
	for _, key := range []string{stateKey, previousKey} {
		saved, err := state.Decode(data[key], "")
		if err == nil && saved.Joined() && !slices.ContainsFunc(saved.TrustedPins().Served, hub.has) {
			const hint = "leave out the ticket; or, to join this hub, use another --namespace, " +
				"or delete that Secret and %s" + nothingChanged
			return invalid("%s belongs to another hub than the ticket's, which has the pin %s",
				s.secret, hub.current).
				WithHint(hint, api.HubSecret)
		}
	}

	hasSynced := s.loaded != nil && s.loaded.Joined() && !s.loaded.SyncedAt.IsZero()
	if hasSynced && s.loaded.Plan.Role != api.RoleCluster {
		return invalid("%s has the state of a machine, not of a cluster", s.secret).
			WithHint("delete it" + nothingChanged)
	}
	return nil
}

// claimPendingRequest saves the loaded state again if it has an unanswered sync request, or a new member key.
//
// The process that saved the request may never have heard that the save succeeded. It could then save a different
// request in the same place after this session has sent the first one, and the server would see two histories. This
// save changes writerKey, so the other process can no longer write.
func (s *stateStore) claimPendingRequest() error {
	if s.loaded == nil || (s.loaded.Pending == nil && s.loaded.RotatingTo == "") {
		return nil
	}
	return s.Save(s.loaded)
}

// Load implements [agent.StateStore].
func (s *stateStore) Load() (*state.State, error) { return s.loaded, nil }

// Save implements [agent.StateStore].
func (s *stateStore) Save(current *state.State) error {
	encoded, err := current.Encode()
	if err != nil {
		return err
	}

	data := secretData{stateKey: encoded, writerKey: []byte(s.writerID)}
	if s.previous != nil {
		data[previousKey] = s.previous
	}
	if s.clusterUID != "" {
		data[uidKey] = []byte(s.clusterUID)
	}

	s.skew.Store(int64(current.Skew))
	_, err = s.write(s.secret, data)
	return err
}

// serverNow returns the time by the muster server's clock.
func (s *stateStore) serverNow() time.Time { return time.Now().Add(time.Duration(s.skew.Load())) }
