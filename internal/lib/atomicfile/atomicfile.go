// Package atomicfile replaces private files so that a crash leaves the old
// content or the new, and a return means that the new one is on disk.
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

// Write replaces the file at path, with mode 0600. The caller must be the
// path's only writer: the temporary file has a fixed name, so that crashes
// cannot pile up stray copies of a private key.
func Write(path string, data []byte) error {
	return Fill(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Fill is [Write] with whatever fill writes. If that fails, the old file stays.
func Fill(path string, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir); err != nil {
		return err
	}
	temp := temporary(path)
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	if err = errors.Join(fill(f), f.Sync(), f.Close()); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp) // the next Write removes it, if this cannot
		return err
	}
	return SyncDir(dir)
}

func temporary(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tmp")
}

// Sweep removes what writes that were cut short have left in dir, which may be
// missing. The caller must be its only writer.
func Sweep(dir string) error {
	left, err := fs.Glob(os.DirFS(dir), temporary("*"))
	for _, name := range left {
		_, removeErr := Remove(filepath.Join(dir, name))
		err = errors.Join(err, removeErr)
	}
	return err
}

// Update is [Write], unless the file has this content and mode already.
func Update(path string, data []byte) (changed bool, err error) {
	if info, err := os.Lstat(path); err == nil && info.Mode() == fileMode && info.Size() == int64(len(data)) {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
			return false, nil
		}
	}
	return true, Write(path, data)
}

// Remove deletes the file at path, if there is one, and what a write of it that was cut short has left.
func Remove(path string) (changed bool, err error) {
	_ = os.Remove(temporary(path)) // what stops this stops the next too
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, SyncDir(filepath.Dir(path))
}

// MkdirAll makes dir and its missing parents, with mode 0700, durably.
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

// SyncDir makes the names in dir durable.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
