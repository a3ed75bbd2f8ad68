package keyset

import (
	"encoding/json"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/seal"
)

// Reseal is the [seal.RecordResealer] for keysets.
func Reseal(key string, content []byte, reseal seal.Resealer) []byte {
	var rec record
	if !strings.HasPrefix(key, string(records)) || json.Unmarshal(content, &rec) != nil {
		return content
	}

	anyChanged := false
	for i, stored := range rec.Keypairs {
		resealed, changed := reseal(sealLabel(rec.Name, stored.ID), stored.Key)
		rec.Keypairs[i].Key = resealed
		anyChanged = anyChanged || changed
	}
	if anyChanged {
		content, _ = json.Marshal(rec) // plain values cannot fail to encode
	}
	return content
}
