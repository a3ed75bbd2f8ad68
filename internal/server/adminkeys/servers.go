package adminkeys

import (
	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// ServerKeys maps the key of each server's admin.yaml to the ID of that server.
func ServerKeys(tx *ledger.Tx) map[api.KeyID]string {
	keys := map[api.KeyID]string{}
	for key, stored := range admins.Scan(tx, "") {
		if stored.Server != "" {
			keys[api.KeyID(key)] = stored.Server
		}
	}
	return keys
}

// RemoveServerKeys removes the keys of a server's admin.yaml, and reports whether there were any.
func RemoveServerKeys(tx *ledger.Tx, actor, serverID string) (found bool) {
	for key, stored := range admins.Scan(tx, "") {
		if stored.Server != "" && stored.Server == serverID {
			removeKey(tx, actor, key, stored)
			found = true
		}
	}
	return found
}
