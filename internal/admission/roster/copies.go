package roster

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const lockedReason = "two machines use its key"

// lock records that two machines use the member's key. A member that needed approval already still does.
func (r *Roster) lock(tx *ledger.Tx, m *member) error {
	reason := lockedReason
	if m.suspended() {
		m.Suspended = true
		reason += ", and " + m.Reason
	}
	m.State, m.Reason, m.ContactAt = api.StateLocked, reason, tx.Now()
	return r.change(tx, m, m.object(), audit.Lock, lockedReason)
}

// Offer has a new key wait on the member whose key made the call, and locks
// that member: only an agent that knows of a copy makes an offer.
func (r *Roster) Offer(ctx context.Context, key api.KeyID, req api.OfferRequest) error {
	if !req.Key.Valid() {
		return api.Errorf(api.CodeInvalid, "the offered key's ID must be 64 hex digits")
	}
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		old, offered := keys.Get(tx, string(key)), keys.Get(tx, string(req.Key))
		if old != nil && offered != nil && old.Member == offered.Member && key != req.Key {
			return nil // this is a repeat, and the new key will learn how it fared
		}
		m, err := knownMember(tx, key)
		if err != nil {
			return err
		}
		if m.Key != key || !m.Admitted {
			return m.standing().pendingError(key)
		}
		if offered != nil {
			return api.Errorf(api.CodeInvalid, "the offered key is not a new one")
		}

		g, err := r.grant(tx, m.Grant)
		if err != nil {
			return err
		}
		if err := r.noteContact(tx, m, r.termsAt(tx, g)); err != nil {
			return err
		}
		if m.State != api.StateLocked {
			if err := r.lock(tx, m); err != nil {
				return err
			}
		}
		// Only a locked member has offered keys, so a full list cannot undo a lock that was just made.
		c := m.asCandidate()
		c.Key, c.Fingerprint, c.Copy, c.Since = req.Key, req.Key.Short(), true, tx.Now()
		return r.addCandidate(tx, m, c, m.object())
	})
}
