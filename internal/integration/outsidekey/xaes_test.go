package outsidekey

import (
	"bytes"
	"crypto/aes"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

// The expected values are those of the specification. Only the second key makes cmacSubkey reduce its result.
func TestDerivedCipherIsXAES256GCM(t *testing.T) {
	for _, vector := range []struct {
		keyByte          byte
		additional, want string
	}{
		{1, "", "ce546ef63c9cc60765923609b33a9a1974e96e52daf2fcf7075e2271"},
		{3, "c2sp.org/XAES-256-GCM", "986ec1832593df5443a179437fd083bf3fdb41abd740a21f71eb769d"},
	} {
		key := must.Get(aes.NewCipher(bytes.Repeat([]byte{vector.keyByte}, 32)))
		encrypt := func(blocks []byte) ([]byte, error) {
			encrypted := slices.Clone(blocks)
			for block := range slices.Chunk(encrypted, aes.BlockSize) {
				key.Encrypt(block, block)
			}
			return encrypted, nil
		}

		gcm, nonce, err := xaesCipher(encrypt, []byte("ABCDEFGHIJKLMNOPQRSTUVWX"))
		must.Do(err)
		sealed := gcm.Seal(nil, nonce, []byte("XAES-256-GCM"), []byte(vector.additional))
		must.Equal(t, "the ciphertext", hex.EncodeToString(sealed), vector.want)
	}
}
