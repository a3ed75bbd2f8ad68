package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

var (
	// ErrBusy means that another process is replacing the file.
	ErrBusy = errors.New("another process is writing the file")
	// ErrReadOnly means that the file is not a regular file, or that its mode does not let its owner write it.
	ErrReadOnly = errors.New("it is read-only, or is not a regular file")
)

// Replace replaces a file that belongs to a user, and that several processes may replace at the same time. It follows
// symbolic links, and keeps the file's mode, owner and group.
//
// Replace calls content while it has the file to itself. So content can read the file, and decide what to write.
func Replace(path string, content func() ([]byte, error)) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	// Root could write such a file, but its owner does not want it changed.
	if !info.Mode().IsRegular() || info.Mode().Perm()&0o200 == 0 {
		return ErrReadOnly
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}

	locked, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer locked.Close()
	if info, err = lock(locked); err != nil {
		return err
	}

	data, err := content()
	if err != nil {
		return err
	}
	return WriteFunc(path, func(w io.Writer) error {
		temp, owner := w.(*os.File), info.Sys().(*syscall.Stat_t)
		_, err := temp.Write(data)
		return errors.Join(err, temp.Chown(int(owner.Uid), int(owner.Gid)), temp.Chmod(info.Mode().Perm()))
	})
}

// lock locks an open file until it is closed, without waiting.
func lock(f *os.File) (fs.FileInfo, error) {
	err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, ErrBusy
	}
	if err != nil {
		return nil, err
	}

	// The lock protects nothing if the previous holder has given the name to a new file.
	opened, openedErr := f.Stat()
	named, namedErr := os.Stat(f.Name())
	if err := errors.Join(openedErr, namedErr); err != nil {
		return nil, err
	}
	if !os.SameFile(opened, named) {
		return nil, ErrBusy
	}
	return opened, nil
}
