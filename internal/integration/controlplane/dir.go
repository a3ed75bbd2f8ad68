package controlplane

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// Read returns the layout's files that exist in dir. It fails if a file is damaged, or if a key does not match its
// certificate.
func (l Layout) Read(dir string) (Bundle, error) {
	files, err := l.ReadUnchecked(dir)
	if err != nil {
		return nil, err
	}
	if err := l.Check(nil, files); err != nil {
		return nil, UnusableDirError(dir, err)
	}
	return files, nil
}

// ReadUnchecked returns the layout's files that exist in dir, even if they are damaged. It keeps every byte, including
// line endings, because a k3s token contains the hash of a CA's file.
func (l Layout) ReadUnchecked(dir string) (Bundle, error) {
	files := Bundle{}
	for _, path := range l.Paths() {
		file := filepath.Join(dir, path)
		info, err := os.Stat(file)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case errors.Is(err, syscall.ENOTDIR):
			return nil, invalid("%s is not a directory", filepath.Dir(file))
		case err != nil:
			return nil, err
		case !info.Mode().IsRegular() || info.Size() > MaxFileBytes:
			reason := fmt.Errorf("%s is not a file of up to %s", path, display.Size(MaxFileBytes))
			return nil, UnusableDirError(dir, reason)
		}

		files[path], err = os.ReadFile(file)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Install writes the bundle's files that are missing in dir, and returns their paths in the bundle. It changes nothing
// if any file is not part of the layout, is damaged, or already exists in dir with different content.
func (l Layout) Install(dir string, bundle Bundle) (written []string, err error) {
	if err := l.Check(nil, bundle); err != nil {
		return nil, invalid("the bundle for %s cannot be used: %v", dir, err)
	}

	unlock, err := LockDir(dir)
	if err != nil {
		return nil, err
	}
	defer unlock()

	onDisk, err := l.ReadUnchecked(dir)
	if err != nil {
		return nil, err
	}
	if differing := onDisk.DifferentIn(bundle); len(differing) > 0 {
		return nil, invalid("%s differs from the control plane's in %s", dir, display.ShortList(differing.Paths())).
			WithHint("if this machine was in another cluster, move those files elsewhere; nothing was changed")
	}
	if err := l.Check(onDisk, bundle); err != nil {
		return nil, UnusableDirError(dir, err)
	}

	missing := bundle.Without(onDisk)
	if err := missing.Write(dir); err != nil {
		return nil, err
	}
	return missing.Paths(), nil
}

// UnusableDirError returns the error that tells the user why the files in dir cannot be shared, and what to do.
func UnusableDirError(dir string, reason error) error {
	return invalid("the files in %s cannot be shared: %v", dir, reason).
		WithHint("put the right file there, or move the wrong file elsewhere; nothing was changed")
}

// Write writes each file of the bundle under dir, and replaces existing files. The caller must hold [LockDir].
func (b Bundle) Write(dir string) error {
	for _, path := range b.Paths() {
		if err := atomicfile.Write(filepath.Join(dir, path), b[path]); err != nil {
			return err
		}
	}
	return nil
}

// LockDir creates dir if necessary, and makes the caller the only muster process that writes there, as
// [atomicfile.Write] requires. It does not wait: if another process has the lock, it fails with [api.CodeBusy].
func LockDir(dir string) (unlock func(), err error) {
	if err := atomicfile.MkdirAll(dir); err != nil {
		return nil, err
	}
	handle, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = handle.Close() } // Nothing is written through this handle, so no data can be lost.

	err = syscall.Flock(int(handle.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return unlock, nil
	}

	unlock()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, api.Errorf(api.CodeBusy, "another muster is writing to %s", dir)
	}
	return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
}
