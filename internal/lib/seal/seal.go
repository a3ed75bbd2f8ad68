// Package seal encrypts what the store must not hold in the clear. Values are
// sealed under a random data key, and only that key under the server token,
// so that changing the token rewrites one record.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/crypto/argon2"
)

// ErrWrongToken means that a token is not the one that wrapped a key.
var ErrWrongToken = errors.New("the token does not open the data key")

const (
	keySize  = 32
	saltSize = 16

	// A token may be a passphrase that a person chose, so it is stretched
	// with Argon2id. A Wrapped key records the cost, which can therefore rise.
	argonPasses    = 2
	argonMemoryKiB = 19 << 10

	// A damaged record must not be able to ask for all memory or time.
	maxPasses    = 64
	maxMemoryKiB = 1 << 20

	wrapLabel = "data key"
)

// Key is a data key.
type Key struct {
	raw  []byte
	aead cipher.AEAD
}

// NewKey returns a random key.
func NewKey() *Key { return keyFrom(random(keySize)) }

func keyFrom(raw []byte) *Key {
	block, err := aes.NewCipher(raw)
	if err != nil {
		panic(err) // every caller passes keySize bytes
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err) // only for a block that is not AES
	}
	return &Key{raw: raw, aead: aead}
}

// Seal encrypts plaintext with AES-256-GCM. It opens only under the same
// label, so that a sealed value cannot be moved to another record.
func (k *Key) Seal(label string, plaintext []byte) []byte {
	return k.aead.Seal(nil, nil, plaintext, []byte(label))
}

// Open reverses [Key.Seal].
func (k *Key) Open(label string, sealed []byte) ([]byte, error) {
	plaintext, err := k.aead.Open(nil, nil, sealed, []byte(label))
	if err != nil {
		return nil, fmt.Errorf("the sealed value of %s is damaged: %w", label, err)
	}
	return plaintext, nil
}

// Wrapped is a data key, sealed under a token.
type Wrapped struct {
	Salt      []byte `json:"salt"`
	Passes    uint32 `json:"passes"`
	MemoryKiB uint32 `json:"memoryKiB"`
	Key       []byte `json:"key"`
}

// Wrap seals k under token.
func (k *Key) Wrap(token string) Wrapped {
	w := Wrapped{Salt: random(saltSize), Passes: argonPasses, MemoryKiB: argonMemoryKiB}
	w.Key = w.derive(token).Seal(wrapLabel, k.raw)
	return w
}

// Unwrap returns the data key, or [ErrWrongToken].
func (w Wrapped) Unwrap(token string) (*Key, error) {
	if w.Passes < 1 || w.Passes > maxPasses || w.MemoryKiB > maxMemoryKiB {
		return nil, errors.New("the record of the data key is damaged")
	}
	raw, err := w.derive(token).Open(wrapLabel, w.Key)
	if err != nil || len(raw) != keySize {
		return nil, ErrWrongToken
	}
	return keyFrom(raw), nil
}

func (w Wrapped) derive(token string) *Key {
	return keyFrom(argon2.IDKey([]byte(token), w.Salt, w.Passes, w.MemoryKiB, 1, keySize))
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}
