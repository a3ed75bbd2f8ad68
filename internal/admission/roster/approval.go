package roster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// pendingLife is how long a machine that brought evidence waits for
	// approval. It spans a weekend.
	pendingLife = 72 * time.Hour
	// minFingerprint is too many digits for anyone to make a key that matches them.
	minFingerprint = 16
)

// act runs an administrator's act on an existing member.
func (r *Roster) act(ctx context.Context, name string, decide func(*ledger.Tx, *member, *api.Outcome) error) (*api.Outcome, error) {
	var outcome *api.Outcome
	err := r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, name)
		if !m.exists() {
			return notFound("member", name)
		}
		outcome = &api.Outcome{Name: name}
		return decide(tx, m, outcome)
	})
	if err != nil {
		return nil, err
	}
	return outcome, nil
}

// Approve activates a pending member, or a key that waits on a member.
// Approving what is already active changes nothing.
func (r *Roster) Approve(ctx context.Context, actor string, req api.DecisionRequest) (outcome *api.Outcome, err error) {
	cluster := &lookup{roster: r}
	approve := func(tx *ledger.Tx, m *member, outcome *api.Outcome) error {
		if m.State == api.StateActive && (req.Fingerprint == "" && len(m.Candidates) == 0 || matches(m.Key, req.Fingerprint)) {
			return nil
		}
		chosen, err := m.choose(req.Fingerprint)
		if err != nil {
			return err
		}
		if len(chosen) > 1 {
			return ambiguous(m, chosen, "approve")
		}
		c := chosen[0]
		outcome.Changed, outcome.Fingerprints = true, []string{c.Fingerprint}
		if c.Copy && req.Fingerprint == "" {
			outcome.Warnings = []string{"two machines held the old key, and only one has offered a new one: if the right machine's agent does not show " + c.Fingerprint + ", run `muster revoke " + m.Name + "`"}
		}
		app := &application{Candidate: c, place: m, cluster: cluster, acceptNode: req.AcceptNode}
		_, err = r.activate(tx, app, actor, audit.Approve)
		return err
	}
	err = cluster.run(ctx, func() error {
		outcome, err = r.act(ctx, req.Name, approve)
		return err
	})
	return outcome, err
}

// Deny turns away the keys that wait on a name, or if there are none, withdraws
// its invitation. A machine that was never
// admitted leaves the name free; a member that waits for approval again is revoked.
func (r *Roster) Deny(ctx context.Context, actor string, req api.DecisionRequest) (*api.Outcome, error) {
	return r.act(ctx, req.Name, func(tx *ledger.Tx, m *member, outcome *api.Outcome) error {
		outcome.Changed = true
		if m.Invitation != nil && len(m.waiting()) == 0 && req.Fingerprint == "" {
			outcome.Warnings = []string{"no key waited, so the invitation to " + m.Name + " was withdrawn"}
			return r.withdraw(tx, m, actor, audit.Deny)
		}
		chosen, err := m.choose(req.Fingerprint)
		if err != nil {
			return err
		}
		if m.State == api.StateLocked {
			if len(chosen) > 1 {
				return ambiguous(m, chosen, "deny") // one of them is the right machine's
			}
			outcome.Warnings = []string{"member " + m.Name + " stays locked, and the certificates of its old key work on every machine that has them, until you approve another key or revoke it"}
		}
		for _, c := range slices.Backward(chosen) {
			outcome.Fingerprints = append(outcome.Fingerprints, c.Fingerprint)
			if m = recordOf(tx, m.Name); c.Key == m.Key && m.Admitted {
				outcome.Warnings = append(outcome.Warnings, "member "+m.Name+" had been active, so it is now revoked")
				return r.revoke(tx, m, actor)
			}
			if err := r.turnAway(tx, m, c, actor, audit.Deny); err != nil {
				return err
			}
			dismiss(tx, m.Name, api.CodeDenied, string(c.Key))
		}
		return nil
	})
}

// choose returns the waiting key with the fingerprint, or without one, all.
func (m *member) choose(fingerprint string) ([]api.Candidate, error) {
	waiting := m.waiting()
	switch {
	case fingerprint != "" && len(fingerprint) < minFingerprint:
		return nil, api.Errorf(api.CodeInvalid, "a fingerprint has %d or more digits", minFingerprint)
	case m.State == api.StateRevoked:
		return nil, revokedError(m.Name)
	case len(waiting) == 0 && m.State == api.StateLocked:
		return nil, api.Errorf(api.CodeBlocked, "member %s is locked, and no new key waits on it yet", m.Name).
			WithHint("run the agent on the right machine: it offers a new key, and shows its fingerprint; if that was denied, remove its state directory, and join with `%s`", inviteCommand(m.Name, m.asCandidate()))
	case len(waiting) == 0:
		return nil, api.Errorf(api.CodeBlocked, "member %s is %s, and no key waits on it", m.Name, m.State).
			WithHint("`muster revoke` shuts a member out, and `muster forget` frees its name")
	case fingerprint == "":
		return waiting, nil
	}
	if i := slices.IndexFunc(waiting, func(c api.Candidate) bool { return matches(c.Key, fingerprint) }); i >= 0 {
		return waiting[i : i+1], nil
	}
	return nil, api.Errorf(api.CodeBlocked, "no key with fingerprint %.70q waits on member %s; there is %s", fingerprint, m.Name, listFingerprints(waiting)).
		WithHint("if the machine that you mean shows none of these, another is asking for its name")
}

func ambiguous(m *member, waiting []api.Candidate, verb string) error {
	return api.Errorf(api.CodeBlocked, "%d keys wait on member %s, with the fingerprints %s", len(waiting), m.Name, listFingerprints(waiting)).
		WithHint("see which the right machine's agent shows, and run `muster %s %s --fingerprint FINGERPRINT`", verb, m.Name)
}

func matches(key api.KeyID, fingerprint string) bool {
	return len(fingerprint) >= minFingerprint && strings.HasPrefix(string(key), strings.ToLower(fingerprint))
}

func listFingerprints(waiting []api.Candidate) string {
	var all []string
	for _, c := range waiting {
		all = append(all, c.Fingerprint)
	}
	return strings.Join(all, ", ")
}

// turnAway removes one waiting key that was never admitted. If it is the
// member's own, the name is free again: the agents of other keys that waited
// on it find themselves unknown, and join anew with their evidence.
func (r *Roster) turnAway(tx *ledger.Tx, m *member, c api.Candidate, actor string, action audit.Action) error {
	if c.Key != m.Key {
		m.Candidates = slices.DeleteFunc(m.Candidates, func(other api.Candidate) bool { return other.Key == c.Key })
		return r.change(tx, m, actor, action, describe(c))
	}
	return r.change(tx, m.vacatedForInvitee(tx.Now()), actor, action, describe(c))
}

func (r *Roster) expireWaiting(ctx context.Context, now time.Time) error {
	due := queue{}
	err := r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, q := range queues.Scan(tx, "") {
			for key, entry := range *q {
				if now.Sub(entry.Since) > pendingLife {
					due[key] = entry
				}
			}
		}
		return nil
	})
	for key, entry := range due {
		err = errors.Join(err, r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
			m := recordOf(tx, entry.Member)
			if c, waits := m.queued()[key]; waits {
				return r.turnAway(tx, m, c, audit.ActorServer, audit.Expire)
			}
			return nil
		}))
	}
	return err
}
