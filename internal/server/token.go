package server

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// storeFormat is the version of the records in the store.
	storeFormat = 1

	shortToken = 16

	// offlineChain is the audit chain of the commands that open the store without a server.
	offlineChain = "offline"
)

// header is the one record that says how to read the others.
type header struct {
	Format  int          `json:"format"`
	DataKey seal.Wrapped `json:"dataKey"`
}

// headerVersion is all that is known of the header of another format.
type headerVersion struct {
	Format int `json:"format"`
}

const (
	headers  ledger.Table[header]        = "meta/"
	versions ledger.Table[headerVersion] = "meta/"
)

const headerName = "header"

// readHeader returns nil for a store that is new.
func (s *Server) readHeader(tx *ledger.Tx) (*header, error) {
	switch v := versions.Get(tx, headerName); {
	case v == nil && restores.Get(tx, restoreName) != nil:
		return nil, invalid("a restore into the store in %s has not finished", s.storeName()).WithHint("wait for it, or run `muster restore` again")
	case v != nil && v.Format != storeFormat:
		return nil, invalid("the store in %s has format %d, and this muster reads format %d", s.storeName(), v.Format, storeFormat).
			WithHint("run the newer muster that wrote it; nothing was changed")
	}
	return headers.Get(tx, headerName), tx.Err()
}

// givenToken returns that of --token-file, or "" if the data directory's is to be used.
func (s *Server) givenToken() (string, error) {
	switch {
	case s.config.TokenFile != "":
		return s.readToken("--token-file", s.config.TokenFile)
	case s.shared():
		return "", invalid("--datastore needs --token-file, with the same token on every server").
			WithHint("make one with `head -c 32 /dev/urandom | base64`; a store from a backup has the token of the server that made it")
	}
	return "", nil
}

func (s *Server) readToken(flag, path string) (string, error) {
	token, err := textfile.ReadToken(path)
	if err != nil {
		return "", invalid("%s: %v", flag, err)
	}
	if len(token) < shortToken {
		s.log.Warn("the server token is short, and it is all that protects the CA keys in a stolen store", "file", path)
	}
	return token, nil
}

// unseal returns the data key, which it creates if the store is new. Of servers
// that start together, one's commit wins, and the others open what it wrote.
func (s *Server) unseal(ctx context.Context, token string) (dataKey *seal.Key, err error) {
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		h, err := s.readHeader(tx)
		if err == nil && token == "" {
			token, err = s.ownToken(h == nil)
		}
		switch {
		case err != nil:
			return err
		case h != nil:
			dataKey, err = s.unwrap(h, token)
			return err
		case s.shared() && (s.has(storeFile) || s.has(datastoreFile)):
			return invalid("the server in %s has run before, and %s has none of its records: it would start anew, with another pin", s.config.DataDir, s.storeName()).
				WithHint("check --datastore; bring the records there with `muster backup` and `muster restore --datastore`; or, to start anew, use another --data-dir")
		}
		dataKey = seal.NewKey()
		headers.Put(tx, headerName, &header{Format: storeFormat, DataKey: dataKey.Wrap(token)})
		tx.Audit(audit.ActorServer, audit.Initialize, "server/"+s.id, "")
		return nil
	})
	return dataKey, err
}

func (s *Server) unwrap(h *header, token string) (*seal.Key, error) {
	dataKey, err := h.DataKey.Unwrap(token)
	if errors.Is(err, seal.ErrWrongToken) {
		return nil, invalid("the server token is wrong: it does not open the store in %s", s.storeName()).
			WithHint("pass the store's token with --token-file; nothing was changed")
	}
	return dataKey, err
}

// ownToken reads the data directory's token. It makes one only for a new
// store, and saves it before anything is sealed under it.
func (s *Server) ownToken(create bool) (string, error) {
	path := s.path(tokenFile)
	token, err := textfile.ReadToken(path)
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

// neededToken is for the commands that never make one.
func (s *Server) neededToken() (string, error) {
	token, err := s.givenToken()
	if token == "" && err == nil {
		return s.ownToken(false)
	}
	return token, err
}

// RotateToken has the token in a file take the place of the store's, and
// reports whether it had yet to. That is one commit, so at each instant the old
// or the new token opens the store. A token in the data directory follows.
func RotateToken(ctx context.Context, config Config, newTokenFile string) (changed bool, err error) {
	s := newServer(config)
	defer func() { err = errors.Join(err, s.Close()) }()
	old, err := s.neededToken()
	if err != nil {
		return false, err
	}
	next, err := s.readToken("--new-token-file", newTokenFile)
	if err != nil {
		return false, err
	}
	none := invalid("there is no store in %s", s.storeName()).WithHint("give the server's --data-dir or --datastore")
	if err := s.checkEngine(); err != nil {
		return false, err
	} else if !s.shared() && !s.has(storeFile) {
		return false, none
	}
	if err := s.openStore(offlineChain); err != nil {
		return false, err
	}
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		h, err := s.readHeader(tx)
		if err != nil {
			return err
		} else if h == nil {
			return none
		}
		_, err = h.DataKey.Unwrap(next)
		if changed = err != nil; !changed {
			return nil
		}
		dataKey, err := s.unwrap(h, old)
		if err == nil {
			headers.Put(tx, headerName, &header{Format: h.Format, DataKey: dataKey.Wrap(next)})
			tx.Audit(audit.ActorOffline, audit.RotateToken, "store", "")
		}
		return err
	})
	if own, _ := textfile.ReadToken(s.path(tokenFile)); err == nil && own == old {
		err = atomicfile.Write(s.path(tokenFile), []byte(next+"\n"))
	}
	return changed, err
}
