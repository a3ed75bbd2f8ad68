package adminkeys

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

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
	// Pins returns the server's current pins.
	Pins func() api.Pins
	// Addresses reach this server. They include those that it advertises.
	Addresses, Advertised []string
	// SharedStore is set if other servers may use the store, and Servers returns all servers that do.
	SharedStore bool
	Servers     func() []api.Server
	Log         *slog.Logger
}

// File keeps a server's admin.yaml usable, and its addresses and pins current.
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
	return f, f.write()
}

func (f *File) savedOrNewKey(ctx context.Context) (crypto.Signer, error) {
	saved, err := client.ReadCredentials(f.config.Path)
	if err != nil {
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

	// The store knows the key even if the root was rotated while this server was stopped. A key that the store does not
	// know, in a file that has none of its pins, belongs to another muster.
	usable := false
	err = f.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		isOurs := admins.Get(tx, string(id)) != nil || slices.ContainsFunc(saved.Pins().Served, f.config.Pins().Knows)
		usable = isOurs && removedAdmins.Get(tx, string(id)) == nil
		return nil
	})
	if err == nil && !usable {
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

// Write updates the file with the servers and pins that exist now. It reports only the first of a series of failures.
//
// It does not bring back a file that somebody has deleted. That is how the key is replaced at the next start.
func (f *File) Write() error {
	if _, err := os.Lstat(f.config.Path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return f.write()
}

func (f *File) write() error {
	f.writing.Lock()
	defer f.writing.Unlock()

	credentials := f.credentials()
	content, err := credentials.Marshal()
	if err == nil {
		_, err = atomicfile.Update(f.config.Path, content)
	}
	wasStale := f.stale.Swap(err != nil)
	if err == nil || wasStale {
		return nil
	}

	// A full or read-only disk must not stop a server if the file is outdated, but still works.
	saved, readErr := client.ReadCredentials(f.config.Path)
	if readErr == nil && slices.ContainsFunc(saved.Pins().Served, credentials.Pins().Trusts) && saved.Key == f.key {
		f.config.Log.Warn("cannot update the addresses in "+FileName, "error", err)
		return nil
	}
	return fmt.Errorf("cannot write %s: %w", FileName, err)
}

func (f *File) credentials() client.Credentials {
	advertised := slices.Clone(f.config.Advertised)
	var others []api.Server
	for _, server := range f.config.Servers() {
		if server.ID != f.config.ServerID {
			others = append(others, server)
			advertised = append(advertised, server.Addresses...)
		}
	}

	pins := f.config.Pins()
	return client.Credentials{
		APIVersion:  api.Version,
		Kind:        client.CredentialsKind,
		Server:      f.config.ServerID,
		Addresses:   f.config.Addresses,
		Others:      others,
		Advertised:  slices.Compact(slices.Sorted(slices.Values(advertised))),
		Pin:         pins.Signing,
		OtherPins:   pins.Preferred()[1:],
		RetiredPins: pins.Former,
		Key:         f.key,
	}
}

// RetryFailedWrite writes the file again if the last write failed.
func (f *File) RetryFailedWrite() {
	if f.stale.Load() {
		_ = f.Write() // the failure was reported when it first happened
	}
}
