package roster

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const lockedReason = "two machines use its key"

// lock records that two machines use the member's key. A member that needed approval already still needs it.
func (r *registry) lock(tx *ledger.Tx, m *records.Member) error {
	if m.IsSuspended() {
		m.Suspended = true
		m.Reason = lockedReason + ", and " + m.Reason
	} else {
		m.Reason = lockedReason
	}

	m.State = api.StateLocked
	m.ContactAt = tx.Now()
	return r.save(tx, m, m.AuditName(), audit.Lock, lockedReason)
}

// suspend makes a member need approval again. A locked member stays locked.
func (r *registry) suspend(tx *ledger.Tx, m *records.Member, reason string) error {
	if m.State == api.StateLocked {
		m.Suspended = true
		m.Reason = lockedReason + ", and " + reason
	} else {
		m.State = api.StatePending
		m.Reason = reason
	}
	return r.save(tx, m, m.AuditName(), audit.Suspend, reason)
}

// Offer makes a new key wait on the member whose key made the call. It also locks that member, because an agent offers
// a new key only if it knows that its old key has been copied.
func (r *Roster) Offer(ctx context.Context, key api.KeyID, request api.OfferRequest) error {
	if !request.Key.Valid() {
		return api.Errorf(api.CodeInvalid, "the offered key's ID must be 64 hex digits")
	}

	return updateKeepingRefusals(ctx, r.config.Ledger.Update, func(tx *ledger.Tx) error {
		old, offered := records.Keys.Get(tx, string(key)), records.Keys.Get(tx, string(request.Key))
		if old != nil && offered != nil && old.Member == offered.Member && key != request.Key {
			return nil // The request is a retry. The agent learns the outcome when it calls with the new key.
		}

		m, err := offeringMember(tx, key, old)
		if err != nil {
			return err
		}
		if offered != nil {
			return api.Errorf(api.CodeInvalid, "the offered key is not a new one")
		}
		if err := records.CheckNotLoginKey(tx, request.Key); err != nil {
			return err
		}
		return r.acceptOffer(tx, m, authz.CallerIn(ctx, key), request.Key)
	})
}

// offeringMember returns the member for which a key may offer a successor. holder is the key's entry in the index.
func offeringMember(tx *ledger.Tx, key api.KeyID, holder *records.Holder) (*records.Member, error) {
	if m := disputedBy(tx, holder); m != nil {
		return m, nil
	}

	m, err := requireMember(tx, key)
	if err == nil && (m.Key != key || !m.Admitted) {
		return nil, authz.StandingOf(m).PendingError(key)
	}
	return m, err
}

// acceptOffer locks the member, and makes the offered key wait. from is the caller that has made the offer.
func (r *Roster) acceptOffer(tx *ledger.Tx, m *records.Member, from authz.Caller, offered api.KeyID) error {
	conditions, err := r.authorizer.conditions(tx, m)
	if err != nil {
		return err
	}
	// The offer may come from a key that a rotation has replaced. It needs the same boot as the member's own key.
	if err := checkBoot(tx, m, authz.Plan, authz.Caller{Key: m.Key, Quote: from.Quote}, conditions); err != nil {
		return err
	}
	if err := r.authorizer.recordContact(tx, m, conditions); err != nil {
		return err
	}
	if m.State != api.StateLocked {
		if err := r.registry.lock(tx, m); err != nil {
			return err
		}
	}

	// If addCandidate fails, the transaction is discarded. That cannot undo a new lock, because addCandidate fails only
	// if other keys have been offered, and then the member was locked already.
	c := m.AsCandidate()
	c.Key = offered
	c.Fingerprint = offered.Short()
	c.Copy = true
	c.FromRotatedKey = from.Key != m.Key
	c.Boot = nil
	c.Since = tx.Now()
	return r.registry.addCandidate(tx, m, c, m.AuditName())
}
