package datadir

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// Whoever can write to the store can put back an earlier header, and a server that starts cannot tell that from the
// store alone. A header from before the upgrade would make the server accept forged records. A header from before the
// end of a rotation would make it accept the old data key, which may have leaked. So each server keeps what it knows
// about both in its data directory.

const (
	// droppedKeyPrefix starts each line of [authenticatedFile] that has the ID of a dropped data key.
	droppedKeyPrefix      = "It also refuses data key "
	maxAuthenticatedBytes = 1 << 20
)

// RememberHeader records that the store is authenticated, once it is, and which data keys rotations have dropped.
// It does nothing for an offline command, whose data directory need not belong to the store.
func (d *Dir) RememberHeader() error {
	d.remembering.Lock()
	defer d.remembering.Unlock()

	status := d.DataKey.Status()
	if !d.locked || !status.Authenticated() {
		return nil
	}

	content := []byte("The server refuses a store whose records are not authenticated.\n")
	for _, id := range status.Dropped {
		content = append(content, droppedKeyPrefix+id+"\n"...)
	}
	_, err := atomicfile.Update(d.File(authenticatedFile), content)
	return err
}

// checkNotRolledBack compares the store's header with what [Dir.RememberHeader] has recorded.
func (d *Dir) checkNotRolledBack() error {
	path := d.File(authenticatedFile)
	content, err := textfile.ReadFile(path, maxAuthenticatedBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}

	const hint = "if you have restored an earlier backup, delete %s, start the server, and run `%s` again; " +
		"otherwise someone else can write to the store"
	if !d.DataKey.Status().Authenticated() {
		return invalid("the store in %s had authenticated records, and has gone back to a state from before that",
			d.StoreName()).WithHint(hint, path, "muster store upgrade")
	}
	for _, line := range textfile.Lines(content) {
		if id, isDropped := strings.CutPrefix(line, droppedKeyPrefix); isDropped && d.DataKey.Accepts(id) {
			return invalid("the store in %s has gone back to data key %s, which a rotation had replaced",
				d.StoreName(), id).WithHint(hint, path, "muster rotate data-key")
		}
	}
	return nil
}
