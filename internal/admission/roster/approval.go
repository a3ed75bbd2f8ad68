package roster

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// minFingerprintLength is enough digits that nobody can make a second key that matches them.
const minFingerprintLength = 16

// Approve activates a pending member, or a key that waits on a member. Approving an active key changes nothing, except
// that its fingerprint confirms a key which came from a rotation.
func (r *Roster) Approve(ctx context.Context, actor string, request api.DecisionRequest) (*api.Outcome, error) {
	if request.Invitee != (api.Invitee{}) {
		return nil, api.Errorf(api.CodeInvalid, "an approval takes no invitee, because invitations need no approval").
			WithHint("name the waiting key by its fingerprint")
	}

	facts := newLookup(r.cluster)
	return r.runCommand(ctx, request.Name, func(tx *ledger.Tx, m *records.Member, outcome *api.Outcome) error {
		visible := visiblePart(tx, m)
		hasCandidates := len(visible.Candidates) > 0
		meansOwnKey := matches(m.Key, request.Fingerprint) || (request.Fingerprint == "" && !hasCandidates)
		if m.State == api.StateActive && meansOwnKey {
			if request.Fingerprint == "" || m.KeyRotation.IsConfirmed() {
				return nil
			}
			outcome.Changed = true
			outcome.Fingerprints = []string{m.Fingerprint}
			return r.registry.confirmKey(tx, m, actor)
		}

		chosen, err := chooseWaiting(visible, request.Fingerprint)
		if err != nil {
			return err
		}
		if len(chosen) > 1 {
			return ambiguousError(m, chosen, "approve")
		}
		c := chosen[0]

		outcome.Changed = true
		outcome.Fingerprints = []string{c.Fingerprint}
		if c.Copy && request.Fingerprint == "" {
			outcome.Warnings = []string{"two machines held the old key, and only one has offered a new one: " +
				"if the right machine's agent does not show " + c.Fingerprint + ", run `muster revoke " + m.Name + "`"}
		}

		app := &application{Candidate: c, place: m, facts: facts, acceptNode: request.AcceptNode}
		_, err = r.admitter.activate(tx, app, actor, audit.Approve)
		return err
	})
}

// Deny removes the keys that wait on a name. If no key waits, it withdraws the name's invitation. Denying a machine
// that was never admitted frees the name. Denying a member that has been active, and needs approval again, revokes it.
//
// A request that has an invitee only withdraws the invitation for that machine.
func (r *Roster) Deny(ctx context.Context, actor string, request api.DecisionRequest) (*api.Outcome, error) {
	hasInvitee := request.Invitee != (api.Invitee{})
	if hasInvitee && request.Fingerprint != "" {
		return nil, api.Errorf(api.CodeInvalid, "a denial takes either an invitee or a fingerprint, but not both").
			WithHint("withdraw the invitation and deny the key in separate requests")
	}

	return r.runCommand(ctx, request.Name, func(tx *ledger.Tx, m *records.Member, outcome *api.Outcome) error {
		outcome.Changed = true
		visible := visiblePart(tx, m)
		if hasInvitee {
			if err := checkInvitee(visible, request.Invitee); err != nil {
				return err
			}
			return r.registry.withdrawInvitation(tx, m, actor, audit.Deny)
		}
		if visible.Invitation != nil && len(visible.Waiting()) == 0 && request.Fingerprint == "" {
			outcome.Warnings = []string{"only the invitation for " + m.Name + " was withdrawn"}
			return r.registry.withdrawInvitation(tx, m, actor, audit.Deny)
		}

		chosen, err := chooseWaiting(visible, request.Fingerprint)
		if err != nil {
			return err
		}
		if m.State == api.StateLocked {
			if len(chosen) > 1 {
				return ambiguousError(m, chosen, "deny") // One of these keys belongs to the right machine.
			}
			outcome.Warnings = []string{"member " + m.Name + " stays locked, and the certificates of its old key " +
				"work on every machine that has them, until you approve another key or revoke it"}
		}
		return r.registry.deny(tx, chosen, actor, outcome)
	})
}

