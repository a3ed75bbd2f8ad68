package install

import (
	"os"
	"path/filepath"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
)

// The modes of system files that hold no secret. Systemd warns about a unit that not every user can read.
const (
	publicFileMode = 0o644
	publicDirMode  = 0o755
)

// Changes lists the paths that an operation wrote or removed.
type Changes []string

// writePrivate writes a file that only its owner can read, unless the file already has this content and mode.
func (c *Changes) writePrivate(path, content string) error {
	changed, err := atomicfile.Update(path, []byte(content))
	if changed && err == nil {
		*c = append(*c, path)
	}
	return err
}

// writePublic writes a file that every user can read, unless the file already has this content.
func (c *Changes) writePublic(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), publicDirMode); err != nil {
		return err
	}
	if hasContent(path, content) {
		return nil
	}

	if err := c.writePrivate(path, content); err != nil {
		return err
	}
	return os.Chmod(path, publicFileMode)
}

// remove deletes a file, if it exists.
func (c *Changes) remove(path string) error {
	removed, err := atomicfile.Remove(path)
	if removed {
		*c = append(*c, path)
	}
	return err
}

func hasContent(path, content string) bool {
	existing, err := os.ReadFile(path)
	return err == nil && string(existing) == content
}
