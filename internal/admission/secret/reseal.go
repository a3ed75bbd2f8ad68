package secret

import (
	"encoding/json"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/seal"
)

// Reseal is the [seal.RecordResealer] for the values of secrets.
func Reseal(key string, content []byte, reseal seal.Resealer) []byte {
	var sealed []byte
	if !strings.HasPrefix(key, string(values)) || json.Unmarshal(content, &sealed) != nil {
		return content
	}

	// The label of a value is the key of its record. See sealLabel.
	if resealed, changed := reseal(key, sealed); changed {
		content, _ = json.Marshal(resealed) // plain values cannot fail to encode
	}
	return content
}
