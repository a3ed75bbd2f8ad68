package bolt

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// A commit ends by writing one of the file's two meta pages, and syncing it.
// bbolt shows the commit during that sync, and also if it fails, and then Linux
// does not try the page again: a retry would be told that all is done, and a
// reboot would undo it. After such a failure, bbolt also frees at once the pages
// that earlier reads still use.

const metaPages = 2

var errInDoubt = errors.New("the read would show a commit that may not be on the disk")

type commit struct {
	revision store.Revision
	changes  []store.Entry
}

// showsIn reports whether reading under prefix would show c, which may be nil. Other reads need not wait for the disk.
func (c *commit) showsIn(b *bbolt.Bucket, prefix string) bool {
	return c != nil && c.revision == store.Revision(b.Sequence()) &&
		slices.ContainsFunc(c.changes, func(change store.Entry) bool { return strings.HasPrefix(change.Key, prefix) })
}

// shows reports whether a commit that failed can be read, or may be.
func (s *Store) shows(revision store.Revision) (shown bool) {
	err := s.db.View(func(tx *bbolt.Tx) error {
		b := tx.Bucket(bucket)
		shown = b != nil && store.Revision(b.Sequence()) == revision
		return nil
	})
	return shown || err != nil
}

// settle makes a commit that is in doubt durable, and waits for the reads that began before it. It needs s.mu.
func (s *Store) settle() error {
	if s.inDoubt.Load() == nil {
		return nil
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	if err := rewrite(s.db.Path(), metaPages*s.pageSize); err != nil {
		return fmt.Errorf("the last commit is not on the disk yet: %w", err)
	}
	s.inDoubt.Store(nil)
	return nil
}

// rewrite has the start of a file go to the disk again.
func rewrite(path string, size int) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	pages := make([]byte, size)
	if _, err = f.ReadAt(pages, 0); err == nil {
		_, err = f.WriteAt(pages, 0)
	}
	if err == nil {
		err = syscall.Fdatasync(int(f.Fd()))
	}
	return errors.Join(err, f.Close())
}
