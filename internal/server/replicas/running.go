package replicas

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// The functions in this file need no [Group], so commands that start no server can call them too.

// Running returns the servers that have written a heartbeat within [UnreachableAfter], and have not stopped since.
func Running(ctx context.Context, l *ledger.Ledger) ([]api.ServerStatus, error) {
	var running []api.ServerStatus
	err := l.View(ctx, func(tx *ledger.Tx) error {
		for _, r := range records.Scan(tx, "") {
			if r.mayRun(tx.Now()) {
				running = append(running, r.ServerStatus)
			}
		}
		return nil
	})
	return running, err
}

// Older returns the running servers that cannot use the newest format of the store.
func Older(ctx context.Context, l *ledger.Ledger) ([]api.ServerStatus, error) {
	running, err := Running(ctx, l)
	isCurrent := func(server api.ServerStatus) bool { return server.StoreFormat >= datakey.Format }
	return slices.DeleteFunc(running, isCurrent), err
}

// grantLevel is this release's [api.ServerStatus.GrantLevel].
const grantLevel = 1

// IgnoringGrantFields returns the running servers that would ignore some of the restrictions in a stored grant.
func IgnoringGrantFields(ctx context.Context, l *ledger.Ledger) ([]api.ServerStatus, error) {
	running, err := Running(ctx, l)
	isCurrent := func(server api.ServerStatus) bool { return server.GrantLevel >= grantLevel }
	return slices.DeleteFunc(running, isCurrent), err
}
