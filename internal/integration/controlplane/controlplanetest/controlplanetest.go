// Package controlplanetest helps tests to create and compare directories of control-plane files.
package controlplanetest

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/test/must"
)

// Generate returns new CAs and keys for a layout.
func Generate(layout controlplane.Layout) controlplane.Bundle {
	return must.Get(layout.Complete(nil, time.Now()))
}

// DirWith returns a new temporary directory that has the files.
func DirWith(t *testing.T, files controlplane.Bundle) string {
	dir := t.TempDir()
	must.Do(files.Write(dir))
	return dir
}

// FilesIn returns every file under dir, whether or not it is part of a layout. A missing directory has no files.
func FilesIn(dir string) controlplane.Bundle {
	files := controlplane.Bundle{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = must.Get(os.ReadFile(filepath.Join(dir, path)))
		}
		return err
	})
	return files
}

// SameFiles fails the test unless both bundles have the same paths and contents.
func SameFiles(t *testing.T, got, want controlplane.Bundle) {
	t.Helper()
	wrong := got.Without(want).With(want.Without(got)).With(got.DifferentIn(want))
	if len(wrong) > 0 {
		t.Fatalf("these files are extra, missing or different: %s", wrong.Paths())
	}
}
