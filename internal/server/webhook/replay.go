package webhook

import (
	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// RepeatKeyDeletion deletes a key in a store that is being restored, and reports whether that changed anything. It also
// bars a key that was added after the backup, because `muster kube setup` would otherwise register the key again.
func RepeatKeyDeletion(tx *ledger.Tx, key api.KeyID) bool {
	if deletedKeys.Get(tx, string(key)) != nil {
		return false
	}
	allowedKeys.Delete(tx, string(key))
	deletedKeys.Put(tx, string(key), new(tx.Now()))
	tx.Audit(audit.ActorOffline, audit.RemoveCaller, "key/"+string(key), "")
	return true
}
