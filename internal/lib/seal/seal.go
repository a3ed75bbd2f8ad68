// Package seal encrypts the values that the store must not hold as plaintext, such as CA keys and secrets.
//
// It uses envelope encryption. Each value is sealed with a random data key, a [Key]. The data key is stored as a
// [Wrapped] record, which is encrypted with a key derived from the server token. So changing the token rewrites only
// that one record.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/crypto/argon2"
)

// ErrWrongToken means that the data key was wrapped with a different token.
var ErrWrongToken = errors.New("the token does not open the data key")

const (
	keySize  = 32
	saltSize = 16

	// A token may be a passphrase that a person chose, so it is stretched with Argon2id. Each Wrapped record stores the
	// cost that it was made with, so a later version can raise these values.
	argonPasses    = 2
	argonMemoryKiB = 19 << 10

	// These limits stop a damaged record from using up all memory or CPU time.
	maxPasses    = 64
	maxMemoryKiB = 1 << 20

	wrapLabel = "data key"
)

// Sealer seals and opens values. A [Key] is a Sealer, and so is a set of keys of which one is being replaced.
type Sealer interface {
	// Seal is described at [Key.Seal].
	Seal(label string, plaintext []byte) []byte
	// Open is described at [Key.Open].
	Open(label string, sealed []byte) ([]byte, error)
}

// Key is a data key, with which values are sealed and opened.
type Key struct {
	raw  []byte
	aead cipher.AEAD
}

// NewKey returns a random data key.
func NewKey() *Key { return keyFrom(random(keySize)) }

func keyFrom(raw []byte) *Key {
	block, err := aes.NewCipher(raw)
	if err != nil {
		panic(err) // every caller passes keySize bytes
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err) // this happens only for a cipher other than AES
	}
	return &Key{raw: raw, aead: aead}
}

// Seal encrypts plaintext with AES-256-GCM. The result can be opened only with the same label, so that nobody can move
// a sealed value to another record.
func (k *Key) Seal(label string, plaintext []byte) []byte {
	return k.aead.Seal(nil, nil, plaintext, []byte(label))
}

// Open decrypts a value that [Key.Seal] encrypted with the same label.
func (k *Key) Open(label string, sealed []byte) ([]byte, error) {
	plaintext, err := k.aead.Open(nil, nil, sealed, []byte(label))
	if err != nil {
		return nil, fmt.Errorf("the sealed value of %s is damaged: %w", label, err)
	}
	return plaintext, nil
}

// Wrapped is a data key that is encrypted with a token, together with the Argon2id parameters for that token.
type Wrapped struct {
	Salt      []byte `json:"salt"`
	Passes    uint32 `json:"passes"`
	MemoryKiB uint32 `json:"memoryKiB"`
	Key       []byte `json:"key"`
}

// Wrap encrypts the data key with a token.
func (k *Key) Wrap(token string) Wrapped {
	w := Wrapped{Salt: random(saltSize), Passes: argonPasses, MemoryKiB: argonMemoryKiB}
	w.Key = w.derive(token).Seal(wrapLabel, k.raw)
	return w
}

// Unwrap decrypts the data key. It returns [ErrWrongToken] if the token does not match.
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

// derive returns the key that encrypts the data key.
func (w Wrapped) derive(token string) *Key {
	return keyFrom(argon2.IDKey([]byte(token), w.Salt, w.Passes, w.MemoryKiB, 1, keySize))
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}
