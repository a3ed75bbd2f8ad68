package adminkeys

import (
	"context"
	"crypto"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// FileName is the file in the data directory that holds the first administrator's credentials.
const FileName = "admin.yaml"

// FileConfig describes a server's admin.yaml.
type FileConfig struct {
	Registry
	Path string
	Pin  api.Pin
	// Addresses reach this server.
	Addresses []string
	// SharedStore is set if other servers may use the store, and Servers returns all servers that do.
	SharedStore bool
	Servers     func() []api.Server
	Log         *slog.Logger
}

// File keeps a server's admin.yaml usable, and its list of addresses current.
type File struct {
	config FileConfig
	// key is the administrator's private key, as PEM.
	key string

	// writing gives the file one writer at a time.
	writing sync.Mutex
	// stale is set while the last write has failed.
	stale atomic.Bool
}

// EnsureFile writes admin.yaml and registers its key. If the file is missing or its key was removed, a new key
// replaces the old key.
func EnsureFile(ctx context.Context, config FileConfig) (*File, error) {
	f := &File{config: config}
	key, err := f.savedOrNewKey(ctx)
	if err != nil {
		return nil, err
	}
	if err := f.register(ctx, key); err != nil {
		return nil, err
	}

	if f.key, err = pki.EncodeKey(key); err != nil {
		return nil, err
	}
	return f, f.Write()
}

func (f *File) savedOrNewKey(ctx context.Context) (crypto.Signer, error) {
	saved, err := client.ReadCredentials(f.config.Path)
	if err != nil || saved.Pin != f.config.Pin {
		return pki.NewKey()
	}
	key, err := pki.ParseKey(saved.Key)
	if err != nil {
		return pki.NewKey()
	}
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return nil, err
	}

	var removed bool
	err = f.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		removed = removedAdmins.Get(tx, string(id)) != nil
		return nil
	})
	if err == nil && removed {
		return pki.NewKey()
	}
	return key, err
}

// register makes the key an administrator, in place of this server's earlier keys.
func (f *File) register(ctx context.Context, key crypto.Signer) error {
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return err
	}

	return f.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if stored := admins.Get(tx, string(id)); stored != nil {
			f.claimRestored(tx, id, stored)
			return nil
		}

		f.removeEarlierKeys(tx)
		admins.Put(tx, string(id), &record{Name: serverAdminName, Server: f.config.ServerID, AddedAt: tx.Now()})
		tx.Audit(audit.ActorServer, audit.SetAdmin, "admin/"+serverAdminName,
			"key "+string(id)+", server "+f.config.ServerID)
		return nil
	})
}

// claimRestored records that a server's key from a backup is in this server's admin.yaml.
func (f *File) claimRestored(tx *ledger.Tx, id api.KeyID, stored *record) {
	if stored.Restored && stored.Server != "" {
		stored.Restored = false
		stored.Server = f.config.ServerID
		admins.Put(tx, string(id), stored)
	}
}

// removeEarlierKeys removes the keys that this server has had. If there are any, somebody has deleted admin.yaml to
// shut out its copies. Those copies may be from before a restore, when the server had another ID. So the keys that came
// from a backup are removed too, unless a server has claimed them since.
func (f *File) removeEarlierKeys(tx *ledger.Tx) {
	var own, unclaimed []string
	for key, stored := range admins.Scan(tx, "") {
		if f.belongsToThisServer(stored) {
			own = append(own, key)
		} else if stored.Server != "" && stored.Restored {
			unclaimed = append(unclaimed, key)
		}
	}
	if len(own) == 0 {
		return
	}

	for _, key := range slices.Concat(own, unclaimed) {
		admins.Revision(tx, key) // unlike a scan, this guards the transaction
		admins.Delete(tx, key)
		tx.Audit(audit.ActorServer, audit.RemoveAdmin, "admin/"+serverAdminName, "key "+key)
	}
}

// belongsToThisServer allows for a server that lost its ID together with admin.yaml. An embedded store has only one
// server, so every server's key in it is this server's, unless the key came from a backup.
func (f *File) belongsToThisServer(stored *record) bool {
	if stored.Server == f.config.ServerID {
		return true
	}
	return stored.Server != "" && !stored.Restored && !f.config.SharedStore
}

// Write updates the file with the servers that exist now. It reports only the first of a series of failures.
func (f *File) Write() error {
	f.writing.Lock()
	defer f.writing.Unlock()

	isSelf := func(other api.Server) bool { return other.ID == f.config.ServerID }
	content, err := yaml.Marshal(client.Credentials{
		APIVersion: api.Version,
		Kind:       client.CredentialsKind,
		Addresses:  f.config.Addresses,
		Others:     slices.DeleteFunc(f.config.Servers(), isSelf),
		Pin:        f.config.Pin,
		Key:        f.key,
	})
	if err == nil {
		_, err = atomicfile.Update(f.config.Path, content)
	}
	wasStale := f.stale.Swap(err != nil)
	if err == nil || wasStale {
		return nil
	}

	// A full or read-only disk must not stop a server if only the list of addresses is outdated.
	saved, readErr := client.ReadCredentials(f.config.Path)
	if readErr == nil && saved.Pin == f.config.Pin && saved.Key == f.key {
		f.config.Log.Warn("cannot update the addresses in "+FileName, "error", err)
		return nil
	}
	return fmt.Errorf("cannot write %s: %w", FileName, err)
}

// RetryFailedWrite writes the file again if the last write failed.
func (f *File) RetryFailedWrite() {
	if f.stale.Load() {
		_ = f.Write() // the failure was reported when it first happened
	}
}
