// Package seal encrypts the values that the store must not hold as plaintext, such as CA keys and secrets.
//
// It uses envelope encryption. Each value is sealed with a random data key, a [Key]. The data key is stored as a
// [Wrapped] record, which is encrypted with a key derived from the server token, or with an [Outside] key. So changing
// the token rewrites only that one record.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
)

const (
	keySize = 32
	idSize  = 6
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
	raw    []byte
	aead   cipher.AEAD
	macKey []byte
}

// NewKey returns a random data key.
func NewKey() *Key { return keyFrom(random(keySize)) }

func parseKey(raw []byte) (*Key, error) {
	if len(raw) != keySize {
		return nil, fmt.Errorf("a data key has %d bytes, and this one has %d", keySize, len(raw))
	}
	return keyFrom(raw), nil
}

func keyFrom(raw []byte) *Key {
	block, err := aes.NewCipher(raw)
	if err != nil {
		panic(err) // every caller passes keySize bytes
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err) // this happens only for a cipher other than AES
	}
	return &Key{raw: raw, aead: aead, macKey: derive(raw, "muster record MAC")}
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

// SealKey is like [Key.Seal], for a value that is itself a key.
func (k *Key) SealKey(label string, other *Key) []byte { return k.Seal(label, other.raw) }

// OpenKey decrypts a key that [Key.SealKey] encrypted with the same label.
func (k *Key) OpenKey(label string, sealed []byte) (*Key, error) {
	raw, err := k.Open(label, sealed)
	if err != nil {
		return nil, err
	}
	return parseKey(raw)
}

// MAC returns the HMAC-SHA256 of a value and its label, under a key that is derived from the data key.
func (k *Key) MAC(label string, value []byte) []byte {
	mac := hmac.New(sha256.New, k.macKey)
	// The length shows where the label ends and the value begins.
	mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(label))))
	mac.Write([]byte(label))
	mac.Write(value)
	return mac.Sum(nil)
}

// ID identifies the key in messages. It reveals nothing about the key.
func (k *Key) ID() string { return hex.EncodeToString(derive(k.raw, "muster key ID")[:idSize]) }

// derive returns an independent key for one purpose.
func derive(raw []byte, purpose string) []byte {
	derived, err := hkdf.Key(sha256.New, raw, nil, purpose, keySize)
	if err != nil {
		panic(err) // this happens only for a length that is out of range
	}
	return derived
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}
