package storekeys

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/datakey"
)

// stoppedAfter is how long an older server must leave its heartbeat unchanged to count as stopped. A running server
// writes one every 10 seconds.
const stoppedAfter = 15 * time.Second

// Upgrade makes the store's records authenticated, and leaves the rewriting of the records to [Manager.Finish]. It does
// nothing if the upgrade has begun already.
func (m *Manager) Upgrade(ctx context.Context, actor string) (*api.StoreStatus, error) {
	status, err := m.Status(ctx)
	if err != nil || status.Format == datakey.Format {
		return status, err
	}

	// A store of format 1 always has a token. A server that has --seal-key adopts the seal key at its next start.
	lock := datakey.Lock{Token: m.dir.KeyLock.Token}
	if err := m.dir.DataKey.CheckLock(ctx, lock); err != nil {
		return nil, m.explainOwnLock(err, "")
	}
	if err := m.checkNoOlderServer(ctx); err != nil {
		return nil, err
	}
	if err := m.dir.DataKey.BeginUpgrade(ctx, m.dir.Ledger, lock, actor); err != nil {
		return nil, explain(err)
	}
	return m.describe(), nil
}

// UpgradeOffline opens a store without a server, upgrades it, and returns when the upgrade is complete.
func UpgradeOffline(ctx context.Context, config datadir.Config) (status *api.StoreStatus, err error) {
	err = datadir.Offline(ctx, config, func(dir *datadir.Dir) error {
		m := New(dir)
		if _, err := m.Upgrade(ctx, audit.ActorOffline); err != nil {
			return err
		}
		if err := m.Finish(ctx); err != nil {
			return err
		}
		status = m.describe()
		return nil
	})
	return status, err
}

// checkNoOlderServer returns an error if a server runs that knows only format 1.
//
// Such a server leaves its heartbeat in the store when it stops. So a recent heartbeat is watched, until it either
// changes or has stayed the same for stoppedAfter. A server that is only paused does no harm when it continues: it
// cannot decode the rewritten head of its audit chain, so it can never commit again.
func (m *Manager) checkNoOlderServer(ctx context.Context) error {
	atFirst, err := replicas.Older(ctx, m.dir.Ledger)
	if err != nil {
		return err
	}

	deadline := time.Now().Add(stoppedAfter)
	for older := atFirst; len(older) > 0 && time.Now().Before(deadline); {
		if err := pause(ctx); err != nil {
			return err
		}
		if older, err = replicas.Older(ctx, m.dir.Ledger); err != nil {
			return err
		}

		for _, server := range older {
			isUnchanged := func(first api.ServerStatus) bool {
				return first.ID == server.ID && first.SeenAt.Equal(server.SeenAt)
			}
			if !slices.ContainsFunc(atFirst, isUnchanged) {
				return api.Errorf(api.CodeBlocked, "server %s runs muster %s, which cannot use a store of format 2",
					server.ID, server.Version).
					WithHint("upgrade or stop that server, and run the command again; nothing was changed")
			}
		}
	}
	return nil
}