// checkInvitee returns an error unless the name has an open invitation for the machine.
func checkInvitee(m *records.Member, expected api.Invitee) error {
	i := m.Invitation
	if i == nil {
		return api.Errorf(api.CodeBlocked, "the name %s has no open invitation", m.Name).
			WithHint("it may have been used or withdrawn: see `muster describe member %s`", m.Name)
	}
	if expected != (api.Invitee{Grant: i.Grant, Ticket: i.Ticket, Subject: i.Subject}) {
		return api.Errorf(api.CodeBlocked, "the invitation to the name %s is now for another machine", m.Name).
			WithHint("see `muster describe member %s`", m.Name)
	}
	return nil
}

// deny removes keys that wait on the outcome's member. The member's own key is first in the list and is removed last,
// because that frees the name.
func (r *registry) deny(tx *ledger.Tx, keys []records.Candidate, actor string, outcome *api.Outcome) error {
	name := outcome.Name
	for _, c := range slices.Backward(keys) {
		outcome.Fingerprints = append(outcome.Fingerprints, c.Fingerprint)

		m := records.MemberNamed(tx, name)
		if c.Key == m.Key && m.Admitted {
			outcome.Warnings = append(outcome.Warnings, "member "+name+" had been active, so it is now revoked")
			return r.revoke(tx, m, actor, "")
		}
		if err := r.removeWaiting(tx, m, c, actor, audit.Deny); err != nil {
			return err
		}
		markKeysGone(tx, name, api.CodeDenied, string(c.Key))
	}
	return nil
}

// chooseWaiting returns the waiting key that has the fingerprint. Without a fingerprint, it returns every waiting key.
// It never returns an empty list.
func chooseWaiting(m *records.Member, fingerprint string) ([]records.Candidate, error) {
	waiting := m.Waiting()
	switch {
	case fingerprint != "" && len(fingerprint) < minFingerprintLength:
		return nil, api.Errorf(api.CodeInvalid, "a fingerprint has %d or more digits", minFingerprintLength)
	case m.State == api.StateRevoked:
		return nil, authz.RevokedError(m.Name)
	case len(waiting) == 0 && m.State == api.StateLocked:
		return nil, api.Errorf(api.CodeBlocked, "member %s is locked, and no new key waits on it yet", m.Name).
			WithHint("run the agent on the right machine: it offers a new key, and shows its fingerprint; "+
				"if that key was denied, remove the agent's state directory, and join with `%s`",
				inviteCommand(m.Name, m.AsCandidate(), "--replace"))
	case len(waiting) == 0:
		return nil, api.Errorf(api.CodeBlocked,
			"member %s is %s, and no new key is waiting for approval", m.Name, m.State).
			WithHint("`muster revoke` ends a member's access, and `muster forget` frees its name")
	case fingerprint == "":
		return waiting, nil
	}

	for _, c := range waiting {
		if matches(c.Key, fingerprint) {
			return []records.Candidate{c}, nil
		}
	}
	return nil, api.Errorf(api.CodeBlocked, "no key with fingerprint %.70q waits on member %s; the waiting keys are %s",
		fingerprint, m.Name, listFingerprints(waiting)).
		WithHint("if the machine that you mean shows none of these, another machine is asking for its name")
}

func ambiguousError(m *records.Member, waiting []records.Candidate, command string) error {
	return api.Errorf(api.CodeBlocked,
		"%d keys wait on member %s, with the fingerprints %s", len(waiting), m.Name, listFingerprints(waiting)).
		WithHint("see which fingerprint the right machine's agent shows, "+
			"and run `muster %s %s --fingerprint FINGERPRINT`", command, m.Name)
}

func matches(key api.KeyID, fingerprint string) bool {
	return len(fingerprint) >= minFingerprintLength && strings.HasPrefix(string(key), strings.ToLower(fingerprint))
}

func listFingerprints(waiting []records.Candidate) string {
	var all []string
	for _, c := range waiting {
		all = append(all, c.Fingerprint)
	}
	return strings.Join(all, ", ")
}
