package controlplane

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// Side is one of the two copies of a file. It is the value of --prefer.
type Side string

// The sides.
const (
	SideRecord Side = "record"
	SideDisk   Side = "disk"
)

func (s *Side) Type() string   { return "side" }
func (s *Side) String() string { return string(*s) }

// Set parses a side.
func (s *Side) Set(value string) error {
	if Side(value) != SideRecord && Side(value) != SideDisk {
		return errors.New("use record or disk")
	}
	*s = Side(value)
	return nil
}

const backupDir = "muster-backup"

// plan is what makes a directory and a record agree.
type plan struct {
	upload, download Bundle
	// unshared is the files that stay on the disk alone.
	unshared Bundle
}

func (s *syncing) plan(disk, stored Bundle) (plan, error) {
	differing := disk.unlike(stored).without(behindToken(disk, stored, s.token.passphrase))
	var p plan
	switch s.prefer {
	case SideRecord:
		// A directory that is overruled may be another cluster's, so nothing of it is spread.
		p.unshared = disk.without(stored)
	case SideDisk:
		p.upload = disk.without(stored).with(differing)
	default:
		if len(differing) > 0 {
			return p, invalid("%s differs from the record in %s", s.dir, display.Some(differing.paths())).
				WithHint("say which is right, with --prefer record or --prefer disk; the other is then backed up under %s. Nothing was changed", filepath.Join(s.dir, backupDir))
		}
		p.upload = disk.without(stored)
	}
	if err := s.Layout.check(stored, p.upload); err != nil {
		return p, unfit(s.dir, err)
	}
	p.download = stored.without(disk).with(stored.unlike(disk)).without(p.upload)
	return p, nil
}

// backUp saves the files that one side is about to lose. The name depends on
// them, so no backup replaces another, and a later run completes one that was cut short.
func (s *syncing) backUp(side Side, b Bundle) error {
	if len(b) == 0 {
		return nil
	}
	hash := sha256.New()
	for _, path := range b.paths() {
		fmt.Fprintf(hash, "%s %x\n", path, b[path])
	}
	content := fmt.Sprintf("-%s-%.4x", side, hash.Sum(nil))
	name := s.started.UTC().Format(time.DateOnly+"T150405Z") + content
	earlier, _ := os.ReadDir(filepath.Join(s.dir, backupDir)) // the write says what is wrong with it
	if i := slices.IndexFunc(earlier, func(e os.DirEntry) bool { return strings.HasSuffix(e.Name(), content) }); i >= 0 {
		name = earlier[i].Name()
	}
	dir := filepath.Join(s.dir, backupDir, name)
	if err := b.write(dir); err != nil {
		return fmt.Errorf("cannot back up what would be replaced: %w", err)
	}
	if !slices.Contains(s.result.Backups, dir) {
		s.result.Backups = append(s.result.Backups, dir)
	}
	return nil
}
