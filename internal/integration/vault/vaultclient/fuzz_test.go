package vaultclient

import (
	"encoding/json"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/test/must"
)

func FuzzValue(f *testing.F) {
	f.Add("text", []byte(EncodeValue([]byte("a value"))))
	f.Add("binary", []byte(EncodeValue([]byte{0xff})))
	f.Add("../x", []byte(`{"other": 1}`))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		writtenByHand := KVEntry{Data: map[string]json.RawMessage{key: value}}
		for key := range writtenByHand.Secrets() {
			must.Do(names.CheckSecretKey(key))
		}

		if len(value) <= api.MaxSecretBytes {
			stored := KVEntry{Data: map[string]json.RawMessage{"k": EncodeValue(value)}}
			must.Equal(t, "stored and read", string(stored.Secrets()["k"]), string(value))
		}
	})
}
