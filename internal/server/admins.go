package server

import (
	"context"
	"crypto"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// admins holds the keys that open the admin API, by key ID. Like a member, an
// administrator is a key, so no certificate that a CA signs can make one.
const admins ledger.Table[admin] = "admins/"

// removedAdmins holds when a server's own key was removed, so that the server does not bring it back.
const removedAdmins ledger.Table[time.Time] = "removed-admins/"

type admin struct {
	Name string `json:"name"`
	// Role is empty for [api.AdminFull].
	Role    api.AdminRole `json:"role,omitempty"`
	AddedAt time.Time     `json:"addedAt,omitzero"`
	// Server is the ID of the server whose admin.yaml holds the key.
	Server string `json:"server,omitempty"`
	// Restored is set for a key from a backup, whose server may be another than this one.
	Restored bool `json:"restored,omitempty"`
}

// restoredAdmin returns a record of a backup as a restored store must hold it.
func restoredAdmin(key string, value []byte) []byte {
	var a admin
	if strings.HasPrefix(key, string(admins)) && json.Unmarshal(value, &a) == nil {
		a.Restored = true
		value, _ = json.Marshal(a) // it holds only plain values
	}
	return value
}

func (s *Server) adminPath() string { return s.path(AdminFile) }

// ensureAdmin keeps admin.yaml usable and its addresses current. If the file
// is gone, or its key was removed, a new key takes the place of the one that it held.
func (s *Server) ensureAdmin(ctx context.Context) error {
	key, err := s.adminKey(ctx)
	if err != nil {
		return err
	}
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return err
	}
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if admins.Get(tx, string(id)) != nil {
			return nil
		}
		for old, a := range admins.Scan(tx, "") {
			if a.Server == s.id || a.Server != "" && !a.Restored && !s.shared() { // the ID may be lost with the file
				admins.Delete(tx, old)
			}
		}
		admins.Put(tx, string(id), &admin{Name: serversAdmin, Server: s.id, AddedAt: tx.Now()})
		tx.Audit(audit.ActorServer, audit.SetAdmin, "admin/admin", "key "+string(id))
		return nil
	})
	if err != nil {
		return err
	}

	s.credentials = client.Credentials{APIVersion: api.Version, Kind: client.CredentialsKind, Addresses: s.addresses.forAdmin(), Pin: s.pin}
	if s.credentials.Key, err = pki.EncodeKey(key); err != nil {
		return err
	}
	return s.writeAdmin()
}

// adminFile gives admin.yaml one writer at a time.
type adminFile struct {
	sync.Mutex
	// stale is set while the last write has failed.
	stale atomic.Bool
}

func (s *Server) writeAdmin() error {
	s.adminFile.Lock()
	defer s.adminFile.Unlock()
	credentials := s.credentials
	credentials.Others = slices.DeleteFunc(s.servers(), func(other api.Server) bool { return other.ID == s.id })
	content, err := yaml.Marshal(credentials)
	if err == nil {
		_, err = atomicfile.Update(s.adminPath(), content)
	}
	wasStale := s.adminFile.stale.Swap(err != nil)
	if err == nil || wasStale {
		return nil // a failure is reported once
	}
	// A full or read-only disk must not stop a server for the sake of a list of addresses.
	if saved, readErr := client.ReadCredentials(s.adminPath()); readErr == nil && saved.Pin == s.pin && saved.Key == credentials.Key {
		s.log.Warn("cannot update the addresses in "+AdminFile, "error", err)
		return nil
	}
	return fmt.Errorf("cannot write %s: %w", AdminFile, err)
}

func (s *Server) adminKey(ctx context.Context) (crypto.Signer, error) {
	credentials, err := client.ReadCredentials(s.adminPath())
	if err != nil || credentials.Pin != s.pin {
		return pki.NewKey()
	}
	key, err := pki.ParseKey(credentials.Key)
	if err != nil {
		return pki.NewKey()
	}
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return nil, err
	}
	var removed bool
	err = s.ledger.View(ctx, func(tx *ledger.Tx) error {
		removed = removedAdmins.Get(tx, string(id)) != nil
		return nil
	})
	if err == nil && removed {
		return pki.NewKey()
	}
	return key, err
}
