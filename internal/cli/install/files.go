package install

import (
	"os"
	"path/filepath"
	"strings"
)

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// entryExists is like fileExists, but is also true for a symbolic link whose target is missing.
func entryExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func hasContent(path, content string) bool {
	existing, err := os.ReadFile(path)
	return err == nil && string(existing) == content
}

// isWithin reports whether path is dir, or is below dir. Both must be clean.
func isWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// replaceLink atomically makes path a symbolic link to target.
func replaceLink(path, target string) error {
	newLink := path + ".new"
	_ = os.Remove(newLink) // It exists only after a crash.
	if err := os.Symlink(target, newLink); err != nil {
		return err
	}
	return os.Rename(newLink, path)
}

// missingParents returns the directories above path that do not exist, deepest first.
func missingParents(path string) []string {
	var missing []string
	for dir := filepath.Dir(path); !entryExists(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		missing = append(missing, dir)
	}
	return missing
}

func removeEmptyDirs(dirs []string) {
	for _, dir := range dirs {
		_ = os.Remove(dir) // This fails if the directory has other files.
	}
}
