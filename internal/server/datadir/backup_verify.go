package datadir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/backup"
	"github.com/muster-k8s/muster/internal/storage/datakey"
)

// BackupSummary describes a backup whose records have all been decrypted.
type BackupSummary struct {
	Pin       api.Pin   `json:"pin"`
	CreatedAt time.Time `json:"createdAt"`
	Records   int       `json:"records"`
	// Settings is nil for the backup of an earlier version.
	Settings *Settings `json:"-"`
}

// backupFile is an open backup whose data key is known.
type backupFile struct {
	file    *os.File
	header  backup.Header
	keys    *datakey.Unlocked
	summary BackupSummary
}

// VerifyBackup decrypts every record of a backup file. It writes nothing.
func VerifyBackup(ctx context.Context, config Config, from string) (BackupSummary, error) {
	b, err := openBackup(ctx, config, from, func(backup.Record) error { return nil })
	if err != nil {
		return BackupSummary{}, err
	}
	return b.summary, b.file.Close()
}

// DecryptBackup decrypts every record of a backup that [Dir.Backup] has just made.
func (d *Dir) DecryptBackup(file *os.File) error {
	return backup.Read(fromStart(file), d.DataKey.Status().Key, func(backup.Record) error { return nil })
}

func fromStart(file *os.File) io.Reader { return io.NewSectionReader(file, 0, math.MaxInt64) }

// openBackup unwraps a backup's data key, and decrypts every record once. It calls inspect with each record of the
// store. The caller must close the file.
func openBackup(
	ctx context.Context, config Config, from string, inspect func(backup.Record) error,
) (*backupFile, error) {
	lock, err := config.keyLock()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(from)
	if err != nil {
		return nil, invalid("--from: %v", err)
	}

	b := &backupFile{file: file}
	if err = b.unlock(ctx, lock); err == nil {
		err = b.summarize(inspect)
	}
	if err != nil {
		_ = file.Close() // The file was only read.
		return nil, fmt.Errorf("%s: %w", from, err)
	}
	return b, nil
}

func (b *backupFile) unlock(ctx context.Context, lock datakey.Lock) (err error) {
	if info, err := b.file.Stat(); err == nil && !info.Mode().IsRegular() {
		return invalid("it is not a regular file").
			WithHint("a backup is read more than once, so save it to a file first")
	}
	if b.header, err = backup.Check(fromStart(b.file)); err != nil {
		return err
	}

	b.keys, err = datakey.Unlock(ctx, lock, b.header.StoreFormat, b.header.Envelope)
	if errors.Is(err, seal.ErrWrongToken) {
		return invalid("the server token is wrong: it does not open the backup").
			WithHint("pass the token that the server had on %s with --token-file; nothing was written",
				b.header.CreatedAt.Format(time.DateOnly))
	}
	if err != nil {
		return explainUnlock("the backup", err)
	}
	return nil
}

func (b *backupFile) summarize(inspect func(backup.Record) error) error {
	b.summary = BackupSummary{Pin: b.header.Pin, CreatedAt: b.header.CreatedAt}
	return b.read(func(record backup.Record) error {
		if record.Key == settingsKey {
			return json.Unmarshal(record.Value, &b.summary.Settings)
		}
		b.summary.Records++
		return inspect(record)
	})
}

func (b *backupFile) read(each func(backup.Record) error) error {
	return backup.Read(fromStart(b.file), b.keys.Key(), each)
}
