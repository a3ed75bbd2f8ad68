package roster

import (
	"context"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// KeyRotations replaces the keys of active members. A rotation has three steps:
//
//  1. An administrator's request is stored in the member's record, and each sync tells the agent about it.
//  2. The agent calls with a new key that the old key has endorsed (newkey.go). The old key is then barred for ever.
//  3. The agent renews all certificates, and reports that in a sync. The old certificates are refused soon afterwards.
//
// A copy of the machine's disk has the old key too, and may take step 2 first. The server cannot tell the two machines
// apart. It therefore treats the old key like a state directory that is out of date: the key gets nothing, but its
// agent can offer a new key, which locks the member. That ends when an administrator approves a key of the member.
//
// A rotation does not go through admitter.check. The new key gets only what the old key had, so a refusal would
// protect nothing, and would leave the old key valid.
type KeyRotations struct {
	roster *Roster
}

// The details of the audit entries. A replay after a restore parses them, so they must not change.
const (
	keyDetail      = "id %s, key %s"
	rotationDetail = "id %s, old key %s, new key %s"
)

// Request asks a member's agent to replace its key. It changes nothing while an earlier request waits.
func (k KeyRotations) Request(
	ctx context.Context, actor string, request api.MemberRotationRequest,
) (*api.Outcome, error) {
	r := k.roster
	return r.runCommand(ctx, request.Name, func(tx *ledger.Tx, m *records.Member, outcome *api.Outcome) error {
		if err := checkRotatable(m); err != nil {
			return err
		}
		if m.HasOldAgent() {
			outcome.Warnings = append(outcome.Warnings, "the agent of member "+m.Name+" is too old to rotate its key; "+
				"the request stays pending until you upgrade that agent")
		}
		if m.Output == api.OutputK3s {
			outcome.Warnings = append(outcome.Warnings,
				"k3s issues its own certificates, and a rotation does not replace those")
		}
		if m.KeyRotation.IsRequested() {
			return nil
		}

		outcome.Changed = true
		return r.registry.requestKeyRotation(tx, m, actor)
	})
}

func checkRotatable(m *records.Member) error {
	refusal := api.Errorf(api.CodeBlocked,
		"member %s is %s, and only the key of an active member can be rotated", m.Name, m.State)
	switch m.State {
	case api.StateActive:
		return nil
	case api.StateLocked:
		return refusal.WithHint("unlocking the member replaces its key; see docs/how-to/unlock-a-member.md")
	case api.StatePending:
		return refusal.WithHint("approve the member first, or run `muster deny %s`", m.Name)
	}
	return refusal
}

func (r *registry) requestKeyRotation(tx *ledger.Tx, m *records.Member, actor string) error {
	m.KeyRotation.RequestedAt = tx.Now()
	m.KeyRotation.RequestedBy = actor
	return r.save(tx, m, actor, audit.RequestKeyRotation, fmt.Sprintf(keyDetail, m.ID, m.Key))
}

// rotateKey gives the member another key, and bars the old key. run is the agent process that holds both keys.
func (r *registry) rotateKey(
	tx *ledger.Tx, m *records.Member, key api.KeyID, run, actor string,
) (*records.Member, error) {
	rotated := m.WithRotatedKey(key, run, tx.Now())
	if err := r.save(tx, rotated, actor, audit.RotateKey, fmt.Sprintf(rotationDetail, m.ID, m.Key, key)); err != nil {
		return nil, err
	}
	markKeyRotated(tx, rotated, m.Key)
	return rotated, nil
}

// markKeyRotated bars a key that the member's latest rotation has replaced. Call it after [registry.save].
func markKeyRotated(tx *ledger.Tx, m *records.Member, key api.KeyID) {
	rotated := &records.RotatedKey{MemberID: m.ID, Count: m.KeyRotation.Count}
	records.Keys.Put(tx, string(key), &records.Holder{Member: m.Name, Gone: api.CodeReplaced, Rotated: rotated})
}

// confirmKey records that an administrator has compared the member's key with the real machine's.
func (r *registry) confirmKey(tx *ledger.Tx, m *records.Member, actor string) error {
	m.KeyRotation.Confirmed = m.KeyRotation.Count
	return r.save(tx, m, actor, audit.ConfirmKey, fmt.Sprintf(keyDetail, m.ID, m.Key))
}

// disputedBy returns the member that the holder of a key may still lock, if a rotation has replaced that key.
// Otherwise it returns nil.
func disputedBy(tx *ledger.Tx, holder *records.Holder) *records.Member {
	if holder == nil || holder.Rotated == nil {
		return nil
	}
	if m := records.MemberNamed(tx, holder.Member); m.MayDispute(*holder.Rotated) {
		return m
	}
	return nil
}

// rotatedKeyError returns the refusal for a key that a rotation has replaced.
func rotatedKeyError(tx *ledger.Tx, holder *records.Holder) error {
	m := records.MemberNamed(tx, holder.Member)
	switch {
	case m.MayDispute(*holder.Rotated):
		// This refusal does not lock the member, because the request may have been delayed until after the rotation.
		return api.Errorf(api.CodeStale, "the key of member %s was rotated, and this machine has the old key: "+
			"two machines had that key, or this state directory was restored from a backup", m.Name)
	case m.State == api.StateRevoked && m.ID == holder.Rotated.MemberID:
		return authz.RevokedError(m.Name)
	}
	return api.Errorf(api.CodeReplaced, "the key of member %s was rotated, and this machine has the old key", m.Name).
		WithHint("to join again, remove the agent's state directory")
}
