// Package atomicfile writes private files atomically and durably.
//
// A write goes to a temporary file in the same directory, which is synced and then renamed. After a crash, the file has
// either its old content or its new content. When a function returns without an error, the change is on disk.
//
// The temporary file has a fixed name, so that repeated crashes cannot pile up copies of a private key. As a result,
// each path must have only one writer at a time.
package atomicfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	fileMode = 0o600
	dirMode  = 0o700
)

// Write creates or replaces the file at path, with mode 0600. It also creates any missing directories.
func Write(path string, data []byte) error {
	return WriteFunc(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteFunc is like [Write], but calls fill to write the content. If fill fails, the old file stays as it is.
func WriteFunc(path string, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir); err != nil {
		return err
	}

	temp := tempPath(path)
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}

	err = errors.Join(fill(f), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp) // if this fails, the next write removes the file
		return err
	}
	return SyncDir(dir)
}

func tempPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tmp")
}

// Sweep removes the temporary files that interrupted writes have left in dir. The directory does not have to exist. The
// caller must be the directory's only writer.
func Sweep(dir string) error {
	leftovers, err := fs.Glob(os.DirFS(dir), tempPath("*"))
	for _, name := range leftovers {
		_, removeErr := Remove(filepath.Join(dir, name))
		err = errors.Join(err, removeErr)
	}
	return err
}

// Update is like [Write], but does nothing if the file already has this content and mode 0600.
func Update(path string, data []byte) (changed bool, err error) {
	if isUpToDate(path, data) {
		return false, nil
	}
	return true, Write(path, data)
}

func isUpToDate(path string, data []byte) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode() != fileMode || info.Size() != int64(len(data)) {
		return false
	}
	current, err := os.ReadFile(path)
	return err == nil && bytes.Equal(current, data)
}

// Remove deletes the file at path if it exists. It also deletes the temporary file of an interrupted write.
func Remove(path string) (changed bool, err error) {
	_ = os.Remove(tempPath(path)) // a problem with the directory is reported by the next call

	err = os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, SyncDir(filepath.Dir(path))
}

// MkdirAll creates dir and its missing parents with mode 0700, and syncs each new directory entry to disk.
func MkdirAll(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return SyncDir(parent)
}

// SyncDir syncs the entries of dir to disk, so that a file that was created, renamed or removed stays so after a crash.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
