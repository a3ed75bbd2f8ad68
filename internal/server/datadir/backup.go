package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/diskspace"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/backup"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/store"
)

const (
	// spoolPrefix starts the name that a backup's temporary file has for an instant.
	spoolPrefix = ".backup"
	// maxBackupInMemory limits a backup for which the data directory has no room.
	maxBackupInMemory = 1 << 30
)

// Backup writes a backup to a temporary file, which disappears when the caller closes it. Going through a file means
// that a slow client delays no commit, and that a failure is known before the download starts. The caller must seek
// to the start of the file.
//
// If the data directory is full or read-only, the file is in memory.
func (d *Dir) Backup(ctx context.Context, actor string, pin api.Pin) (*os.File, error) {
	if err := d.auditBackup(ctx, actor); err != nil {
		return nil, err
	}

	spool, err := d.backupOnDisk(ctx, pin)
	if diskspace.IsExhausted(err) || errors.Is(err, syscall.EROFS) {
		return d.backupInMemory(ctx, pin)
	}
	return spool, err
}

func (d *Dir) backupOnDisk(ctx context.Context, pin api.Pin) (*os.File, error) {
	spool, err := os.CreateTemp(d.Path, spoolPrefix)
	if err != nil {
		return nil, err
	}

	err = d.unlinkSpools()
	if err == nil {
		err = d.writeBackup(ctx, spool, pin)
	}
	if err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return spool, nil
}

func (d *Dir) backupInMemory(ctx context.Context, pin api.Pin) (*os.File, error) {
	descriptor, err := unix.MemfdCreate(spoolPrefix, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("the data directory has no room, and a file in memory cannot be created: %w", err)
	}

	spool := os.NewFile(uintptr(descriptor), spoolPrefix)
	if err := d.writeBackup(ctx, &limitedWriter{out: spool, limit: maxBackupInMemory}, pin); err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return spool, nil
}

// limitedWriter refuses to keep more than limit bytes of a backup in memory.
type limitedWriter struct {
	out            io.Writer
	written, limit int
}

func (w *limitedWriter) Write(content []byte) (int, error) {
	w.written += len(content)
	if w.written > w.limit {
		return 0, fmt.Errorf("the data directory has no room, and the backup needs more than %s of memory",
			display.Size(w.limit))
	}
	return w.out.Write(content)
}

// unlinkSpools removes the names of temporary files, so that a crash leaves nothing of a backup behind. It also
// removes the names that an earlier crash left.
func (d *Dir) unlinkSpools() error {
	found, err := fs.Glob(os.DirFS(d.Path), spoolPrefix+"*[0-9]")
	for _, name := range found {
		// A temporary file is empty for as long as it has a name, so a file with content is somebody else's.
		if info, statErr := os.Lstat(d.File(name)); statErr != nil || info.Size() > 0 {
			continue
		}
		if removeErr := os.Remove(d.File(name)); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}

func (d *Dir) writeBackup(ctx context.Context, out io.Writer, pin api.Pin) error {
	if err := d.DataKey.Refresh(ctx); err != nil {
		return err
	}
	keys := d.DataKey.Status()

	fileHeader := backup.Header{StoreFormat: keys.Format, Pin: pin, CreatedAt: d.Now().UTC(), Envelope: keys.Envelope}
	writer, err := backup.NewWriter(out, fileHeader, keys.Key)
	if err != nil {
		return err
	}
	if err := d.addSettings(writer); err != nil {
		return err
	}
	err = d.Store.Snapshot(ctx, func(entry store.Entry) error {
		// A restore writes the store's header last, from the file's header. The list of servers would be outdated.
		if entry.Key == datakey.HeaderKey || strings.HasPrefix(entry.Key, replicas.Prefix) {
			return nil
		}
		if entry.Key == settingsKey {
			return nil // An earlier version restores this record into the store.
		}
		return writer.Add(backup.Record{Key: entry.Key, Value: entry.Value})
	})
	if err := errors.Join(err, writer.Close()); err != nil {
		return err
	}

	// A snapshot fails for a record under a key that was not loaded when it began. But it can begin with a newer key
	// than the one in the backup's header.
	if d.DataKey.Status().Key.ID() != keys.Key.ID() {
		return errors.New("the data key changed during the backup, so try again")
	}
	return nil
}
