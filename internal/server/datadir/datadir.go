// Package datadir opens a server's data directory and the store that belongs to it.
//
// The directory holds the server's ID, its admin.yaml, and by default its token and its store. With --datastore, the
// store is in etcd, and other servers may use it too. The store's header holds the data key, which seals CA keys and
// secrets, and authenticates the records. The server token or a seal key unwraps the data key.
//
// A server calls [Open], and then [Dir.EnsureKeysets]. [Restore] and [RotateToken] are offline commands: they work on
// the directory and the store without a server.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/authenticated"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/internal/storage/store/etcd"
)

// The files of a data directory, besides [adminkeys.FileName].
const (
	// StoreFile is the embedded store.
	StoreFile = "muster.db"
	// TokenFile holds the server token, unless --token-file names another file.
	TokenFile = "token"
	idFile    = "server-id"
	// datastoreFile records that the store is in etcd. A start with the wrong flags then neither creates a new store
	// nor goes back to an old muster.db.
	datastoreFile = "datastore"
	// authenticatedFile keeps a server from accepting an earlier header. See [Dir.RememberHeader].
	authenticatedFile = "store-authenticated"
)

const (
	maxIDBytes = 1 << 10
	// offlineChain is the audit chain of the commands that open the store without a server.
	offlineChain = "offline"
)

// Config says where a server keeps its data.
type Config struct {
	// Path is the data directory.
	Path string
	// TokenFile is the value of --token-file. If it is empty, the token is in the data directory.
	TokenFile string
	// SealKey, if set, takes the place of the token.
	SealKey seal.Outside
	// Datastore, if given, holds the store in place of the data directory.
	Datastore datastore.Config
	// Flags, unless nil, go into each backup. See [Settings].
	Flags map[string][]string

	Log *slog.Logger
	Now func() time.Time
	// WrapStore, if set, lets a test intercept the calls to the store.
	WrapStore func(store.Store) store.Store
}

// ServerID returns the ID of the server that has used the directory.
func ServerID(path string) (string, error) {
	content, err := textfile.ReadFile(filepath.Join(path, idFile), maxIDBytes)
	return textfile.Word(content), err
}

// Exists reports whether a server has used the directory.
func Exists(path string) bool { return Config{Path: path}.has(idFile) }

// File returns the path of a file in the data directory.
func (c Config) File(name string) string { return filepath.Join(c.Path, name) }

