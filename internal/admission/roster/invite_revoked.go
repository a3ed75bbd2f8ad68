package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Revoking an invited name bars the invited subject. That subject has shown no
// evidence, so the subjects table does not have it, and its issuer is known only
// if the grant names one. Without an issuer, the subject is barred under every
// issuer of that kind of evidence.

// revokedInvitees has the revoked names that were invited for a subject, by subjectKey.
const revokedInvitees ledger.Table[[]string] = "revoked-invitees/"

// indexedAt says when the revocations of a store without that table were added to it.
const indexedAt ledger.Table[time.Time] = "meta/"

const indexedAtName = "revoked-invitees-indexed"

// isRevokedInvitee reports whether the record is a revoked invitation for a subject.
func (m *member) isRevokedInvitee() bool {
	return m.State == api.StateRevoked && !m.hasKey() && m.Subject != ""
}

func (m *member) revokedInviteeKey() string {
	if !m.isRevokedInvitee() || m.Evidence == "" {
		return ""
	}
	return subjectKey(m.Evidence, m.Issuer, m.Subject)
}

// noteExpectedEvidence gives a revoked invitation the kind of evidence and the issuer that its grant takes.
func noteExpectedEvidence(tx *ledger.Tx, m *member) {
	if !m.isRevokedInvitee() {
		return
	}
	if g := grants.Get(tx, m.Grant); g != nil {
		m.Evidence = g.Grant.Spec.Evidence.Kind()
		if oidc := g.Grant.Spec.Evidence.OIDC; oidc != nil {
			m.Issuer = oidc.Issuer
		}
	}
}

// reindexRevokedInvitee moves a name from one entry of the table to another. An empty key is no entry.
func reindexRevokedInvitee(tx *ledger.Tx, name, oldKey, nextKey string) {
	if oldKey == nextKey {
		return
	}
	if oldKey != "" {
		left := slices.DeleteFunc(revokedInviteesAt(tx, oldKey), func(other string) bool { return other == name })
		if len(left) == 0 {
			revokedInvitees.Delete(tx, oldKey)
		} else {
			revokedInvitees.Put(tx, oldKey, &left)
		}
	}
	if nextKey != "" {
		revokedInvitees.Put(tx, nextKey, new(append(revokedInviteesAt(tx, nextKey), name)))
	}
}

func revokedInviteesAt(tx *ledger.Tx, key string) []string {
	if listed := revokedInvitees.Get(tx, key); listed != nil {
		return *listed
	}
	return nil
}

// revokedInvitationFor returns a revoked name that was invited for the candidate's subject, or "".
func revokedInvitationFor(tx *ledger.Tx, c api.Candidate) string {
	if c.Evidence == api.EvidenceToken {
		return "" // such an invitation is for a ticket, which the revocation cancels
	}
	for _, issuer := range []string{c.Issuer, ""} {
		key := subjectKey(c.Evidence, issuer, c.Subject)
		for _, name := range revokedInviteesAt(tx, key) {
			// A server of an earlier version forgets a name without updating the table.
			if recordOf(tx, name).revokedInviteeKey() == key {
				return name
			}
		}
	}
	return ""
}

// IndexRevokedInvitees bars the subjects of the invitations that an earlier
// version of muster revoked. It reads every member, but only once for a store.
func (r *Roster) IndexRevokedInvitees(ctx context.Context) error {
	var done bool
	var unindexed []string
	err := r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		done = indexedAt.Get(tx, indexedAtName) != nil
		if done {
			return nil
		}
		done = true // a store without members needs no record
		for name, m := range members.Scan(tx, "") {
			done = false
			if m.isRevokedInvitee() {
				unindexed = append(unindexed, name)
			}
		}
		return nil
	})
	if err != nil || done {
		return err
	}

	for _, name := range unindexed {
		err := r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
			if m := recordOf(tx, name); m.isRevokedInvitee() && m.Evidence == "" {
				noteExpectedEvidence(tx, m)
				reindexRevokedInvitee(tx, name, "", m.revokedInviteeKey())
				members.Put(tx, name, m)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		indexedAt.Put(tx, indexedAtName, new(tx.Now()))
		return nil
	})
}
