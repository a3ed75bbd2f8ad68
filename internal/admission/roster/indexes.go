package roster

import (
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// updateIndexes changes the indexes from describing the old record of a name to describing the new one.
func updateIndexes(tx *ledger.Tx, old, m *records.Member) {
	updateIndex(tx, records.Keys, m.Name, keysOf(old), keysOf(m))
	updateIndex(tx, records.Subjects, m.Name, []string{old.SubjectKey()}, []string{m.SubjectKey()})
	updateIndex(tx, records.Invitees, m.Name, []string{inviteeEntry(old)}, []string{inviteeEntry(m)})
	updateIndex(tx, records.Spokes, m.Name, []string{spokeEntry(old)}, []string{spokeEntry(m)})
	updateIndex(tx, records.Releases, m.Name, []string{releaseEntry(old)}, []string{releaseEntry(m)})
	moveRevokedInvitee(tx, m.Name, revokedInviteeEntry(old), revokedInviteeEntry(m))
}

// updateIndex replaces a member's old entries in an index with new ones. An empty string stands for no entry.
func updateIndex(tx *ledger.Tx, index ledger.Table[records.Holder], member string, old, next []string) {
	for _, entry := range old {
		if entry != "" && !slices.Contains(next, entry) {
			index.Delete(tx, entry)
		}
	}
	for _, entry := range next {
		if entry != "" && !slices.Contains(old, entry) {
			index.Put(tx, entry, &records.Holder{Member: member})
		}
	}
}

// keysOf returns the member's own key, followed by the keys of its candidates.
func keysOf(m *records.Member) []string { return append([]string{string(m.Key)}, candidateKeys(m)...) }

func candidateKeys(m *records.Member) []string {
	var keys []string
	for _, c := range m.Candidates {
		keys = append(keys, string(c.Key))
	}
	return keys
}

func inviteeEntry(m *records.Member) string {
	if m.Invitation == nil || m.Invitation.Subject == "" {
		return ""
	}
	return records.InviteeKey(m.Invitation.Grant, m.Invitation.Subject)
}

func spokeEntry(m *records.Member) string {
	if m.Role != api.RoleCluster {
		return ""
	}
	return m.Name
}

func releaseEntry(m *records.Member) string {
	if m.ReleasedAt.IsZero() || m.Past.Guarded {
		return ""
	}
	return m.Name
}
