package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/internal/storage/store/etcd"
)

// The files of a data directory.
const (
	// AdminFile holds the first administrator's credentials.
	AdminFile = "admin.yaml"
	storeFile = "muster.db"
	tokenFile = "token"
	idFile    = "server-id"
	// datastoreFile says that the records are in etcd, so that a start with
	// the wrong flags neither begins anew nor goes back to an old muster.db.
	datastoreFile = "datastore"
)

const maxIDBytes = 1 << 10

// IsDataDir reports whether a server has used the directory.
func IsDataDir(dir string) bool { return newServer(Config{DataDir: dir}).has(idFile) }

func (s *Server) path(file string) string { return filepath.Join(s.config.DataDir, file) }

func (s *Server) has(file string) bool {
	_, err := os.Stat(s.path(file))
	return !errors.Is(err, fs.ErrNotExist)
}

// shared reports whether the store is one that other servers may use too.
func (s *Server) shared() bool { return s.config.Datastore.Given() }

// storeName completes "the store in".
func (s *Server) storeName() string {
	if s.shared() {
		return s.config.Datastore.String()
	}
	return s.config.DataDir
}

// openDataDir writes nothing until the token is known to be the right one.
func (s *Server) openDataDir(ctx context.Context) error {
	token, err := s.givenToken()
	if err != nil {
		return err
	}
	id, err := textfile.ReadFile(s.path(idFile), maxIDBytes)
	if s.id = strings.TrimSpace(id); err != nil || names.CheckLabel(s.id) != nil {
		s.id = names.Random()
	}
	if err := s.checkEngine(); err != nil {
		return err
	}
	if err := s.openStore(s.id); err != nil {
		return err
	}
	if s.dataKey, err = s.unseal(ctx, token); err != nil {
		return err
	}
	s.keysets = keyset.NewRing(s.dataKey)
	if err := s.lockDataDir(); err != nil {
		return err
	}
	if _, err := atomicfile.Update(s.path(idFile), []byte(s.id+"\n")); err != nil || !s.shared() {
		return err
	}
	_, err = atomicfile.Update(s.path(datastoreFile), []byte(s.storeName()+"\n"))
	return err
}

func (s *Server) checkEngine() error {
	if s.shared() || !s.has(datastoreFile) {
		return nil
	}
	return invalid("the records of the server in %s are in etcd, and --datastore is missing", s.config.DataDir).
		WithHint("give it, as in %s; to leave etcd, use `muster backup` and `muster restore`", s.path(datastoreFile))
}

// openStore opens the store, and on it a ledger with the named audit chain.
func (s *Server) openStore(chain string) error {
	if s.shared() {
		client, err := s.config.Datastore.Dial()
		if err != nil {
			return err
		}
		shared := etcd.New(client)
		s.store, s.compact = shared, shared.Compact
	} else {
		if err := s.makeDataDir(); err != nil {
			return err
		}
		db, err := bolt.Open(s.path(storeFile))
		if errors.Is(err, bolt.ErrInUse) {
			return s.inUse()
		} else if err != nil {
			return fmt.Errorf("cannot open the store %s: %w", s.path(storeFile), err)
		}
		s.store = db
	}
	if s.closers = append(s.closers, s.store.Close); s.config.WrapStore != nil {
		s.store = s.config.WrapStore(s.store)
	}
	if s.ledger = ledger.Open(s.store, chain, s.config.Now); s.shared() {
		s.ledger.Guess()
	}
	s.closers = append(s.closers, func() error { s.ledger.Close(); return nil })
	return nil
}

func (s *Server) makeDataDir() error {
	if err := atomicfile.MkdirAll(s.config.DataDir); err != nil {
		return fmt.Errorf("cannot create the data directory: %w; choose another with --data-dir", err)
	}
	return nil
}

func (s *Server) lockDataDir() error {
	if err := s.makeDataDir(); err != nil {
		return err
	}
	unlock, err := dirlock.Lock(s.config.DataDir)
	if errors.Is(err, dirlock.ErrHeld) {
		return s.inUse()
	} else if err == nil {
		s.closers = append(s.closers, func() error { unlock(); return nil })
	}
	return err
}

func (s *Server) inUse() error {
	return api.Errorf(api.CodeBusy, "the data directory %s is in use by another muster server", s.config.DataDir).
		WithHint("stop that one, or choose another with --data-dir")
}
