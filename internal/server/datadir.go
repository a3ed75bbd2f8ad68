package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/atomicfile"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/keyset"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/seal"
	"github.com/muster-k8s/muster/internal/store/bolt"
	"github.com/muster-k8s/muster/internal/text"
)

// The files of a data directory.
const (
	// AdminFile holds the first administrator's credentials.
	AdminFile = "admin.yaml"
	storeFile = "muster.db"
	tokenFile = "token"
	idFile    = "server-id"
)

const (
	// storeFormat is the version of the records in the store.
	storeFormat = 1

	maxIDBytes = 1 << 10
	shortToken = 16
)

// header is the one record that says how to read the others.
type header struct {
	Format  int          `json:"format"`
	DataKey seal.Wrapped `json:"dataKey"`
}

const headers ledger.Table[header] = "meta/"

const headerName = "header"

func (s *Server) path(file string) string { return filepath.Join(s.config.DataDir, file) }

func (s *Server) openDataDir(ctx context.Context) error {
	var token string
	if s.config.TokenFile != "" {
		var err error
		if token, err = text.ReadToken(s.config.TokenFile); err != nil {
			return invalid("--token-file: %v", err)
		}
		if len(token) < shortToken {
			s.log.Warn("the server token is short, and it is all that protects the CA keys in a stolen store")
		}
	}
	if err := s.openStore(); err != nil {
		return err
	}
	id, err := text.ReadFile(s.path(idFile), maxIDBytes)
	s.id = strings.TrimSpace(id)
	newID := err != nil || names.CheckLabel(s.id) != nil
	if newID {
		s.id = strings.ToLower(rand.Text()[:12])
	}
	s.ledger = ledger.Open(s.store, s.id, s.config.Now)
	s.closers = append(s.closers, func() error { s.ledger.Close(); return nil })

	if s.dataKey, err = s.unseal(ctx, token); err != nil {
		return err
	}
	s.keysets = keyset.NewRing(s.dataKey)
	if newID {
		return atomicfile.Write(s.path(idFile), []byte(s.id+"\n"))
	}
	return nil
}

func (s *Server) openStore() error {
	dir := s.config.DataDir
	if err := atomicfile.MkdirAll(dir); err != nil {
		return fmt.Errorf("cannot create the data directory: %w; choose another with --data-dir", err)
	}
	db, err := bolt.Open(s.path(storeFile))
	if errors.Is(err, bolt.ErrInUse) {
		return api.Errorf(api.CodeBusy, "the data directory %s is in use by another muster server", dir).WithHint("stop that one, or choose another with --data-dir")
	} else if err != nil {
		return fmt.Errorf("cannot open the store %s: %w", s.path(storeFile), err)
	}
	s.store, s.closers = db, append(s.closers, db.Close)
	if s.config.WrapStore != nil {
		s.store = s.config.WrapStore(db)
	}
	return nil
}

// unseal returns the data key, which it creates if the store is new. With no
// token given, it uses the one in the data directory.
func (s *Server) unseal(ctx context.Context, token string) (dataKey *seal.Key, err error) {
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		h := headers.Get(tx, headerName)
		if h != nil && h.Format != storeFormat {
			return invalid("the store in %s has format %d, and this muster reads format %d", s.config.DataDir, h.Format, storeFormat).
				WithHint("run the newer muster that wrote it; nothing was changed")
		}
		if token == "" {
			if token, err = s.ownToken(h == nil && tx.Err() == nil); err != nil {
				return err
			}
		}
		if h == nil {
			dataKey = seal.NewKey()
			headers.Put(tx, headerName, &header{Format: storeFormat, DataKey: dataKey.Wrap(token)})
			tx.Audit(audit.ActorServer, audit.Initialize, "server/"+s.id, "")
			return nil
		}
		if dataKey, err = h.DataKey.Unwrap(token); errors.Is(err, seal.ErrWrongToken) {
			return invalid("the server token is wrong: it does not open the store in %s", s.config.DataDir).
				WithHint("pass the token that the store was created with, with --token-file; nothing was changed")
		}
		return err
	})
	return dataKey, err
}

// ownToken reads the data directory's token. It makes one only for a new
// store, and saves it before anything is sealed under it.
func (s *Server) ownToken(create bool) (string, error) {
	path := s.path(tokenFile)
	token, err := text.ReadToken(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && create:
		token = strings.ToLower(rand.Text() + rand.Text())
		return token, atomicfile.Write(path, []byte(token+"\n"))
	case err != nil:
		return "", invalid("the store is sealed, and its server token cannot be read: %v", err).
			WithHint("pass the token with --token-file, or put it back in %s", path)
	}
	return token, nil
}
