package seal

import (
	"bytes"
	"testing"
)

func FuzzUnwrap(f *testing.F) {
	const token, cheapKiB = "the token", 8
	key, seed := keyFrom(make([]byte, keySize)), Wrapped{Salt: random(saltSize), Passes: 1, MemoryKiB: cheapKiB}
	seed.Key = seed.keyOf(token).Seal(wrapLabel, key.raw)
	f.Add(seed.Salt, seed.Passes, seed.MemoryKiB, seed.Key, token)
	f.Add(seed.Salt, uint32(0), uint32(1<<31), seed.Key, token)
	f.Fuzz(func(t *testing.T, salt []byte, passes, memoryKiB uint32, sealed []byte, given string) {
		if memoryKiB <= maxMemoryKiB {
			memoryKiB = min(memoryKiB, 2*cheapKiB) // more would only be slower
		}
		got, err := Wrapped{Salt: salt, Passes: passes, MemoryKiB: memoryKiB, Key: sealed}.Unwrap(given)
		if err == nil && (given != token || !bytes.Equal(got.raw, key.raw)) {
			t.Fatalf("token %q gives key %x", given, got.raw)
		}
	})
}
