package autobackup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/backup"
)

const (
	timeLayout = "20060102T150405Z"
	// clockTolerance allows for the clock of another server. A backup from further in the future neither counts nor
	// is deleted, so that one wrong clock does not stop the schedule, or displace good backups.
	clockTolerance = 5 * time.Minute
)

// namePattern matches the name of a scheduled backup, and the name that it has while it is written.
var namePattern = regexp.MustCompile(`^(\.?)muster-(\d{8}T\d{6}Z)-([a-z0-9-]+)\.backup(\.tmp)?$`)

// file is a scheduled backup of this store.
type file struct {
	fileVersion
	madeAt time.Time
	server string
	// isTemporary is set for a file that is still being written, or whose writer has crashed.
	isTemporary bool
}

// fileVersion changes whenever a file is written to.
type fileVersion struct {
	path     string
	size     int64
	modified int64
}

func (b *Backups) pathFor(now time.Time) string {
	return filepath.Join(b.Dir, "muster-"+now.UTC().Format(timeLayout)+"-"+b.ServerID+".backup")
}

// list returns this store's scheduled backups, the newest first. It recognises them by the server's ID in their names.
// Every server that has ever used the store has an audit chain, and a restore keeps those chains.
func (b *Backups) list(ctx context.Context) ([]file, error) {
	chains, err := b.Ledger.AuditChains(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(b.Dir)
	if err != nil {
		return nil, err
	}

	var files []file
	for _, entry := range entries {
		f, isBackup := b.parse(entry)
		isMaker := func(chain api.AuditChain) bool { return chain.Server == f.server }
		isOurs := f.server == b.ServerID || slices.ContainsFunc(chains.Items, isMaker)
		if isBackup && isOurs && f.madeAt.Sub(b.Now()) < clockTolerance {
			files = append(files, f)
		}
	}
	slices.SortStableFunc(files, func(x, y file) int { return y.madeAt.Compare(x.madeAt) })
	return files, nil
}

func (b *Backups) parse(entry fs.DirEntry) (f file, isBackup bool) {
	match := namePattern.FindStringSubmatch(entry.Name())
	if match == nil || (match[1] == "") != (match[4] == "") || !entry.Type().IsRegular() {
		return f, false
	}
	madeAt, timeErr := time.Parse(timeLayout, match[2])
	info, infoErr := entry.Info()
	if timeErr != nil || infoErr != nil {
		return f, false
	}

	path := filepath.Join(b.Dir, entry.Name())
	version := fileVersion{path: path, size: info.Size(), modified: info.ModTime().UnixNano()}
	return file{fileVersion: version, madeAt: madeAt, server: match[3], isTemporary: match[4] != ""}, true
}

// isGood verifies a file's checksum, once for each version of the file. The backup was decrypted when it was made. That
// cannot be repeated here, because the data key may have been rotated since.
func (b *Backups) isGood(f file) bool {
	if f.isTemporary {
		return false
	}
	if isIntact, isKnown := b.intact[f.fileVersion]; isKnown {
		return isIntact
	}

	err := checkFile(f.path)
	if err != nil {
		b.Log.Warn("a scheduled backup cannot be used", "file", f.path, "error", err)
	}
	if b.intact == nil {
		b.intact = map[fileVersion]bool{}
	}
	if isReadError := err != nil && api.CodeOf(err) == ""; !isReadError {
		b.intact[f.fileVersion] = err == nil
	}
	return err == nil
}

func checkFile(path string) error {
	content, err := os.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = backup.Check(content)
	return err
}

// newestGood returns the zero time if no file is good.
func (b *Backups) newestGood(files []file) time.Time {
	if i := slices.IndexFunc(files, b.isGood); i >= 0 {
		return files[i].madeAt
	}
	return time.Time{}
}

// deleteOld deletes the files that are older than the good backups to keep, and the temporary files of crashed servers.
func (b *Backups) deleteOld(files []file) (err error) {
	kept := 0
	for _, f := range files {
		if f.isTemporary {
			mayBeInUse := f.server != b.ServerID && b.Now().Sub(f.madeAt) < api.BackupTimeout+clockTolerance
			if mayBeInUse {
				continue
			}
		} else if kept < b.Keep {
			if b.isGood(f) {
				kept++
			}
			continue
		}

		delete(b.intact, f.fileVersion)
		if removeErr := os.Remove(f.path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
