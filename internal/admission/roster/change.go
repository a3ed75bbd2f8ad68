package roster

import (
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// change stores a member, keeps every index and limit in step with it, and
// audits the act. Every change of who holds a name, or of where they stand,
// passes through here; only a sync's own bookkeeping does not.
func (r *Roster) change(tx *ledger.Tx, m *member, actor string, action audit.Action, detail string) error {
	old := recordOf(tx, m.Name)
	if err := r.recount(tx, old, m); err != nil {
		return err
	}
	if err := r.requeue(tx, old, m); err != nil {
		return err
	}
	reindex(tx, keys, m.Name, old.keys(), m.keys())
	reindex(tx, subjects, m.Name, []string{old.subjectKey()}, []string{m.subjectKey()})
	reindex(tx, invitees, m.Name, []string{old.inviteeKey()}, []string{m.inviteeKey()})
	reindex(tx, spokes, m.Name, []string{old.spokeKey()}, []string{m.spokeKey()})
	reindex(tx, releases, m.Name, []string{old.releaseKey()}, []string{m.releaseKey()})
	reindexRevokedInvitee(tx, m.Name, old.revokedInviteeKey(), m.revokedInviteeKey())
	r.settleNode(old, m)
	if withdrawn := old.Invitation; withdrawn != nil && withdrawn.Ticket != "" && (m.Invitation == nil || *m.Invitation != *withdrawn) {
		cancelUnused(tx, withdrawn.Ticket)
	}
	if old.hasKey() && old.Key != m.Key {
		answers.Delete(tx, old.ID)
	}
	if old.keepsSecrets() && (!m.keepsSecrets() || old.ID != m.ID) {
		r.Secrets.Drop(tx, old.owner())
	}
	for _, grant := range m.neededGrants() {
		if !slices.Contains(old.neededGrants(), grant) {
			lastJoins.Put(tx, grant, new(tx.Now()))
		}
	}
	if m.exists() || m.Past.Guarded || len(m.Past.Refused)+len(m.Past.Former) > 0 {
		members.Put(tx, m.Name, m)
	} else {
		members.Delete(tx, m.Name)
	}
	tx.Audit(actor, action, m.object(), detail)
	return nil
}

// reindex has an index lead to the member from the entries in next, and no
// longer from those in old.
func reindex(tx *ledger.Tx, index ledger.Table[holder], member string, old, next []string) {
	for _, entry := range old {
		if entry != "" && !slices.Contains(next, entry) {
			index.Delete(tx, entry)
		}
	}
	for _, entry := range next {
		if entry != "" && !slices.Contains(old, entry) {
			index.Put(tx, entry, &holder{Member: member})
		}
	}
}

func (m *member) keys() []string {
	all := []string{string(m.Key)}
	for _, c := range m.Candidates {
		all = append(all, string(c.Key))
	}
	return all
}

func (m *member) inviteeKey() string {
	if m.Invitation == nil || m.Invitation.Subject == "" {
		return ""
	}
	return inviteeKey(m.Invitation.Grant, m.Invitation.Subject)
}

// recount moves the member between the counts of grants that have a limit.
func (r *Roster) recount(tx *ledger.Tx, old, m *member) error {
	if old.counts() == m.counts() && old.Grant == m.Grant {
		return nil
	}
	if old.counts() {
		if err := r.count(tx, old.Grant, -1); err != nil {
			return err
		}
	}
	if m.counts() {
		return r.count(tx, m.Grant, +1)
	}
	return nil
}

func (r *Roster) count(tx *ledger.Tx, grant string, delta int) error {
	g, err := r.grant(tx, grant)
	if err != nil || g.Spec.MaxMembers == nil {
		if delta < 0 {
			return nil // whatever is wrong with the grant, a member can be shut out
		}
		return err
	}
	members := memberCount(tx, grant)
	if delta > 0 && members >= *g.Spec.MaxMembers {
		return grantFull(g, members)
	}
	counts.Put(tx, grant, &count{Members: members + delta})
	return nil
}

// memberCount returns how many members a grant with maxMembers has.
func memberCount(tx *ledger.Tx, grant string) int {
	if c := counts.Get(tx, grant); c != nil {
		return c.Members
	}
	// Every change under a limited grant writes the count, so this scan
	// cannot miss one without the transaction failing.
	return len(membersByGrant(tx, (*member).counts)[grant])
}

func grantFull(g *liveGrant, members int) error {
	return api.Errorf(api.CodeGrantFull, "grant %s is full: it has %s, and its maxMembers is %d",
		g.Name, display.Count(members, "member"), *g.Spec.MaxMembers).
		WithHint("raise maxMembers, or run `muster forget` on members that are gone")
}

// queued returns the grant of each key that waits on this name with evidence.
func (m *member) queued() map[api.KeyID]api.Candidate {
	waiting := map[api.KeyID]api.Candidate{}
	for _, c := range m.waiting() {
		if !c.Copy && (c.Key != m.Key || !m.Admitted) {
			waiting[c.Key] = c
		}
	}
	return waiting
}

// requeue keeps each grant's queue, and refuses a key for which it has no room.
func (r *Roster) requeue(tx *ledger.Tx, old, m *member) error {
	before, after := old.queued(), m.queued()
	for key, c := range before {
		if _, stays := after[key]; stays {
			continue
		}
		if q := queues.Get(tx, c.Grant); q != nil && len(*q) > 1 {
			delete(*q, key)
			queues.Put(tx, c.Grant, q)
		} else {
			queues.Delete(tx, c.Grant)
		}
	}
	for key, c := range after {
		if _, was := before[key]; was {
			continue
		}
		g, err := r.grant(tx, c.Grant)
		if err != nil {
			return err
		}
		q := queue{key: {Member: m.Name, Since: c.Since}}
		if others := queues.Get(tx, c.Grant); others != nil {
			maps.Copy(q, *others)
		}
		if len(q) > g.Spec.MaxPending {
			return api.Errorf(api.CodeRateLimited, "grant %s has too many pending machines: its maxPending is %d", c.Grant, g.Spec.MaxPending).
				WithHint("approve or deny those that wait; `muster get members` shows them")
		}
		queues.Put(tx, c.Grant, &q)
	}
	return nil
}
