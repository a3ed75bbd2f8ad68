package roster

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// goneMemory is how long the agent of a denied or replaced key is told so.
// After that, it is a stranger like any other.
const goneMemory = 90 * 24 * time.Hour

// whoIs returns the member that has the key or that it waits on, nil for a key
// that is unknown, and the refusal for one that is barred.
func whoIs(tx *ledger.Tx, key api.KeyID) (*member, error) {
	h := keys.Get(tx, string(key))
	if h == nil {
		return nil, nil
	}
	const anew = "to join anew, remove the agent's state directory"
	switch h.Gone {
	case api.CodeDenied:
		return nil, api.Errorf(api.CodeDenied, "an administrator denied this machine the name %s", h.Member).WithHint(anew)
	case api.CodeReplaced:
		return nil, api.Errorf(api.CodeReplaced, "this machine was replaced: another key is now member %s", h.Member).WithHint(anew)
	case api.CodeReleased:
		return nil, api.Errorf(api.CodeReleased, "node %s was released, and the cluster now renews its certificate", h.Member).WithHint("run `muster agent uninstall`")
	case api.CodeRevoked:
		return nil, api.Errorf(api.CodeRevoked, "member %s was revoked while this machine waited to take its place", h.Member).WithHint(anew)
	}
	m := members.Get(tx, h.Member)
	if m != nil && m.State == api.StateRevoked {
		return nil, revokedError(m.Name)
	}
	return m, nil
}

// knownMember is [whoIs] for a call that a stranger may not make.
func knownMember(tx *ledger.Tx, key api.KeyID) (*member, error) {
	m, err := whoIs(tx, key)
	if m == nil && err == nil {
		err = unknownMember()
	}
	return m, err
}

func unknownMember() error {
	return api.Errorf(api.CodeUnknownMember, "the server has no member with this key").WithHint("join, with a ticket")
}

// dismiss remembers why keys are no longer a member's, or no longer wait.
func dismiss(tx *ledger.Tx, name string, why api.Code, gone ...string) {
	for _, key := range gone {
		if key != "" {
			keys.Put(tx, key, &holder{Member: name, Gone: why, Expires: tx.Now().Add(goneMemory)})
		}
	}
}

func revokedError(name string) error {
	return api.Errorf(api.CodeRevoked, "member %s is revoked, and its name, key and subject are barred", name).
		WithHint("to let the machine join again, run `muster forget %s`", name)
}

// Standing is what those who act on the roster's decisions need of one name. It is never changed once made.
type Standing struct {
	Name, ID, Grant string
	Role            api.Role
	State           api.State
	// Admitted is whether the member was ever active.
	Admitted   bool
	Key        api.KeyID
	Candidates []api.KeyID
	// Unlocks counts how often the member's key was replaced because of a copy.
	Unlocks int
	// Run is that of the agent which synced last.
	Run string

	// copies are those of the candidates that a locked member's machines offered.
	copies    []api.KeyID
	reason    string
	suspended bool

	// The rest changes with each sync, which is no change of standing.
	history      history
	sendsProof   bool
	restored     bool
	syncInterval time.Duration
	absence      absence
	evidence     evidenceState
	// overdue and expires are for the census.
	overdue, expires time.Time
}

func (m *member) standing() *Standing {
	s := &Standing{
		Name: m.Name, ID: m.ID, Grant: m.Grant, Role: m.Role, State: m.State, Admitted: m.Admitted,
		Key: m.Key, Unlocks: m.Unlocks, Run: m.Run, reason: m.Reason, suspended: m.suspended(),
		history: m.History, sendsProof: m.SendsProof, restored: m.Amnesty.awaitsSync(), syncInterval: m.hearsay(),
		absence: m.absence(), evidence: m.evidenceState(),
	}
	for _, c := range m.Candidates {
		s.Candidates = append(s.Candidates, c.Key)
		if c.Copy {
			s.copies = append(s.copies, c.Key)
		}
	}
	return s
}

// Of returns where a key stands under this name, and false if it has no part in it.
func (s *Standing) Of(key api.KeyID) (api.State, bool) {
	if slices.Contains(s.Candidates, key) {
		return "candidate", true
	}
	return s.State, key == s.Key && s.State != api.StateRevoked
}

// isMachineKey reports whether the key is an admitted member's own, or one that its machines have offered.
func (s *Standing) isMachineKey(key api.KeyID) bool {
	return s.Admitted && (key == s.Key || slices.Contains(s.copies, key))
}

func (s *Standing) unknownKeyError(key api.KeyID) error {
	if key == s.Key {
		return revokedError(s.Name)
	}
	return unknownMember()
}

func (s *Standing) pendingError(key api.KeyID) error {
	var e *api.Error
	switch {
	case slices.Contains(s.copies, key):
		e = api.Errorf(api.CodePending, "member %s is locked, because %s; "+
			"this machine's new key, with fingerprint %s, is pending approval", s.Name, s.reason, key.Short())
	case slices.Contains(s.Candidates, key):
		e = api.Errorf(api.CodePending, "this machine would replace member %s; "+
			"its key, with fingerprint %s, is pending approval", s.Name, key.Short())
	case s.reason != "":
		e = api.Errorf(api.CodePending, "member %s, with fingerprint %s, is pending approval: %s",
			s.Name, key.Short(), s.reason)
	default:
		e = api.Errorf(api.CodePending, "member %s, with fingerprint %s, is pending approval", s.Name, key.Short())
	}
	return e.WithHint("an administrator runs `muster approve %s --fingerprint %s`", s.Name, key.Short())
}

// KnowsKey reports whether a key is a member's, or was lately.
func KnowsKey(tx *ledger.Tx, key api.KeyID) bool { return keys.Get(tx, string(key)) != nil }

// StandingIn returns that of a name, for a transaction that must not outlast it.
func StandingIn(tx *ledger.Tx, name string) *Standing { return recordOf(tx, name).standing() }

func (s *Standing) equal(other *Standing) bool {
	return s.Name == other.Name && s.ID == other.ID && s.Grant == other.Grant && s.State == other.State &&
		s.Key == other.Key && s.Run == other.Run && s.suspended == other.suspended &&
		slices.Equal(s.Candidates, other.Candidates) && slices.Equal(s.copies, other.copies)
}
