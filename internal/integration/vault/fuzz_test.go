package vault

import (
	"encoding/json"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/test/must"
)

func FuzzValue(f *testing.F) {
	f.Add("text", []byte(encodeValue([]byte("a value"))))
	f.Add("binary", []byte(encodeValue([]byte{0xff})))
	f.Add("../x", []byte(`{"other": 1}`))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		for key := range (version{Data: map[string]json.RawMessage{key: value}}).secrets() {
			must.Do(names.CheckSecretKey(key))
		}
		if len(value) <= api.MaxSecretBytes {
			must.Equal(t, "stored and read", string(version{Data: map[string]json.RawMessage{"k": encodeValue(value)}}.secrets()["k"]), string(value))
		}
	})
}
