package datadir

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// The functions in this file work on an existing store, without a server.

// Offline opens an existing store, and calls work. Unlike [Open], it creates nothing, and it does not lock the data
// directory of a server whose store is in etcd.
func Offline(ctx context.Context, config Config, work func(*Dir) error) error {
	return withStore(config, func(d *Dir) error {
		if err := d.loadExisting(ctx, d.KeyLock); err != nil {
			return err
		}
		return work(d)
	})
}

// withStore is like [Offline], but it leaves the data key to work.
func withStore(config Config, work func(*Dir) error) (err error) {
	d := &Dir{Config: config}
	if d.KeyLock, err = config.keyLock(); err != nil {
		return err
	}
	if err := config.checkDatastoreFlag(); err != nil {
		return err
	}
	if !config.Shared() && !config.has(StoreFile) {
		return config.noStore()
	}

	defer func() { err = errors.Join(d.Explain(err), d.Close()) }()
	if err := d.openStore(offlineChain); err != nil {
		return err
	}
	return work(d)
}

func (d *Dir) loadExisting(ctx context.Context, lock datakey.Lock) error {
	found, err := d.DataKey.Load(ctx, lock)
	if err != nil {
		return d.explainLoad(err)
	}
	if found {
		return d.checkNotRolledBack()
	}
	return d.Ledger.View(ctx, func(tx *ledger.Tx) error {
		if err := d.checkNoRestore(tx); err != nil {
			return err
		}
		return d.noStore()
	})
}

func (c Config) noStore() error {
	return invalid("there is no store in %s", c.StoreName()).WithHint("give the server's --data-dir or --datastore")
}

// NewLock is what will open the store after [RotateToken]. It has either a token's file or a seal key.
type NewLock struct {
	TokenFile string
	SealKey   seal.Outside
}

// RotateToken replaces the store's token or seal key. It returns false if the replacement already opens the store. The
// change is one commit, so at every instant either the old or the new token opens the store. If the old token is in
// the data directory, that file is updated afterwards.
func RotateToken(ctx context.Context, config Config, replacement NewLock) (changed bool, err error) {
	var newToken string
	if replacement.SealKey == nil {
		if newToken, err = config.readToken("--new-token-file", replacement.TokenFile); err != nil {
			return false, err
		}
	}
	newLock := datakey.Lock{SealKey: replacement.SealKey, Token: func() (string, error) { return newToken, nil }}

	err = withStore(config, func(d *Dir) error {
		// After an interrupted run, only the new lock opens the store.
		if found, err := d.DataKey.Load(ctx, newLock); err != nil || !found {
			if err := d.loadExisting(ctx, d.KeyLock); err != nil {
				return err
			}
		}
		if changed, err = d.DataKey.Rewrap(ctx, d.Ledger, newLock, audit.ActorOffline); err != nil {
			return d.explainRewrap(err)
		}
		return d.updateTokenInDirectory(newToken)
	})
	return changed, err
}

// updateTokenInDirectory saves the new token, if the data directory holds the old token.
func (d *Dir) updateTokenInDirectory(newToken string) error {
	saved, _ := textfile.ReadToken(d.File(TokenFile))
	oldToken, _ := d.KeyLock.Token()
	if newToken == "" || saved == "" || saved != oldToken {
		return nil
	}
	return atomicfile.Write(d.File(TokenFile), []byte(newToken+"\n"))
}
