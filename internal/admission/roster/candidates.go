package roster

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// A replacement and a copy end the same way: a new key waits on a member as a
// candidate, until it is activated in the member's place or turned away.

// maxCandidates limits the keys that wait on one member with evidence, and again
// the keys that its own machines offer. So neither kind can crowd out the other.
const maxCandidates = 8

func (m *member) candidate(key api.KeyID) (api.Candidate, bool) {
	if i := slices.IndexFunc(m.Candidates, func(c api.Candidate) bool { return c.Key == key }); i >= 0 {
		return m.Candidates[i], true
	}
	return api.Candidate{}, false
}

// asCandidate describes the member's own machine.
func (m *member) asCandidate() api.Candidate {
	c := api.Candidate{
		Key: m.Key, Fingerprint: m.Fingerprint, Name: m.Name, Grant: m.Grant,
		Evidence: m.Evidence, Issuer: m.Issuer, Subject: m.Subject, Attested: m.Attested, Claims: m.Claims,
		ControlPlane: m.ControlPlane, Since: m.JoinedAt,
	}
	if !m.Admitted && len(m.Certificates) > 0 { // only a pending adoption has a certificate
		c.Adopted, c.NodeUID = new(m.Certificates[0]), m.AdoptedNode
	}
	return c
}

// waiting returns every key that an approval of this name could mean.
func (m *member) waiting() []api.Candidate {
	if m.State == api.StatePending {
		return append([]api.Candidate{m.asCandidate()}, m.Candidates...)
	}
	return slices.Clone(m.Candidates)
}

func (r *Roster) addCandidate(tx *ledger.Tx, m *member, c api.Candidate, actor string) error {
	alike := 0
	for _, other := range m.Candidates {
		if other.Copy == c.Copy {
			alike++
		}
	}
	if alike >= maxCandidates {
		return api.Errorf(api.CodeRateLimited, "%d keys already wait to take the place of member %s", alike, m.Name).
			WithHint("an administrator sees them with `muster describe member %s`, and can run `muster deny %[1]s`", m.Name)
	}
	m.Candidates = append(m.Candidates, c)
	return r.change(tx, m, actor, audit.Wait, describe(c))
}

func describe(c api.Candidate) string {
	return fmt.Sprintf("key %s, grant %s, %s subject %q", c.Key, c.Grant, c.Evidence, c.Subject)
}

// mayTakeOver reports whether a candidate needs no approval now.
func (r *Roster) mayTakeOver(tx *ledger.Tx, m *member, c api.Candidate) bool {
	if c.Copy {
		return false
	}
	if c.Name == m.Name && m.invites(c) {
		return true // it was invited while it waited
	}
	g, err := r.grant(tx, c.Grant)
	if err != nil || c.Grant != m.Grant || g.Spec.Replace != api.ReplaceAuto || m.State != api.StateActive {
		return false
	}
	sameMachine := subjectKey(c.Evidence, c.Issuer, c.Subject) == m.subjectKey()
	_, waited := m.candidate(c.Key)
	manual := g.Spec.Approval == api.ApprovalManual
	switch {
	case manual && !sameMachine:
		return false // nobody has approved this machine
	case manual && m.Role == api.RoleCluster && c.Name != m.Name:
		return false // nobody has approved this name
	case sameMachine && r.termsAt(tx, g).tooLongOffline(m.absence()):
		return false // a new key must not spare the machine the approval that maxOffline asks for
	case waited && c.Since.Before(g.evidenceChanged):
		return false // the present settings may not accept the evidence that it showed
	}
	switch r.presenceOf(m, tx.Now()) {
	case Present:
		return false
	case Expected:
		return !m.Stays
	case JustLeft:
		// A key that came while the member was there must not win by a blip.
		return !waited
	}
	return true
}

// takeOver has a key that waits take its member's place, if it may now do so
// without approval. It returns the member that the key then is, or still waits on.
func (r *Roster) takeOver(tx *ledger.Tx, m *member, key api.KeyID, cluster *lookup) (*member, error) {
	c, waits := m.candidate(key)
	if !waits || !r.mayTakeOver(tx, m, c) {
		return m, nil
	}
	app := &application{Candidate: c, place: m, cluster: cluster}
	next, err := r.activate(tx, app, "key/"+string(key), audit.Replace)
	if refusal, ok := errors.AsType[*api.Error](err); ok && !refusal.Code.Temporary() {
		// The grant or the cluster may change again, so the key goes on waiting.
		pending := api.Errorf(api.CodePending, "this machine cannot replace member %s now: %s", m.Name, refusal.Message)
		pending.Hint, pending.Private = refusal.Hint, refusal.Private
		return nil, pending
	}
	return next, err
}
