package datadir

import (
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/diskspace"
	"github.com/muster-k8s/muster/internal/storage/store"
)

const recoveryGuide = "docs/how-to/recover-a-lost-server.md"

// ForgeryFix says what to do about a record that is not authentic.
const ForgeryFix = "find out who else can write to the store; " +
	"see docs/how-to/troubleshoot.md#a-record-in-the-store-is-not-authentic"

// Explain adds the fix to an error that comes from a full or damaged store. It returns any other error unchanged.
func (c Config) Explain(err error) error {
	switch {
	case api.CodeOf(err) != "":
		return err
	case errors.Is(err, store.ErrFull) && c.Shared():
		return api.Errorf(api.CodeUnavailable, "%v", err).
			WithHint("compact and defragment etcd, or raise its --quota-backend-bytes, and then run " +
				"`etcdctl alarm disarm`; see docs/how-to/troubleshoot.md#the-store-is-full")
	case errors.Is(err, store.ErrFull), diskspace.IsExhausted(err):
		return api.Errorf(api.CodeUnavailable, "%v", err).WithHint("free some space on the disk that holds %s", c.Path)
	case errors.Is(err, store.ErrNotAuthentic):
		return invalid("%v", err).WithHint("%s", ForgeryFix)
	case errors.Is(err, store.ErrDamaged) && !c.Shared():
		return invalid("%v", err).
			WithHint("move %s away, and then restore a backup with `muster restore`; see %s. "+
				"If no server has ever run with this file, delete the file instead", c.File(StoreFile), recoveryGuide)
	default:
		return err
	}
}

// storeLost is the error for a directory whose server has run before, and whose embedded store is missing or empty.
func (c Config) storeLost() error {
	return invalid("the server in %s has run before, but its store %s is missing or has no records",
		c.Path, StoreFile).
		WithHint("put the file back, or restore a backup with `muster restore`; see %s. "+
			"To start with an empty store and another pin, use another --data-dir", recoveryGuide)
}
