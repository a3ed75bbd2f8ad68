package etcdrecord

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
)

// backupsDir is the directory, under the layout's directory, that has one subdirectory for each backup.
const backupsDir = "muster-backup"

// backUp saves the files that are about to be replaced on one side.
func (s *syncRun) backUp(side Side, files controlplane.Bundle) error {
	if len(files) == 0 {
		return nil
	}

	dir := backupPath(filepath.Join(s.dir, backupsDir), side, files, s.started)
	if err := files.Write(dir); err != nil {
		return fmt.Errorf("cannot back up the files that would be replaced: %w", err)
	}

	// A step that is repeated writes the same backup again.
	if !slices.Contains(s.result.Backups, dir) {
		s.result.Backups = append(s.result.Backups, dir)
	}
	return nil
}

// backupPath returns the directory for a backup, which is named TIME-SIDE-HASH. The hash covers the files, so a backup
// never overwrites a backup of other files. If the same files were backed up before, backupPath returns that directory,
// so that a later run completes a backup that was interrupted.
func backupPath(parent string, side Side, files controlplane.Bundle, now time.Time) string {
	hash := sha256.New()
	for _, path := range files.Paths() {
		fmt.Fprintf(hash, "%s %x\n", path, files[path])
	}
	suffix := fmt.Sprintf("-%s-%.4x", side, hash.Sum(nil))

	earlierBackups, _ := os.ReadDir(parent) // If parent is unusable, writing the backup reports why.
	for _, earlier := range earlierBackups {
		if strings.HasSuffix(earlier.Name(), suffix) {
			return filepath.Join(parent, earlier.Name())
		}
	}
	return filepath.Join(parent, now.UTC().Format(time.DateOnly+"T150405Z")+suffix)
}