func (c Config) has(name string) bool {
	_, err := os.Stat(c.File(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// Shared reports whether other servers may use the store too.
func (c Config) Shared() bool { return c.Datastore.Given() }

// StoreName says where the store is. In a message, it follows the words "the store in".
func (c Config) StoreName() string {
	if c.Shared() {
		return c.Datastore.String()
	}
	return c.Path
}

// checkDatastoreFlag refuses to use the embedded store of a server that has moved to etcd.
func (c Config) checkDatastoreFlag() error {
	if c.Shared() || !c.has(datastoreFile) {
		return nil
	}
	return invalid("the records of the server in %s are in etcd, and --datastore is missing", c.Path).
		WithHint("set --datastore to the URLs in %s; to leave etcd, use `muster backup` and `muster restore`",
			c.File(datastoreFile))
}

// Dir is an open data directory, with its store.
type Dir struct {
	Config
	// ID identifies the server, and names its audit chain.
	ID      string
	Store   *authenticated.Store
	Ledger  *ledger.Ledger
	DataKey *datakey.Keyring
	// KeyLock unwraps the data key.
	KeyLock datakey.Lock
	Keysets *keyset.Ring
	// Compact discards etcd's old history, unless other programs use the etcd too. It is nil for the embedded store.
	Compact func(context.Context) error

	// engine is the store without authentication.
	engine store.Store
	locked bool
	// remembering gives [authenticatedFile] one writer at a time.
	remembering sync.Mutex
	// unaudited holds the backups that were made while the store was full.
	unaudited unauditedBackups
	// closers release what has been opened, in reverse order.
	closers []func() error
}

// Open locks a data directory and unseals its store. It creates both if they are new. It changes nothing in an
// existing store or directory until the token is known to be correct.
func Open(ctx context.Context, config Config) (*Dir, error) {
	d := &Dir{Config: config}
	if err := d.open(ctx); err != nil {
		return nil, errors.Join(d.Explain(err), d.Close())
	}
	return d, nil
}

func (d *Dir) open(ctx context.Context) (err error) {
	if d.KeyLock, err = d.keyLock(); err != nil {
		return err
	}
	if err := d.checkDatastoreFlag(); err != nil {
		return err
	}

	if !d.Shared() && !d.has(StoreFile) {
		// The lock keeps two servers from creating the store at the same time.
		if err := d.lock(); err != nil {
			return err
		}
		if d.has(idFile) && !d.has(StoreFile) {
			return d.storeLost()
		}
	}

	d.ID = d.savedOrNewID()
	if err := d.openStore(d.ID); err != nil {
		return err
	}
	if err := d.unseal(ctx); err != nil {
		return err
	}
	d.Keysets = keyset.NewRing(d.DataKey)

	if err := d.lock(); err != nil {
		return err
	}
	if _, err := atomicfile.Update(d.File(idFile), []byte(d.ID+"\n")); err != nil {
		return err
	}
	if d.Shared() {
		if _, err := atomicfile.Update(d.File(datastoreFile), []byte(d.StoreName()+"\n")); err != nil {
			return err
		}
	}
	if err := d.RememberHeader(); err != nil {
		d.Log.Warn("cannot record that the store is authenticated", "error", err)
	}
	return d.adoptSealKey(ctx)
}

func (d *Dir) savedOrNewID() string {
	content, err := textfile.ReadFile(d.File(idFile), maxIDBytes)
	id := strings.TrimSpace(content)
	if err != nil || names.CheckLabel(id) != nil {
		return names.Random()
	}
	return id
}

// openStore opens the store, and a ledger that appends to the named audit chain.
func (d *Dir) openStore(auditChain string) error {
	openEngine := d.openEmbedded
	if d.Shared() {
		openEngine = d.openEtcd
	}
	if err := openEngine(); err != nil {
		return err
	}
	d.closers = append(d.closers, d.engine.Close)
	if d.WrapStore != nil {
		d.engine = d.WrapStore(d.engine)
	}

	d.DataKey = datakey.NewKeyring(d.engine)
	d.Store = authenticated.New(d.engine, d.DataKey, unauthenticatedKeys(), d.Log)
	d.Ledger = ledger.Open(d.Store, auditChain, d.Now)
	d.Ledger.SetFence(d.DataKey)
	if d.Shared() {
		d.Ledger.EnableReadCache()
	}
	d.onClose(d.Ledger.Close)
	return nil
}

func (d *Dir) openEtcd() error {
	connection, err := d.Datastore.Dial()
	if err != nil {
		return err
	}

	shared := etcd.New(connection)
	d.engine = shared
	d.Compact = func(ctx context.Context) error {
		err := shared.Compact(ctx)
		if errors.Is(err, etcd.ErrShared) {
			// This is the normal case on a cluster's own etcd, which the API server compacts.
			d.Log.Debug("not compacting etcd's history", "reason", err)
			return nil
		}
		return err
	}
	return nil
}

func (d *Dir) openEmbedded() error {
	if err := d.create(); err != nil {
		return err
	}

	db, err := bolt.Open(d.File(StoreFile))
	if errors.Is(err, bolt.ErrInUse) {
		return d.inUse()
	}
	if err != nil {
		return fmt.Errorf("cannot open the store %s: %w", d.File(StoreFile), err)
	}
	if db.MayHaveLostCommit() {
		d.Log.Warn("a page of the store was damaged, so the last change may be lost; check `muster audit log`",
			"file", d.File(StoreFile))
	}
	d.engine = db
	return nil
}

func (d *Dir) create() error {
	if err := atomicfile.MkdirAll(d.Path); err != nil {
		return fmt.Errorf("cannot create the data directory: %w; choose another with --data-dir", err)
	}
	return nil
}

// lock locks the directory, unless it is locked already.
func (d *Dir) lock() error {
	if d.locked {
		return nil
	}
	if err := d.create(); err != nil {
		return err
	}

	unlock, err := dirlock.Lock(d.Path)
	if errors.Is(err, dirlock.ErrHeld) {
		return d.inUse()
	}
	if err != nil {
		return err
	}
	d.locked = true
	d.onClose(unlock)
	return nil
}

func (d *Dir) inUse() error {
	return api.Errorf(api.CodeBusy, "the data directory %s is in use by another muster server", d.Path).
		WithHint("stop that server, or choose another directory with --data-dir")
}

func (d *Dir) onClose(release func()) {
	d.closers = append(d.closers, func() error {
		release()
		return nil
	})
}

// Close closes the store and unlocks the directory. It may be called more than once.
func (d *Dir) Close() error {
	var errs []error
	for _, release := range slices.Backward(d.closers) {
		if err := release(); !errors.Is(err, net.ErrClosed) {
			errs = append(errs, err)
		}
	}
	d.closers = nil
	return errors.Join(errs...)
}

func invalid(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}
