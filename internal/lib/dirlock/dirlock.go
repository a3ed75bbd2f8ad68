// Package dirlock keeps a directory to one process. The lock is on the
// directory itself, so there is no lock file to delete by mistake.
package dirlock

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// ErrHeld means that another process has the lock.
var ErrHeld = errors.New("the directory is in use")

// A process that is just ending, or a look by Held, holds the lock briefly.
const (
	tries = 20
	pause = 25 * time.Millisecond
)

// Lock keeps others out until unlock is called or the process ends.
func Lock(dir string) (unlock func(), err error) {
	for range tries {
		if unlock, err = flock(dir, syscall.LOCK_EX); !errors.Is(err, syscall.EWOULDBLOCK) {
			return unlock, err
		}
		time.Sleep(pause)
	}
	return nil, ErrHeld
}

// Held reports whether some process has the lock.
func Held(dir string) bool {
	unlock, err := flock(dir, syscall.LOCK_SH)
	if err == nil {
		unlock()
	}
	return errors.Is(err, syscall.EWOULDBLOCK)
}

func flock(dir string, how int) (unlock func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return func() { _ = f.Close() }, nil
}
