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

// Read returns those of the layout's files that dir has. It refuses a damaged
// one, and a key that is not its certificate's.
func (l Layout) Read(dir string) (Bundle, error) {
	b, err := l.load(dir)
	if err != nil {
		return nil, err
	}
	if err := l.check(nil, b); err != nil {
		return nil, unfit(dir, err)
	}
	return b, nil
}

// Install writes the files of b that dir lacks, and returns their paths in b.
// It changes nothing if one is not the layout's, is damaged, or is there with
// another content.
func (l Layout) Install(dir string, b Bundle) (written []string, err error) {
	if err := l.check(nil, b); err != nil {
		return nil, invalid("the bundle for %s cannot be used: %v", dir, err)
	}
	unlock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	disk, err := l.load(dir)
	if err != nil {
		return nil, err
	}
	if differing := disk.unlike(b); len(differing) > 0 {
		return nil, invalid("%s differs from the control plane's in %s", dir, display.Some(differing.paths())).
			WithHint("if this machine was in another cluster, move those files away; nothing was changed")
	}
	if err := l.check(disk, b); err != nil {
		return nil, unfit(dir, err)
	}
	missing := b.without(disk)
	if err := missing.write(dir); err != nil {
		return nil, err
	}
	return missing.paths(), nil
}

func unfit(dir string, err error) error {
	return invalid("the files in %s cannot be shared: %v", dir, err).WithHint("put the right file there, or move the wrong one away; nothing was changed")
}

// load reads the files byte for byte, since k3s's tokens pin a hash of one.
func (l Layout) load(dir string) (Bundle, error) {
	b := Bundle{}
	for _, path := range l.paths() {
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
			return nil, unfit(dir, fmt.Errorf("%s is not a file of up to %s", path, display.Size(MaxFileBytes)))
		}
		if b[path], err = os.ReadFile(file); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (b Bundle) write(dir string) error {
	for _, path := range b.paths() {
		if err := atomicfile.Write(filepath.Join(dir, path), b[path]); err != nil {
			return err
		}
	}
	return nil
}

// lockDir creates dir, and makes the caller the only writer there, as [atomicfile.Write] requires.
func lockDir(dir string) (unlock func(), err error) {
	if err := atomicfile.MkdirAll(dir); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = f.Close() } // nothing was written to it
	if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return unlock, nil
	}
	unlock()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, api.Errorf(api.CodeBusy, "another muster is writing to %s", dir)
	}
	return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
}
