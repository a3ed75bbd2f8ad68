package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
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
		return nil, revokedError(m)
	}
	return m, nil
}

// knownMember is [whoIs] for a call that a stranger may not make.
func knownMember(tx *ledger.Tx, key api.KeyID) (*member, error) {
	m, err := whoIs(tx, key)
	if m == nil && err == nil {
		err = api.Errorf(api.CodeUnknownMember, "the server has no member with this key").WithHint("join, with a ticket")
	}
	return m, err
}

// activeMember returns the member that may sync with the key. A key that waits
// takes its member's place here, if it now may do so without approval.
func (r *Roster) activeMember(tx *ledger.Tx, key api.KeyID) (*member, error) {
	m, err := knownMember(tx, key)
	if err != nil {
		return nil, err
	}
	if c, waits := m.candidate(key); waits {
		if !r.mayTakeOver(tx, m, c) {
			return nil, pendingError(m, key)
		}
		if m, err = r.seat(tx, m, c, api.StateActive, "key/"+string(key), audit.Replace); err != nil {
			return nil, err
		}
	}
	switch m.State {
	case api.StatePending:
		return nil, pendingError(m, key)
	case api.StateLocked:
		return nil, lockedError(m)
	}
	return m, nil
}

// dismiss remembers why keys are no longer a member's, or no longer wait.
func dismiss(tx *ledger.Tx, name string, why api.Code, gone ...string) {
	for _, key := range gone {
		if key != "" {
			keys.Put(tx, key, &holder{Member: name, Gone: why, Expires: tx.Now().Add(goneMemory)})
		}
	}
}

func revokedError(m *member) error {
	return api.Errorf(api.CodeRevoked, "member %s is revoked, and its name, key and subject are barred", m.Name).
		WithHint("to let the machine join again, run `muster forget %s`", m.Name)
}

func lockedError(m *member) error {
	return api.Errorf(api.CodeLocked, "member %s is locked, because two machines use its key", m.Name)
}

func pendingError(m *member, key api.KeyID) error {
	var e *api.Error
	switch c, waits := m.candidate(key); {
	case c.Copy:
		e = api.Errorf(api.CodePending, "member %s is locked, because two machines use its key; this machine's new key, with fingerprint %s, is pending approval", m.Name, key.Short())
	case waits:
		e = api.Errorf(api.CodePending, "this machine would replace member %s; its key, with fingerprint %s, is pending approval", m.Name, key.Short())
	case m.Reason != "":
		e = api.Errorf(api.CodePending, "member %s, with fingerprint %s, is pending approval: %s", m.Name, key.Short(), m.Reason)
	default:
		e = api.Errorf(api.CodePending, "member %s, with fingerprint %s, is pending approval", m.Name, key.Short())
	}
	return e.WithHint("an administrator runs `muster approve %s --fingerprint %s`", m.Name, key.Short())
}

// Standing is what those who act on the roster's decisions need of one name.
type Standing struct {
	Name, ID, Grant string
	State           api.State
	Key             api.KeyID
	Candidates      []api.KeyID
	// Run is that of the agent which synced last.
	Run string
	// copies are those of the candidates that a locked member's machines offered.
	copies []api.KeyID
	// overdue and expires are for the census. A change in them is no change of standing.
	overdue, expires time.Time
}

func (m *member) standing() Standing {
	s := Standing{Name: m.Name, ID: m.ID, Grant: m.Grant, State: m.State, Key: m.Key, Run: m.Run}
	for _, c := range m.Candidates {
		if s.Candidates = append(s.Candidates, c.Key); c.Copy {
			s.copies = append(s.copies, c.Key)
		}
	}
	return s
}

// Of returns where a key stands under this name, and false if it has no part in it.
func (s Standing) Of(key api.KeyID) (api.State, bool) {
	if slices.Contains(s.Candidates, key) {
		return "candidate", true
	}
	return s.State, key == s.Key && s.State != api.StateRevoked
}

// KnowsKey reports whether a key is a member's, or was lately.
func KnowsKey(tx *ledger.Tx, key api.KeyID) bool { return keys.Get(tx, string(key)) != nil }

// StandingIn returns that of a name, for a transaction that must not outlast it.
func StandingIn(tx *ledger.Tx, name string) Standing { return recordOf(tx, name).standing() }

// StandingOf returns the standing of the name that a key has, or waits for.
func (r *Roster) StandingOf(ctx context.Context, key api.KeyID) (s Standing, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		m, err := knownMember(tx, key)
		if err == nil {
			s = m.standing()
		}
		return err
	})
	return s, err
}

func (s Standing) equal(other Standing) bool {
	return s.Name == other.Name && s.ID == other.ID && s.Grant == other.Grant && s.State == other.State && s.Key == other.Key && s.Run == other.Run &&
		slices.Equal(s.Candidates, other.Candidates) && slices.Equal(s.copies, other.copies)
}
