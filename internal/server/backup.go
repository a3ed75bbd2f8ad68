package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/backup"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// sendBackup goes by way of a file, so that a slow client holds up no commit,
// and a failure can still be told as one.
func (s *Server) sendBackup(_ context.Context, c *call) ([]byte, error) {
	deadline := time.Now().Add(api.BackupTimeout)
	ctx, cancel := context.WithDeadline(c.Context(), deadline)
	defer cancel()
	if err := http.NewResponseController(c.response).SetWriteDeadline(deadline); err != nil {
		return nil, err
	}
	spool, err := s.newSpool()
	if err == nil {
		defer spool.Close()
		err = s.writeBackup(ctx, spool, c.actor)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the server cannot make a backup: %v", err).WithHint("it needs its store, and room for the backup in its data directory")
	}
	c.answered = true
	c.response.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(c.response, c.Request, "", time.Time{}, spool)
	return nil, nil
}

// newSpool returns a file that has no name, so that a crash leaves nothing of
// it. It takes away the names of earlier ones too, if a crash came before that.
func (s *Server) newSpool() (*os.File, error) {
	const prefix = ".backup"
	spool, err := os.CreateTemp(s.config.DataDir, prefix)
	if err != nil {
		return nil, err
	}
	names, err := fs.Glob(os.DirFS(s.config.DataDir), prefix+"*[0-9]")
	for _, name := range names {
		if info, gone := os.Lstat(s.path(name)); gone != nil || info.Size() > 0 {
			continue // nothing is written to a spool that has a name
		} else if removeErr := os.Remove(s.path(name)); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	if err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return spool, nil
}

func (s *Server) writeBackup(ctx context.Context, out io.Writer, actor string) error {
	var h *header
	err := s.ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		if h, err = s.readHeader(tx); err == nil && h == nil {
			return fmt.Errorf("the store in %s is empty", s.storeName())
		}
		tx.Audit(actor, audit.Backup, "store", "")
		return err
	})
	if err != nil {
		return err
	}
	w, err := backup.NewWriter(out, backup.Header{StoreFormat: h.Format, Pin: s.pin, CreatedAt: s.config.Now().UTC(), DataKey: h.DataKey}, s.dataKey)
	if err != nil {
		return err
	}
	err = s.store.Snapshot(ctx, func(e store.Entry) error {
		if e.Key == string(headers)+headerName || strings.HasPrefix(e.Key, replicas.Prefix) {
			return nil
		}
		return w.Add(backup.Record{Key: e.Key, Value: e.Value})
	})
	return errors.Join(err, w.Close())
}
