package roster

import (
	"maps"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// updateCounts moves the member between the counts of the grants that set maxMembers. It refuses a member for which
// its grant has no room.
func (r *registry) updateCounts(tx *ledger.Tx, old, m *records.Member) error {
	if old.HasValidKey() == m.HasValidKey() && old.Grant == m.Grant {
		return nil
	}

	if old.HasValidKey() {
		r.decrementCount(tx, old.Grant)
	}
	if m.HasValidKey() {
		return r.incrementCount(tx, m.Grant)
	}
	return nil
}

// decrementCount ignores a grant that cannot be loaded, because it must always be possible to remove a member.
func (r *registry) decrementCount(tx *ledger.Tx, grant string) {
	if g, err := r.grants.Load(tx, grant); err == nil && g.Spec.MaxMembers != nil {
		records.Counts.Put(tx, grant, &records.Count{Members: memberCount(tx, grant) - 1})
	}
}

func (r *registry) incrementCount(tx *ledger.Tx, grant string) error {
	g, err := r.grants.Load(tx, grant)
	if err != nil || g.Spec.MaxMembers == nil {
		return err
	}

	members := memberCount(tx, grant)
	if members >= *g.Spec.MaxMembers {
		return grantFullError(g, members)
	}
	records.Counts.Put(tx, grant, &records.Count{Members: members + 1})
	return nil
}

// memberCount returns the number of members of a grant that sets maxMembers.
func memberCount(tx *ledger.Tx, grant string) int {
	if count := records.Counts.Get(tx, grant); count != nil {
		return count.Members
	}

	// A scan does not guard a transaction. But every change under such a grant writes the count, which this transaction
	// has just read. So if the scan misses a member, the transaction runs again.
	members := 0
	for _, m := range records.Members.Scan(tx, "") {
		if m.Grant == grant && m.HasValidKey() {
			members++
		}
	}
	return members
}

func grantFullError(g *catalog.Grant, members int) error {
	return api.Errorf(api.CodeGrantFull, "grant %s is full: it has %s, and its maxMembers is %d",
		g.Name, display.Count(members, "member"), *g.Spec.MaxMembers).
		WithHint("raise maxMembers, or run `muster forget` on members that are gone")
}

// queuedKeys returns the keys that have shown evidence and wait for approval under this name.
func queuedKeys(m *records.Member) map[api.KeyID]records.Candidate {
	queued := map[api.KeyID]records.Candidate{}
	for _, c := range m.Waiting() {
		isSuspendedMember := c.Key == m.Key && m.Admitted
		if !c.Copy && !isSuspendedMember {
			queued[c.Key] = c
		}
	}
	return queued
}

// updateQueues keeps each grant's queue consistent with the member. It refuses a key for which a queue has no room.
func (r *registry) updateQueues(tx *ledger.Tx, old, m *records.Member) error {
	before, after := queuedKeys(old), queuedKeys(m)
	for key, c := range before {
		if _, stillWaits := after[key]; !stillWaits {
			dequeue(tx, c)
		}
	}

	for key, c := range after {
		if _, alreadyWaited := before[key]; alreadyWaited {
			continue
		}
		if err := r.enqueue(tx, c, m.Name); err != nil {
			return err
		}
	}
	return nil
}

func dequeue(tx *ledger.Tx, c records.Candidate) {
	queue := records.Queues.Get(tx, c.Grant)
	if queue == nil || len(*queue) <= 1 {
		records.Queues.Delete(tx, c.Grant)
		return
	}

	delete(*queue, c.Key)
	records.Queues.Put(tx, c.Grant, queue)
}

func (r *registry) enqueue(tx *ledger.Tx, c records.Candidate, member string) error {
	g, err := r.grants.Load(tx, c.Grant)
	if err != nil {
		return err
	}

	queue := records.Queue{c.Key: {Member: member, Since: c.Since}}
	if others := records.Queues.Get(tx, c.Grant); others != nil {
		maps.Copy(queue, *others)
	}
	if len(queue) > g.Spec.MaxPending {
		return api.Errorf(api.CodeRateLimited,
			"grant %s has too many pending machines: its maxPending is %d", c.Grant, g.Spec.MaxPending).
			WithHint("approve or deny the machines that wait; `muster get members` shows them")
	}
	records.Queues.Put(tx, c.Grant, &queue)
	return nil
}
