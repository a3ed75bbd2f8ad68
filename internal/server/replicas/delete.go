package replicas

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// deletions holds when each deleted server was deleted. It is outside [Prefix], so a backup includes it.
const deletions ledger.Table[time.Time] = "deleted-servers/"

// All returns the status of each server that has a heartbeat record.
func All(tx *ledger.Tx) []api.ServerStatus {
	var all []api.ServerStatus
	leader := leases.Get(tx, leaseName)
	for _, r := range records.Scan(tx, "") {
		r.State = r.stateAt(tx.Now())
		r.Leader = leader != nil && leader.RunID == r.RunID
		all = append(all, r.ServerStatus)
	}
	return all
}

// Delete removes a server's heartbeat record, and bars its ID from the store. It reports whether there was a record. It
// refuses a server that may still run.
func Delete(tx *ledger.Tx, id string) (existed bool, err error) {
	r := records.Get(tx, id)
	if r != nil && r.mayRun(tx.Now()) {
		return true, api.Errorf(api.CodeBlocked, "server %s is still running: its last heartbeat was at %s",
			id, r.SeenAt.Format(time.RFC3339)).
			WithHint("stop it first, with `muster server uninstall` on its machine; "+
				"if it has crashed, or is of an earlier version, wait %s after it has ended", UnreachableAfter)
	}

	records.Delete(tx, id)
	deletions.Put(tx, id, new(tx.Now()))
	return r != nil, nil
}

// CheckNotDeleted returns an error with [api.CodeRevoked] if an administrator has deleted the server.
func CheckNotDeleted(tx *ledger.Tx, id string) error {
	deletedAt := deletions.Get(tx, id)
	if deletedAt == nil {
		return nil
	}
	return api.Errorf(api.CodeRevoked, "this server was deleted with `muster delete server %s` at %s",
		id, deletedAt.Format(time.RFC3339)).
		WithHint("run `muster server uninstall`; or, to add this machine again as a new server, " +
			"remove the files server-id and admin.yaml from its data directory")
}

// AwaitDeletion returns an error when a heartbeat finds that this server was deleted, and nil when ctx ends. A running
// server can be deleted only while it cannot reach the store.
func (p *Group) AwaitDeletion(ctx context.Context) error {
	select {
	case err := <-p.deleted:
		return err
	case <-ctx.Done():
		return nil
	}
}
