// Package dirlock ensures that only one process uses a directory at a time.
//
// The lock is a flock(2) on the directory itself. So there is no lock file that someone could delete by mistake, and
// the kernel releases the lock when the process dies.
package dirlock

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// ErrHeld means that another process has the lock.
var ErrHeld = errors.New("the directory is in use")

// Lock retries for a short time, because a process that is exiting or a call to [Held] holds the lock for a moment.
const (
	attempts   = 20
	retryDelay = 25 * time.Millisecond
)

// Lock locks dir until unlock is called or the process exits. It returns [ErrHeld] if another process has the lock.
func Lock(dir string) (unlock func(), err error) {
	for range attempts {
		unlock, err = flock(dir, syscall.LOCK_EX)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return unlock, err
		}
		time.Sleep(retryDelay)
	}
	return nil, ErrHeld
}

// Held reports whether any process has locked dir.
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
