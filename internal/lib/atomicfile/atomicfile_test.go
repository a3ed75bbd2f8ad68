package atomicfile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestUpdateWritesOnlyWhatDiffers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a", "b", "file")
	update := func(content string, want bool) {
		t.Helper()
		changed, err := Update(path, []byte(content))
		got, _ := os.ReadFile(path)
		info, _ := os.Stat(path)
		if err != nil || changed != want || string(got) != content || info.Mode() != 0o600 {
			t.Fatalf("changed %v, content %q, mode %v, %v", changed, got, info.Mode(), err)
		}
	}
	update("one", true)
	update("one", false)
	update("two", true)
	if err := os.Chmod(path, 0o644); err != nil { //nolint:gosec // the test needs a wrong mode
		t.Fatal(err)
	}
	update("two", true)
}

func TestWriteRemovesTheTemporaryFileOfACrash(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, ".file.tmp"), []byte("half a key"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := Write(filepath.Join(dir, "file"), []byte("whole"))
	if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "file" {
		t.Errorf("got %v, %v", entries, err)
	}
}

func TestRemoveAndSweepDeleteTemporaryFiles(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".removed.tmp", ".swept.tmp", "kept.tmp"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("half a key"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	_, err := Remove(filepath.Join(dir, "removed"))
	if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 2 {
		t.Errorf("after Remove: got %v, %v", entries, err)
	}
	err = Sweep(dir)
	if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "kept.tmp" {
		t.Errorf("after Sweep: got %v, %v", entries, err)
	}
}
